"""What the gradient methods share: a policy and a critic per agent, advantages and objectives."""

import math
from collections.abc import Sequence
from typing import Literal, get_args

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl import checks
from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.parts.critic import Critic
from lightning_marl.algorithms.parts.exact import ExactValues
from lightning_marl.algorithms.parts.optimisation import adam, adam_step
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.algorithms.parts.views import View, ViewedRollout
from lightning_marl.data.footprint import sample_bytes
from lightning_marl.data.tabulation import decide_tabulation, why_not_tabulated
from lightning_marl.envs.game import Box, Discrete, Game
from lightning_marl.envs.table import state_table
from lightning_marl.errors import IdleOptionError, OptionError
from lightning_marl.functional.capacity import require_memory
from lightning_marl.functional.returns import gae, td_errors
from lightning_marl.functional.rules import clip_norm
from lightning_marl.networks.architectures import Architecture, Kind
from lightning_marl.networks.layers import ACTIVATIONS, KERNEL, Activation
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
        hidden: the hidden widths; the last is the LSTM's, if there is one.
        activation: of the hidden layers.
        conv_filters: the number of 3×3 filters.
        table_std: the deviation of a table's initial logits.
        initial_log_std: where the log deviations of continuous actions start.
        initial_gain: where every entry of a `linear` policy starts, or a list over all seats; by default random.
        trace_decay: policies and critics also see each agent's rewards so far, fading by this factor per step.
        share_weights: use one policy and one critic for all agents.
        num_envs: copies of the game per seed, over all processes.
        rollout_steps: steps per copy and iteration; by default one whole episode.
        tabulate: run the networks once per state of a finite game; by default when that is less work.
    """

    action_kinds = (Discrete, Box)
    masks_absent_agents = True
    schedulable: tuple[str, ...] = ("lr", "critic_lr", "entropy_coef")

    def __init__(
        self,
        game: Game,
        *,
        seed: int = 0,
        seeds: int = 1,
        opponents: Sequence[Policy] = (),
        lr: float | list[float] = 0.003,
        critic_lr: float = 0.01,
        gamma: float | None = None,
        gae_lambda: float = 0.95,
        entropy_coef: float = 0.0,
        objective: Objective = "general",
        objective_weights: list[float] | None = None,
        reduction: Literal["steps", "episodes"] = "steps",
        state_balance: float = 0.0,
        exact: bool = False,
        critic: Literal["own", "all"] = "own",
        critic_clock: bool = False,
        critic_target: Literal["gae", "td0"] = "gae",
        standardize_advantages: bool | None = None,
        standardize_observations: bool = True,
        max_step_norm: float | None = None,
        policy: Kind = "mlp",
        hidden: Sequence[int] = (64, 32),
        activation: Activation = "relu",
        conv_filters: int = 8,
        table_std: float = 0.0,
        initial_log_std: float = -0.5,
        initial_gain: float | list[float] | None = None,
        trace_decay: float | None = None,
        share_weights: bool = False,
        num_envs: int = 128,
        rollout_steps: int | None = None,
        tabulate: bool | None = None,
    ) -> None:
        super().__init__(game, seed, seeds, opponents, num_envs, rollout_steps)
        learners = len(self.seats)
        rates = [checks.number("lr", rate, 0) for rate in checks.per_agent("lr", lr, learners)]
        self.lr: float | list[float] = rates if isinstance(lr, Sequence) else rates[0]
        self.critic_lr = checks.rate("critic_lr", critic_lr)
        self.gamma = checks.number("gamma", game.discount if gamma is None else gamma, 0, 1)
        self.gae_lambda = checks.number("gae_lambda", gae_lambda, 0, 1)
        self.entropy_coef = checks.number("entropy_coef", entropy_coef, 0)
        self.objective = checks.choice("objective", objective, get_args(Objective))
        self.reduction = checks.choice("reduction", reduction, ("steps", "episodes"))
        self.critic_target = checks.choice("critic_target", critic_target, ("gae", "td0"))
        self.standardize_advantages = not exact if standardize_advantages is None else standardize_advantages
        self.share_weights = share_weights
        self.max_step_norm = None if max_step_norm is None else checks.positive("max_step_norm", max_step_norm)
        self._mixing = self._objective_mixing(objective_weights)
        if reduction == "episodes" and rollout_steps is not None:
            raise IdleOptionError("rollout_steps", "cuts episodes, so it needs reduction 'steps'.")
        if share_weights and len(set(rates)) > 1:
            raise OptionError("lr", "cannot differ between agents that share weights.")

        standardised = checks.flag("standardize_observations", standardize_observations)
        self.architecture = self._architecture(policy, hidden, activation, conv_filters, table_std, standardised)
        self.trace_decay = None if trace_decay is None else checks.number("trace_decay", trace_decay, 0, 1)
        self.view = self._view(critic, critic_clock)
        self._require_weights_fit((math.prod(game.observation_shape), *hidden))
        copies, traces = 1 if share_weights else learners, game.num_agents * self.view.traces
        if game.discrete:
            self.refuse_changed("on discrete actions", initial_log_std=initial_log_std)
        log_std = None if game.discrete else checks.number("initial_log_std", initial_log_std, -20, 20)
        self.actor = self.architecture.policy(game.action_size, copies, self.initial_stream("actor"), log_std, traces)
        self._start_gains(initial_gain)
        self.exact = ExactValues(game, self.actor, self._players(), self.gamma) if checks.flag("exact", exact) else None
        if exact:
            critics = {"critic": critic, "critic_clock": critic_clock, "critic_target": critic_target}
            numbers = {"critic_lr": critic_lr, "gae_lambda": gae_lambda, "entropy_coef": entropy_coef}
            averages = {"reduction": reduction, "standardize_advantages": standardize_advantages or None}
            self.refuse_changed("on exact gradients", **critics, **numbers, **averages)
            self.unschedulable("entropy_coef")
            self._track_every_state()
        else:
            views = game.num_agents if self.view.all_agents else 1
            network = self.architecture.critic(copies, self.initial_stream("critic"), views, traces + critic_clock)
            self.critic = Critic(network, std=float(policy == "table"))
        self.critic_optimizer = None if exact or policy == "table" else adam(self.critic.parameters())
        if policy == "table":
            self.refuse_changed("on a table", critic_lr=critic_lr, hidden=hidden, activation=activation)
        if self.critic_optimizer is None:
            self.unschedulable("critic_lr")
        if tabulate and critic_clock:
            raise OptionError("tabulate", "cannot be true: the critics see the clock. Leave it unset.")
        seating, frames = Seating(self._players(), game.num_agents), self.collector.frames_per_batch
        self.state_balance = checks.number("state_balance", state_balance, 0, 1)
        if state_balance:
            if exact or critic_clock or reduction != "steps" or tabulate is False or why_not_tabulated(game, seating):
                raise IdleOptionError("state_balance", "needs sampled gradients, tabulation and reduction 'steps'.")
            tabulate = True
        self.collector.tabulate = decide_tabulation(tabulate, game, seating, frames) and not critic_clock
        self.register_load_state_dict_pre_hook(upgrade_gradient_state)  # type: ignore[no-untyped-call]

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
        source = batch, self.seats, self.collector, self.processes
        rollout = ViewedRollout(*source, self.view) if any(self.view) else Rollout(*source)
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
        """The critics' values, the advantages, and the targets less the values. `recentre` first levels the critics."""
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
        loss = rollout.share * self.critic.loss(rollout.value(self.critic), target)
        (local,) = torch.autograd.grad(loss.sum(), self.critic.network.weights)
        adam_step(self.critic_optimizer, [self.processes.sum(local)], self.critic_lr)

    def objective_advantage(self, rollout: Rollout, advantage: Tensor) -> Tensor:
        """Each agent's advantage in its own objective."""
        if self._mixing is not None:
            advantage = torch.einsum("ij,sjbt->sibt", advantage.new_tensor(self._mixing), advantage)
        return rollout.standardised(advantage) if self.standardize_advantages else advantage

    def step_weights(self, rollout: Rollout) -> Tensor:
        """Each step's weight under the `reduction`."""
        if self.reduction == "steps":
            return rollout.stake
        return rollout.played * self.gamma ** rollout.step_count.to(rollout.share.dtype) / self.num_envs

    def objective_terms(
        self, rollout: Rollout, advantage: Tensor, weights: Tensor | None = None, entropy_of: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Metrics]:
        """The scores, their coefficients and the entropy bonus: Σ scores · coefficients + bonus is the surrogate.

        `entropy_of` masks the agents whose entropy counts.
        """
        weight = self.step_weights(rollout)
        coefficients = weight * self.objective_advantage(rollout, advantage)
        log_prob, entropy = rollout.scores(self.actor, weights)
        bonus = self.entropy_coef * ((weight if entropy_of is None else weight * entropy_of) * entropy).sum()
        return log_prob, coefficients, bonus, {"train/entropy": rollout.mean(entropy)}

    def exact_objectives(self, weights: Tensor) -> Tensor:
        """From `[copy, seed, agent, weight]` to `[copy, seed, agent]`."""
        assert self.exact is not None
        values = self.exact(weights)
        return values if self._mixing is None else values @ values.new_tensor(self._mixing).T

    def rates(self) -> Tensor:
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

    @property
    def batches_in_memory(self) -> int:
        return 1

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        tabulated = self.collector.tabulate
        frames = len(self.seeds) * self.num_envs * (self.collector.rollout_steps or self.game.horizon)
        needed = frames * sample_bytes(self.game, tabulated, 0 if tabulated else 3 * sum(self.architecture.hidden))
        if tabulated:  # the networks run on every state instead
            states = len(self.seeds) * len(state_table(self.game).observations)
            needed += states * sample_bytes(self.game, False, 3 * sum(self.architecture.hidden))
        needed *= self.batches_in_memory
        remedy = "Lower seeds, num_envs or hidden, or set rollout_steps."
        require_memory(needed // (processes if device.type == "cuda" else 1), device, "an iteration", remedy)

    def _accumulated(self, rollout: Rollout, errors: Tensor) -> tuple[Tensor, Tensor]:
        """From one-step TD errors to advantages, and to the errors that the critics learn from."""
        errors = errors.masked_fill(~rollout.valid, 0)
        advantage = gae(errors, rollout.own_done, self.gamma, self.gae_lambda)
        return advantage, advantage if self.critic_target == "gae" else errors

    def _fill_table(self, rollout: Rollout, error: Tensor) -> None:
        """Set each state's value to its mean target."""
        value, table = rollout.value(self.critic), self.critic.network.weights
        total, visits = (
            self.processes.sum(torch.autograd.grad(value, table, each.expand_as(value), retain_graph=True)[0])
            for each in (rollout.share * error, rollout.share)
        )
        table.data += torch.where(visits > 0, total / visits, 0)

    def _track_every_state(self) -> None:
        """Exact gradients read no batch, so the statistics are those of the game's states."""
        if self.actor.standardiser is not None:
            seen = state_table(self.game).observations[:, list(self.seats)].flatten(2).transpose(0, 1)
            seen = seen.expand(len(self.seeds), *seen.shape).to(self.actor.weights)
            self.actor.standardiser.track(seen, seen.new_ones(seen.shape[:3]), self.processes)

    def _objective_mixing(self, weights: list[float] | None) -> list[list[float]] | None:
        """Row i holds the weights of all advantages in agent i's objective."""
        learners = len(self.seats)
        if self.objective == "general":
            self.refuse_changed("with objective 'general'", objective_weights=weights)
            return None
        if learners < self.game.num_agents:
            raise IdleOptionError("objective", "needs every agent's critic, so with fixed opponents use 'general'.")
        if self.objective == "zero_sum" and learners != 2:
            raise OptionError("objective", f"'zero_sum' needs 2 agents, not {learners}. Use 'general' or 'team'.")
        given = checks.per_agent("objective_weights", 1 / learners if weights is None else weights, learners)
        w = [checks.number("objective_weights", weight, 0) for weight in given]
        if not any(w):
            raise OptionError("objective_weights", "cannot all be 0.")
        return [w] * learners if self.objective == "team" else [[w[0], -w[1]], [-w[0], w[1]]]

    def _view(self, critic: str, clock: bool) -> View:
        everyone = checks.choice("critic", critic, ("own", "all")) == "all"
        view = View(everyone, checks.flag("critic_clock", clock), self.trace_decay is not None)
        if self.architecture.kind == "table":
            self.refuse_changed("on a table", critic=critic, critic_clock=clock)
        if view.traces and not (self.game.discrete and self.architecture.kind in ("mlp", "conv")):
            raise IdleOptionError("trace_decay", "needs discrete actions and policy 'mlp' or 'conv'.")
        return view

    def _start_gains(self, gain: float | list[float] | None) -> None:
        if self.architecture.kind != "linear":
            self.refuse_changed("unless policy is 'linear'", initial_gain=gain)
        elif gain is not None:
            given = checks.per_agent("initial_gain", gain, self.game.num_agents)
            gains = [checks.number("initial_gain", given[seat]) for seat in self.seats]
            if self.share_weights and len(set(gains)) > 1:
                raise IdleOptionError("initial_gain", "cannot differ between agents that share weights.")
            weights = self.actor.weights.data
            weights[..., : -self.game.action_size] = weights.new_tensor(gains[: weights.shape[1]])[:, None]

    def _architecture(
        self,
        kind: Kind,
        hidden: Sequence[int],
        activation: Activation,
        filters: int,
        table_std: float,
        standardised: bool,
    ) -> Architecture:
        shape = self.game.observation_shape
        architecture = Architecture(
            checks.choice("policy", kind, get_args(Kind)),
            shape,
            checks.widths("hidden", hidden),
            checks.choice("activation", activation, ACTIVATIONS),
            checks.count("conv_filters", filters, high=checks.MAX_WIDTH),
            checks.number("table_std", table_std, 0),
            standardised=standardised and not self.game.one_hot_observations,
        )
        if kind != "table":
            self.refuse_changed("without a table", table_std=table_std)
        if kind == "table" and not self.game.discrete:
            raise OptionError("policy", "'table' needs discrete actions. Use 'mlp'.")
        if kind == "table" and not self.game.one_hot_observations:
            raise OptionError("policy", "'table' needs one-hot observations, as in the matrix games. Use 'mlp'.")
        if kind == "linear" and self.game.discrete:
            raise OptionError("policy", "'linear' needs continuous actions. Use 'mlp', with hidden [] for no layers.")
        if kind in ("mlp", "linear") and not hidden:
            self.refuse_changed("without hidden layers", activation=activation)
        if architecture.recurrent and not hidden:
            raise OptionError("hidden", "needs at least the LSTM's width.")
        if not architecture.convolutional:
            self.refuse_changed("without a convolution", conv_filters=filters)
        elif len(shape) != 3 or min(shape[1:]) < KERNEL:
            instead = "lstm" if architecture.recurrent else "mlp"
            raise OptionError(
                "policy", f"'{kind}' needs planes of 3×3 or more; the game shows {shape}. Use '{instead}'."
            )
        return architecture
