"""What the gradient methods share: a policy and a critic per agent, advantages and objectives."""

from collections.abc import Sequence
from typing import Annotated, Literal

import torch
from pydantic import Field
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.parts.critic import ADAM_EPS, Critic
from lightning_marl.algorithms.parts.exact import ExactValues
from lightning_marl.algorithms.parts.optimisation import adam, apply_gradients
from lightning_marl.algorithms.parts.rollout import ExtraInputs, Rollout
from lightning_marl.data.tabulation import decide_tabulation, why_not_tabulated
from lightning_marl.envs.game import Box, Discrete, Game
from lightning_marl.envs.table import state_table
from lightning_marl.errors import OptionError
from lightning_marl.functional.returns import gae, td_errors
from lightning_marl.functional.rules import clip_norm
from lightning_marl.networks.architectures import Architecture, Kind
from lightning_marl.networks.layers import KERNEL, Activation
from lightning_marl.options import (
    Count,
    Fraction,
    LayerSize,
    LearningRate,
    NonNegative,
    Number,
    Positive,
    per_agent,
    validated,
)
from lightning_marl.policies.categorical import SoftmaxPolicy
from lightning_marl.policies.gaussian import GaussianPolicy, LinearGaussianPolicy
from lightning_marl.policies.policy import Policy, Seating
from lightning_marl.policies.traces import RewardTracePolicy
from lightning_marl.upgrade import upgrade_gradient_state

Objective = Literal["general", "zero_sum", "team"]
FIRST_TABLE_SWEEPS = 20


class PolicyGradient(Algorithm):
    """Plays a batch, fits the critics, and steps the policies on it.

    Args:
        lr: the policy's learning rate, or a list with one per agent; 0 freezes an agent.
        critic_lr: the critics' learning rate, under Adam.
        gamma: the discount; by default the game's own.
        gae_lambda: GAE's λ.
        entropy_coef: the weight of each agent's entropy bonus.
        objective: `general`: each agent's own advantage. `zero_sum`: agent 0 gains w₀A⁰ − w₁A¹ and agent 1
            loses it. `team`: all gain Σ wᵢAⁱ, which makes them cooperate by construction.
        objective_weights: w, one per agent; by default equal and summing to 1.
        reduction: `steps` averages over steps. `episodes` sums over each episode with γᵗ, which is unbiased
            for the discounted return and makes second-order terms much larger.
        state_balance: in a finite game, weigh each step by its state's count in the batch to minus this power. At 1,
            rare states, which an exploiter steers for, are learned as fast as common ones.
        exact: differentiate the true values of a small finite game. Batches then serve only the metrics.
        critic: a critic sees its agent's `own` observation, or `all` agents' as in MAPPO.
        critic_clock: the critics also see how much of the horizon has passed.
        critic_target: the critics learn the λ-return (`gae`) or the one-step target (`td0`).
        standardize_advantages: give each agent's advantages mean 0 and variance 1 in every batch, which makes steps
            independent of the rewards' units; by default unless gradients are exact.
        standardize_observations: networks standardise each input that is not binary, by its running mean and
            deviation. Tables and `linear` policies read theirs raw.
        max_step_norm: clip the norm of all agents' joint step.
        policy: the network. A `table` needs one-hot observations, and its critic is a table set to each state's
            mean target. The `conv` kinds need planes. The `lstm` kinds have a feed-forward critic.
            `linear` is a matrix from observations to mean actions, with the critic of `mlp`.
        hidden: the hidden layer sizes; the last is the LSTM's, if there is one.
        activation: the hidden layers' activation function.
        conv_filters: the number of 3×3 filters.
        table_std: the standard deviation of a table's initial logits.
        initial_log_std: the initial log standard deviation of continuous actions.
        initial_gain: the initial value of a `linear` policy's entries, or a list over all seats; by default
            random.
        trace_decay: policies and critics also see each agent's rewards so far, fading by this factor per step.
        share_weights: use one policy and one critic for all agents.
        num_envs: parallel environments per seed, over all processes.
        rollout_steps: steps per environment and iteration; by default one whole episode.
        tabulate: run the networks once per state of a finite game; by default when that is less work.
    """

    action_kinds = (Discrete, Box)
    masks_absent_agents = True
    schedulable: tuple[str, ...] = ("lr", "critic_lr", "entropy_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        seed: int = 0,
        seeds: int = 1,
        opponents: Sequence[Policy] = (),
        lr: NonNegative | list[NonNegative] = 0.003,
        critic_lr: LearningRate = 0.01,
        gamma: Fraction | None = None,
        gae_lambda: Fraction = 0.95,
        entropy_coef: NonNegative = 0.0,
        objective: Objective = "general",
        objective_weights: list[NonNegative] | None = None,
        reduction: Literal["steps", "episodes"] = "steps",
        state_balance: Fraction = 0.0,
        exact: bool = False,
        critic: Literal["own", "all"] = "own",
        critic_clock: bool = False,
        critic_target: Literal["gae", "td0"] = "gae",
        standardize_advantages: bool | None = None,
        standardize_observations: bool = True,
        max_step_norm: Positive | None = None,
        policy: Kind = "mlp",
        hidden: Sequence[LayerSize] = (64, 32),
        activation: Activation = "relu",
        conv_filters: LayerSize = 8,
        table_std: NonNegative = 0.0,
        initial_log_std: Annotated[float, Field(ge=-20, le=20)] = -0.5,
        initial_gain: Number | list[Number] | None = None,
        trace_decay: Fraction | None = None,
        share_weights: bool = False,
        num_envs: Count = 128,
        rollout_steps: Count | None = None,
        tabulate: bool | None = None,
    ) -> None:
        # Options that cannot act are switched off first. `unused_options` gives the reasons.
        if exact:
            reduction = "steps"
        if exact or policy == "table":
            critic, critic_clock = "own", False
        if reduction == "episodes":
            rollout_steps = None
        super().__init__(game, seed, seeds, opponents, num_envs, rollout_steps)
        if self.opponents:
            objective = "general"
        if not game.discrete or policy not in ("mlp", "conv"):
            trace_decay = None

        learners = len(self.seats)
        if len(set(per_agent("lr", lr, learners))) > 1 and share_weights:
            raise OptionError("lr", "cannot differ between agents that share weights.")
        self.lr, self.critic_lr, self.entropy_coef = lr, critic_lr, entropy_coef
        self.gamma, self.gae_lambda = game.discount if gamma is None else gamma, gae_lambda
        self.objective, self.reduction, self.critic_target = objective, reduction, critic_target
        self.standardize_advantages = not exact if standardize_advantages is None else standardize_advantages
        self.share_weights, self.max_step_norm, self.trace_decay = share_weights, max_step_norm, trace_decay
        self._mixing = self._objective_mixing(objective_weights)

        shape, standardised = game.observation_shape, standardize_observations and not game.one_hot_observations
        self.architecture = Architecture(
            policy, shape, tuple(hidden), activation, conv_filters, table_std, standardised=standardised
        )
        self._require_policy_fits_game()
        self.extra_inputs = ExtraInputs(critic == "all", critic_clock, trace_decay is not None)
        networks = 1 if share_weights else learners
        traces = game.num_agents if self.extra_inputs.traces else 0
        log_std = None if game.discrete else initial_log_std
        self.actor = self.architecture.policy(game.action_size, networks, self.initial_stream("actor"), log_std, traces)
        self._gains_conflict = False
        if policy == "linear" and initial_gain is not None:
            self._set_gains(initial_gain)
        self.exact = None
        if exact:
            self.exact = ExactValues(game, self.actor, self._players(), self.gamma)
            self._track_every_state()
        else:
            views = game.num_agents if critic == "all" else 1
            network = self.architecture.critic(networks, self.initial_stream("critic"), views, traces + critic_clock)
            self.critic = Critic(network, std=float(policy == "table"))
        self.critic_optimizer = None if exact or policy == "table" else adam(self.critic.parameters(), ADAM_EPS)

        if tabulate and critic_clock:
            raise OptionError("tabulate", "cannot be true: the critics see the clock. Leave it unset.")
        seating = Seating(self._players(), game.num_agents)
        can_tabulate = not (critic_clock or tabulate is False or why_not_tabulated(game, seating))
        self._can_balance = can_tabulate and not exact and reduction == "steps"
        self.state_balance = state_balance if self._can_balance else 0.0
        if self.state_balance:
            tabulate = True
        frames = self.collector.frames_per_batch
        self.collector.tabulate = decide_tabulation(tabulate, game, seating, frames) and not critic_clock
        self.register_load_state_dict_pre_hook(upgrade_gradient_state)  # type: ignore[no-untyped-call]

    def unused_options(self) -> dict[str, str]:
        unused, kind = super().unused_options(), self.architecture.kind
        if self.objective == "general":
            unused["objective_weights"] = "the objective is 'general'"
        if self.opponents:
            reason = "fixed opponents have no critics, so the objective is always 'general'"
            unused |= dict.fromkeys(("objective", "objective_weights"), reason)
        if self.reduction == "episodes":
            unused["rollout_steps"] = "reduction 'episodes' needs whole episodes, and only 'steps' can cut them"
        if not self._can_balance:
            unused["state_balance"] = "it needs sampled gradients, tabulation and reduction 'steps'"
        if not self.game.discrete or kind not in ("mlp", "conv"):
            unused["trace_decay"] = "it needs discrete actions and policy 'mlp' or 'conv'"
        if self.game.discrete:
            unused["initial_log_std"] = "the actions are discrete"
        if kind != "linear":
            unused["initial_gain"] = "the policy is not 'linear'"
        elif self._gains_conflict:
            unused["initial_gain"] = "it cannot differ between agents that share weights"
        if not self.architecture.convolutional:
            unused["conv_filters"] = "the policy has no convolution"
            if not self.architecture.hidden:
                unused["activation"] = "there are no hidden layers"
        if kind == "table":
            names = "hidden", "activation", "critic", "critic_clock", "critic_lr"
            unused |= dict.fromkeys(names, "the policy and its critic are tables")
        else:
            unused["table_std"] = "the policy is not a table"
        if self.exact is not None:
            of_critics = "critic", "critic_clock", "critic_target", "critic_lr", "gae_lambda"
            of_batches = "entropy_coef", "reduction", "standardize_advantages"
            unused |= dict.fromkeys((*of_critics, *of_batches), "exact gradients use no critic and no batch")
        return unused

    def policy(self, greedy: bool | None = None) -> Policy:
        return self.policy_with(None, bool(greedy))

    def policy_with(self, weights: Tensor | None, greedy: bool = False) -> Policy:
        """The policy under other weights, or under its own if None."""
        if self.trace_decay is not None:
            return RewardTracePolicy(self.actor, self.seats, greedy, weights, self.game.num_agents, self.trace_decay)
        if self.game.discrete:
            return SoftmaxPolicy(self.actor, self.seats, greedy, weights)
        kind = LinearGaussianPolicy if self.architecture.kind == "linear" else GaussianPolicy
        return kind(self.actor, self.seats, self.game, greedy, weights)

    def rollout(self, batch: TensorDictBase) -> Rollout:
        rollout = Rollout(batch, self, extra=self.extra_inputs)
        if self.state_balance:
            rollout.balance_states(self.state_balance)
        return rollout

    def observe(self, batch: TensorDictBase) -> Rollout:
        """The batch as a rollout, once the networks have added its observations to their statistics."""
        rollout = self.rollout(batch)
        inputs = {self.actor: rollout.now.inputs, self.critic.network: rollout.critic_inputs(rollout.now)}
        for network, x in inputs.items():
            if network.standardiser is not None:
                network.standardiser.track(x.flatten(3), rollout.visits, self.processes)
        return rollout

    def estimate(self, rollout: Rollout, recentre: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """The values, the advantages and the critics' errors. `recentre` first shifts the mean error to 0."""
        value, next_value = rollout.values(self.critic)
        errors = td_errors(rollout.reward, value, next_value, rollout.terminated, self.gamma)
        advantage, error = self._accumulated(rollout, errors)
        if recentre:
            # Raising all values by 1 lowers each TD error by 1 − γ, or by 1 where nothing is bootstrapped.
            slopes = self._accumulated(rollout, 1 - self.gamma * (~rollout.terminated).to(value.dtype))
            shift = self.critic.recentre(error, slopes[1], rollout.overall_mean)[..., None]
            value, advantage, error = value + shift, advantage - shift * slopes[0], error - shift * slopes[1]
        return value, rollout.fill_absence(advantage, value, self.gamma), error

    def fit_critic(self, rollout: Rollout) -> tuple[Tensor, Tensor, Metrics]:
        """Step the critics. Returns the advantages and the critics' targets, both from before the step."""
        if self.critic_optimizer is None:
            # A table of zeros is so poor a baseline that the first step's noise can decide the whole run.
            for _ in range(1 + FIRST_TABLE_SWEEPS * (self.iteration == 0)):
                value, advantage, error = self.estimate(rollout)
                self._fill_table(rollout, error)
        else:
            value, advantage, error = self.estimate(rollout, recentre=True)
            self.critic.rescale(value + error, rollout.overall_mean)
            self.step_critic(rollout, value + error)
        metrics = {"loss/critic": rollout.mean(error.square()), "train/advantage": rollout.mean(advantage)}
        return advantage, value + error, metrics

    def step_critic(self, rollout: Rollout, target: Tensor) -> None:
        assert self.critic_optimizer is not None
        loss = rollout.sample_weight * self.critic.loss(rollout.value(self.critic), target)
        gradient = self.processes.gradient(loss.sum(), self.critic.network.weights)
        apply_gradients(self.critic_optimizer, [gradient], self.critic_lr)

    def objective_advantage(self, rollout: Rollout, advantage: Tensor) -> Tensor:
        """Each agent's advantage in its own objective."""
        if self._mixing is not None:
            advantage = torch.einsum("ij,sjbt->sibt", advantage.new_tensor(self._mixing), advantage)
        if not self.standardize_advantages:
            return advantage
        if self.critic_optimizer is None:  # A table does not track the size of its values.
            return rollout.standardised(advantage)
        worlds = len(advantage) // len(self.seeds)  # LOLA-DiCE lays several side by side.
        return rollout.standardised(advantage, self.critic.resolution.repeat(worlds, 1, 1)[..., None])

    def step_weights(self, rollout: Rollout) -> Tensor:
        """Each step's weight under the `reduction`."""
        if self.reduction == "steps":
            return rollout.weight_with_absence
        return rollout.played * self.gamma ** rollout.step_count.to(rollout.sample_weight.dtype) / self.num_envs

    def objective_terms(
        self, rollout: Rollout, advantage: Tensor, weights: Tensor | None = None, entropy_of: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Metrics]:
        """The terms of the surrogate objective Σ log-probabilities · coefficients + entropy bonus, and metrics.

        `entropy_of` is a mask of the agents whose entropy counts.
        """
        weight = self.step_weights(rollout)
        coefficients = weight * self.objective_advantage(rollout, advantage)
        log_prob, entropy = rollout.scores(self.actor, weights)
        if entropy_of is not None:
            weight = weight * entropy_of
        bonus = self.entropy_coef * (weight * entropy).sum()
        return log_prob, coefficients, bonus, {"train/entropy": rollout.mean(entropy)}

    def exact_objectives(self, weights: Tensor) -> Tensor:
        """The true objectives `[copy, seed, agent]` under weights `[copy, seed, agent, weight]`."""
        assert self.exact is not None
        values = self.exact(weights)
        return values if self._mixing is None else values @ values.new_tensor(self._mixing).T

    def learning_rates(self) -> Tensor:
        """`lr` as a tensor that broadcasts against the weights."""
        weights = self.actor.weights
        return weights.new_tensor(self.lr).view(1, -1, 1)[:, : weights.shape[1]]

    def take_step(self, gradient: Tensor, step: Tensor) -> Metrics:
        if self.max_step_norm is not None:
            step = clip_norm(step, self.max_step_norm)
        with torch.no_grad():
            self.actor.weights.add_(step)
        return {"optim/grad_norm": gradient.norm(dim=-1), "optim/step_norm": step.norm(dim=-1)}

    @property
    def has_network(self) -> bool:
        return self.architecture.kind not in ("table", "linear")

    def _accumulated(self, rollout: Rollout, errors: Tensor) -> tuple[Tensor, Tensor]:
        """Turn one-step TD errors into advantages, and into the errors that the critics learn from."""
        errors = errors.masked_fill(~rollout.valid, 0)
        advantage = gae(errors, rollout.own_done, self.gamma, self.gae_lambda)
        return advantage, advantage if self.critic_target == "gae" else errors

    def _fill_table(self, rollout: Rollout, error: Tensor) -> None:
        """Set each state's value to its mean target."""
        value, table = rollout.value(self.critic), self.critic.network.weights
        total = self.processes.gradient(value, table, rollout.sample_weight * error)
        visits = self.processes.gradient(value, table, rollout.sample_weight.expand_as(value))
        table.data += torch.where(visits > 0, total / visits, 0)

    def _track_every_state(self) -> None:
        """Exact gradients read no batch, so the statistics are those of the game's states."""
        if self.actor.standardiser is not None:
            inputs = state_table(self.game).observations[:, list(self.seats)].flatten(2).transpose(0, 1)
            inputs = inputs.expand(len(self.seeds), *inputs.shape).to(self.actor.weights)
            self.actor.standardiser.track(inputs, inputs.new_ones(inputs.shape[:3]), self.processes)

    def _objective_mixing(self, weights: list[float] | None) -> list[list[float]] | None:
        """Row i holds the weights of all advantages in agent i's objective."""
        learners = len(self.seats)
        if self.objective == "general":
            return None
        if self.objective == "zero_sum" and learners != 2:
            raise OptionError("objective", f"'zero_sum' needs 2 agents, not {learners}. Use 'general' or 'team'.")
        w = per_agent("objective_weights", 1 / learners if weights is None else weights, learners)
        if not any(w):
            raise OptionError("objective_weights", "cannot all be 0.")
        if self.objective == "team":
            return [w] * learners
        return [[w[0], -w[1]], [-w[0], w[1]]]

    def _set_gains(self, gain: float | list[float]) -> None:
        given = per_agent("initial_gain", gain, self.game.num_agents)
        gains = [given[seat] for seat in self.seats]
        self._gains_conflict = self.share_weights and len(set(gains)) > 1
        if not self._gains_conflict:
            weights = self.actor.weights.data
            weights[..., : -self.game.action_size] = weights.new_tensor(gains[: weights.shape[1]])[:, None]

    def _require_policy_fits_game(self) -> None:
        architecture, kind, shape = self.architecture, self.architecture.kind, self.game.observation_shape
        if kind == "table" and not self.game.discrete:
            raise OptionError("policy", "'table' needs discrete actions. Use 'mlp'.")
        if kind == "table" and not self.game.one_hot_observations:
            raise OptionError("policy", "'table' needs one-hot observations, as in the matrix games. Use 'mlp'.")
        if kind == "linear" and self.game.discrete:
            raise OptionError("policy", "'linear' needs continuous actions. Use 'mlp', with hidden [] for no layers.")
        if architecture.recurrent and not architecture.hidden:
            raise OptionError("hidden", "needs at least the LSTM's size.")
        if architecture.convolutional and (len(shape) != 3 or min(shape[1:]) < KERNEL):
            instead = "lstm" if architecture.recurrent else "mlp"
            raise OptionError(
                "policy", f"'{kind}' needs planes of 3×3 or more; the game shows {shape}. Use '{instead}'."
            )
