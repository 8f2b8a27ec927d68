"""What the gradient methods share: a policy and a critic per agent, advantages and objectives."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import torch
from pydantic import Field
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.parts.critic import Critic, CriticOptimizer
from lightning_marl.algorithms.parts.exact import ExactValues
from lightning_marl.algorithms.parts.magnet import Magnet
from lightning_marl.algorithms.parts.objectives import Objective, mixing_matrix
from lightning_marl.algorithms.parts.optimisation import Method, Optimizer
from lightning_marl.algorithms.parts.past_copies import PastCopies, WithPastCopy
from lightning_marl.algorithms.parts.rollout import Rollout, every_state
from lightning_marl.algorithms.parts.turns import UnfinishedTurns
from lightning_marl.data.batches import memory_key
from lightning_marl.data.tabulation import decide_tabulation, why_not_tabulated
from lightning_marl.envs.actions import ActionSpace, Box, Discrete, Product
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.compiling import compiled
from lightning_marl.networks.architectures import Networks
from lightning_marl.networks.custom import NetworkOption
from lightning_marl.networks.dense import Activation
from lightning_marl.networks.sharing import ShareWeights
from lightning_marl.networks.steps import observed
from lightning_marl.options import (
    Count,
    Decay,
    Fraction,
    LayerSize,
    LearningRate,
    NonNegative,
    Number,
    Positive,
    per_agent,
    validated,
)
from lightning_marl.policies.categorical import SoftmaxPolicy, TracingPolicy
from lightning_marl.policies.gaussian import GaussianPolicy, LinearGaussianPolicy
from lightning_marl.policies.policy import Policy, Seating

Choice = TypeVar("Choice")
FIRST_TABLE_SWEEPS = 20


class PolicyGradient(Algorithm):
    """A policy and a critic for each agent. A method's `update` plays on the pieces below.

    Args:
        lr: the policy's learning rate, or a list with one per agent; 0 freezes an agent.
        optimizer: how each agent turns its gradient into a step.
        rms_decay: the smoothing constant of a gradient's running mean square.
        critic_lr: the critics' learning rate under Adam, or a list with one per agent.
        gamma: the discount; by default the game's own.
        gae_lambda: GAE's λ.
        entropy_coef: the weight of each agent's entropy bonus.
        magnet_coef: the weight of the penalty KL(π ‖ ρ), which pulls each policy towards an earlier one, its magnet ρ.
        magnet_every: the iterations after which the magnet moves to the present policy; null keeps the initial one.
        objective: `general`: each agent's own advantage. `zero_sum`: agent 0 gains w₀A⁰ − w₁A¹ and agent 1
            loses it. `team`: all gain Σ wᵢAⁱ, which makes them cooperate by construction. `mixed`: agent i gains
            (1 − p)Aⁱ + p Σ wⱼAʲ.
        objective_weights: w, one per agent; by default equal and summing to 1.
        prosociality: p, the team's share in a `mixed` objective, or a list with one per agent.
        reduction: `steps` averages over steps. `episodes` sums over each episode with γᵗ, which is unbiased
            for the discounted return and makes second-order terms much larger.
        state_balance: in a finite game, weigh each step by its state's count in the batch to minus this power. At 1,
            rare states, which an exploiter steers for, are learned as fast as common ones.
        exact: differentiate the true values of a small finite game. Batches then serve only the metrics.
        critic: a critic sees its agent's `own` observation, or `all` agents' as in MAPPO.
        global_state: central critics also see the game's global state, if it has one.
        critic_clock: the critics also see how much of the horizon has passed.
        critic_target: the critics learn the λ-return (`gae`) or the one-step target (`td0`).
        standardize_advantages: give each agent's advantages mean 0 and variance 1 in every batch, which makes steps
            independent of the rewards' units; by default unless gradients are exact.
        standardize_observations: networks standardise each input that is not binary, by its running mean and
            deviation. Tables and `linear` policies read theirs raw.
        max_step_norm: clip the norm of all agents' joint step.
        policy: the built-in network. A `table` needs one-hot observations, and its critic is a table set to each
            state's mean target. The `conv` kinds need planes. `linear` is a matrix from observations to mean actions.
        network: a module of your own in its place, such as my.py:Net.
        critic_network: a module of your own for the critics, or a built-in kind; by default `mlp`, or `conv` beside
            a convolutional policy.
        hidden: the hidden layer sizes; the last is the recurrent layer's, if there is one.
        activation: the hidden layers' activation function.
        conv_filters: the number of 3×3 filters.
        table_std: the standard deviation of a table's initial logits.
        initial_log_std: the initial log standard deviation of continuous actions.
        initial_gain: the initial value of a `linear` policy's entries, or a list over all seats; by default
            random.
        trace_decay: policies and critics also see each agent's rewards so far, fading by this factor per step.
        share_weights: all agents use the same weights, or those of a `team`, whose names agree up to the last
            underscore. By default only agents that take over each other's seats do.
        past_copies: how many earlier copies of the policies to keep as opponents; 0 is plain self-play.
        past_every: the iterations between two copies. The first is of the initial weights.
        past_share: the share of the parallel environments in which one agent learns, and a copy plays the others.
        agent_id: the networks also see which agent they act for, so that shared weights can act differently.
        num_envs: parallel environments per seed, over all processes.
        rollout_steps: steps per environment and iteration; by default one whole episode. A continuing game needs it.
        tabulate: run the networks once per state of a finite game; by default when that is less work.
    """

    action_kinds: ClassVar[tuple[type[ActionSpace], ...]] = (Discrete, Box, Product)
    masks_absent_agents = True
    shapes_by_derivatives = True  # If it shapes, it differentiates the others' scores at their present weights.
    schedulable: tuple[str, ...] = ("lr", "critic_lr", "entropy_coef", "magnet_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        seed: int = 0,
        seeds: int = 1,
        opponents: Sequence[Policy] = (),
        lr: NonNegative | list[NonNegative] = 0.003,
        optimizer: Method = "adam",
        rms_decay: Decay = 0.99,
        critic_lr: LearningRate | list[LearningRate] = 0.01,
        gamma: Fraction | None = None,
        gae_lambda: Fraction = 0.95,
        entropy_coef: NonNegative = 0.0,
        magnet_coef: NonNegative = 0.0,
        magnet_every: Count | None = 50,
        objective: Objective = "general",
        objective_weights: list[NonNegative] | None = None,
        prosociality: Fraction | list[Fraction] = 0.5,
        reduction: Literal["steps", "episodes"] = "steps",
        state_balance: Fraction = 0.0,
        exact: bool = False,
        critic: Literal["own", "all"] = "own",
        global_state: bool = True,
        critic_clock: bool = False,
        critic_target: Literal["gae", "td0"] = "gae",
        standardize_advantages: bool | None = None,
        standardize_observations: bool = True,
        max_step_norm: Positive | None = None,
        policy: Literal["mlp", "table", "conv", "lstm", "gru", "conv_lstm", "linear"] = "mlp",
        network: NetworkOption = None,
        critic_network: NetworkOption = None,
        hidden: Sequence[LayerSize] = (64, 32),
        activation: Activation = "relu",
        conv_filters: LayerSize = 8,
        table_std: NonNegative = 0.0,
        initial_log_std: Annotated[float, Field(ge=-20, le=20)] = -0.5,
        initial_gain: Number | list[Number] | None = None,
        trace_decay: Fraction | None = None,
        share_weights: ShareWeights | None = None,
        past_copies: Annotated[int, Field(ge=0, le=1000)] = 0,
        past_every: Count = 10,
        past_share: Annotated[float, Field(gt=0, le=1)] = 0.5,
        agent_id: bool = False,
        num_envs: Count = 128,
        rollout_steps: Count | None = None,
        tabulate: bool | None = None,
    ) -> None:
        # Options that cannot act are switched off first. `unused_options` gives the reasons.
        if network is not None:
            policy = "mlp"
        if exact:
            reduction = "steps"
        if exact or policy == "table":
            critic, critic_clock = "own", False
        if game.horizon is None:
            reduction, critic_clock = "steps", False
        if reduction == "episodes":
            rollout_steps = None
        super().__init__(game, seed, seeds, opponents, num_envs, rollout_steps)
        if not game.discrete or policy == "table":
            trace_decay = None
        _require_fit(policy, game)
        self.share(share_weights)
        self.lr, self.critic_lr = self._learning_rates("lr", lr), self._learning_rates("critic_lr", critic_lr)
        self.entropy_coef, self.gae_lambda = self.per_seat(entropy_coef), self.per_seat(gae_lambda)
        self.gamma = game.discount if gamma is None else gamma
        self.tunable_floats = () if exact else ("gamma",)
        self.objective, self.reduction, self.critic_target = objective, reduction, critic_target
        self.standardize_advantages = not exact if standardize_advantages is None else standardize_advantages
        self.trace_decay, self.rms_decay = trace_decay, rms_decay
        self.has_network = policy not in ("table", "linear")
        mixing = mixing_matrix(objective, game.num_agents, objective_weights, prosociality)
        self._mixing = mixing and [mixing[seat] for seat in self.seats]
        # Agents that come and go average over different steps, so their objectives no longer cancel.
        self.objectives_cancel = objective == "zero_sum" and not (self.opponents or game.agents_leave)

        standardised = standardize_observations and not game.one_hot_observations
        options = policy, network, critic_network, hidden, activation, conv_filters, standardised
        more: dict[str, Any] = {"table_std": table_std, "sharing": self.sharing, "agent_id": agent_id}
        self.networks = Networks(
            game.observation_shape, self.initial_stream, *options, tree=game.observation_tree, **more
        )
        agents, traces = len(self.seats), 0 if trace_decay is None else game.num_agents
        self.actor = self.networks.policy("actor", game.action_size, agents, context=traces)
        self._gains_conflict = False
        if policy == "linear" and initial_gain is not None:
            self._set_gains(initial_gain)
        if not game.discrete:
            self.actor.add_log_std(game.action_size, initial_log_std)
        self.optimizer = Optimizer(self.actor, method=optimizer, rms_decay=rms_decay, max_step_norm=max_step_norm)
        if magnet_coef and self.actor.state_size and rollout_steps is not None:
            raise OptionError(
                "magnet_coef",
                "needs whole episodes for a recurrent policy, as the magnet has a memory of its own. "
                "Set rollout_steps to null, in a game with a horizon.",
            )
        self.magnet_coef = self.per_seat(magnet_coef) if magnet_coef else None
        self.magnet = Magnet(self.actor, game, self.seats, magnet_every) if magnet_coef else None
        self.past: PastCopies | None = None
        self._why_no_copies = self._why_no_past_copies(exact)
        if past_copies and not self._why_no_copies:
            hold = math.ceil((game.horizon or 1) / rollout_steps) if rollout_steps else 1  # about an episode
            self.past = PastCopies(self.actor, past_copies, past_every, past_share, hold)
        self.exact, self.critic_optimizer, self._has_central_critic = None, None, critic == "all"
        self._critic_state: Tensor | None = None  # that of a recurrent critic, where the next rollout begins
        self._unfinished = UnfinishedTurns()
        if exact:
            self.exact = ExactValues(game, self.actor, self.players(), self.gamma)
            # Exact gradients read no batch, so the states give the statistics.
            states = every_state(game, self.seats, seeds)
            self.networks.track(states, torch.ones_like(states.observation[..., 0]), self.processes)
        else:
            views = game.num_agents if critic == "all" else 1
            view = partial(observed, central=critic == "all", clock=critic_clock)
            state = self.read_global_state() if critic == "all" and global_state else 0
            layers = self.networks.critic(agents, views=views, context=traces + state + critic_clock, view=view)
            self.critic = Critic(layers, std=float(policy == "table"))
            if policy != "table":
                self.critic_optimizer = CriticOptimizer(self.critic)

        needs_steps = (
            critic_clock or self.collector.reads_state or any(each.state_size for each in self.networks.others)
        )
        if tabulate and needs_steps:
            raise OptionError("tabulate", "cannot be true: the critics see more than observations. Leave it unset.")
        if tabulate and self.past is not None:
            raise OptionError("tabulate", "cannot be true: past_copies play in some environments. Leave it unset.")
        seating = Seating(self.players(), game.num_agents)
        can_tabulate = not (needs_steps or tabulate is False or why_not_tabulated(game, seating))
        self._can_balance = can_tabulate and not exact and reduction == "steps"
        self.state_balance = state_balance if self._can_balance else 0.0
        if self.state_balance:
            tabulate = True
        frames = self.collector.frames_per_batch
        self.collector.tabulate = decide_tabulation(tabulate, game, seating, frames) and not needs_steps

    def unused_options(self) -> dict[str, str]:
        unused, kind = super().unused_options() | self.networks.unused_options(), self.networks.kind
        if self.optimizer.method != "rmsprop":
            unused["rms_decay"] = "the optimizer is not 'rmsprop'"
        if self.magnet is None:
            unused["magnet_every"] = "magnet_coef is 0"
        if self.past is None:
            unused |= dict.fromkeys(("past_every", "past_share"), self._why_no_copies or "past_copies is 0")
        if self._why_no_copies:
            unused["past_copies"] = self._why_no_copies
        if self.objective == "general":
            unused["objective_weights"] = "the objective is 'general'"
        if self.objective != "mixed":
            unused["prosociality"] = "the objective is not 'mixed'"
        if self.reduction == "episodes":
            unused["rollout_steps"] = "reduction 'episodes' needs whole episodes, and only 'steps' can cut them"
        if self.game.horizon is None:
            unused |= dict.fromkeys(("reduction", "critic_clock"), "a continuing game has no episodes")
        if not self._has_central_critic:
            unused["global_state"] = "there is no central critic"
        if not self._can_balance:
            unused["state_balance"] = "it needs sampled gradients, tabulation and reduction 'steps'"
        if not self.game.discrete or kind == "table":
            unused["trace_decay"] = "it needs a network, and one discrete action for each agent"
        if not self.game.has_real_actions:
            unused["initial_log_std"] = "the actions are discrete"
        if kind != "linear":
            unused["initial_gain"] = "the policy is not 'linear'"
        elif self._gains_conflict:
            unused["initial_gain"] = "it cannot differ between agents that share weights"
        if kind == "table":
            names = "hidden", "activation", "critic", "critic_network", "critic_clock", "critic_lr"
            unused |= dict.fromkeys(names, "the policy and its critic are tables")
        else:
            unused["table_std"] = "the policy is not a table"
        if self.exact is not None:
            of_critics = "critic", "critic_clock", "critic_target", "critic_lr", "gae_lambda"
            of_batches = "entropy_coef", "reduction", "standardize_advantages"
            unused |= dict.fromkeys((*of_critics, *of_batches), "exact gradients use no critic and no batch")
        return unused

    def policy(self, greedy: bool | None = None, weights: Tensor | None = None) -> Policy:
        """The policy under its own weights, or under others."""
        if self.trace_decay is not None:
            return TracingPolicy(self.game.num_agents, self.trace_decay, self.actor, self.seats, bool(greedy), weights)
        if self.game.discrete:
            return SoftmaxPolicy(self.actor, self.seats, bool(greedy), weights)
        kind = LinearGaussianPolicy if self.networks.kind == "linear" else GaussianPolicy
        return kind(self.actor, self.seats, self.game, bool(greedy), weights)

    def collecting_policy(self) -> Policy:
        if self.past is None:
            return super().collecting_policy()
        past = self.policy(weights=self.past.draw(self.seeds, self.iteration))
        return WithPastCopy(super().collecting_policy(), past, self.past, self.processes.rank)

    def iterate(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        if self.past is not None:
            self.past.draw(self.seeds, self.iteration)  # The update may ask who played, wherever the batch is from.
            self.past.keep(self.iteration)
        if self.magnet is None:
            return super().iterate(batch)
        self.magnet.follow(self.iteration)
        return {**super().iterate(batch), "optim/magnet_kl": self.magnet.kl.clone()}

    # Pieces for the methods. Tensors are `[seed, seat, env, time]`.

    def per_row(self, option: str, value: Choice | list[Choice]) -> list[Choice]:
        """An option that has one value or one per agent, for each row of weights."""
        values: list[Choice] = per_agent(option, value, len(self.seats))
        if any(values[seat] != values[seats[0]] for seats in self.sharing.members for seat in seats):
            raise OptionError(option, "cannot differ between agents that share weights.")
        return [values[seats[0]] for seats in self.sharing.members]

    def rollout(self, batch: TensorDictBase) -> Rollout:
        rollout = Rollout(batch, self)
        if self._mixing is not None and self.opponents:  # Those have no critics, so the rewards are mixed instead.
            rollout.reward = self._mixed(batch["next", "agents", "reward"][..., 0].movedim(3, 1)).contiguous()
        if self.state_balance:
            rollout.balance_states(self.state_balance)
        return rollout

    def observe(self, batch: TensorDictBase) -> Rollout:
        """The batch as a rollout, once the networks have added its observations to their statistics."""
        if self.exact is not None:
            return self.rollout(batch)
        network = self.critic.network
        batch = joined = self._unfinished.joined(batch)
        if self._critic_state is not None:
            state = self._critic_state.to(network.weights.device)[:, :, None].expand(*batch.shape, -1, -1)
            batch = batch.copy().set((*memory_key(self.seats), network.name), state)
        rollout = self.rollout(batch)
        self._track(rollout)
        if self.magnet is not None:
            rollout.magnet_outputs = self.magnet.outputs(rollout)
        held = self._unfinished.hold(joined, self.seats, rollout.unfinished)
        if network.state_size and (recall := (rollout.now if held else rollout.next).memory) is not None:
            states = rollout.read(recall(network, network.weights.detach()))
            self._critic_state = states[:, :, :, -max(held, 1)].transpose(1, 2).clone()
        if self.critic_optimizer is None and self.iteration == 0:
            # A table of zeros is so poor a baseline that the first step's noise can decide the whole run.
            for _ in range(FIRST_TABLE_SWEEPS):
                self._fill_table(rollout, self.estimate(rollout)[2])
        return rollout

    @compiled
    def advantages(self, rollout: Rollout) -> tuple[Tensor, Tensor, Metrics]:
        """The advantages by GAE, and the critics' targets. The critics first take on the rewards' level and scale."""
        if self.critic_optimizer is None:
            value, advantage, error = self.estimate(rollout)
            self._fill_table(rollout, error)
        else:
            value, advantage, error = self.estimate(rollout, recentre=True)
            self.critic.rescale(value + error, rollout)
        metrics = {"loss/critic": rollout.mean(error.square()), "train/advantage": rollout.mean(advantage)}
        return advantage, value + error, metrics

    def estimate(self, rollout: Rollout, recentre: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """The values, the advantages and the critics' errors. `recentre` first shifts the mean error to 0."""
        value, next_value = rollout.values(self.critic)
        errors = rollout.td_errors(rollout.reward, value, next_value)
        advantage, error = self._accumulated(rollout, errors)
        if recentre:
            # Raising all values by 1 lowers each TD error by 1 − γ, or by 1 where nothing is bootstrapped.
            slopes = self._accumulated(rollout, 1 - rollout.discount * (~rollout.terminated).to(value.dtype))
            shift = self.critic.recentre(error, slopes[1], rollout)[..., None]
            value, advantage, error = value + shift, advantage - shift * slopes[0], error - shift * slopes[1]
        return value, rollout.fill_absence(advantage, value, rollout.reward), error

    @compiled
    def fit_critic(self, rollout: Rollout, target: Tensor) -> None:
        """One step of Adam on (V − target)². A table has already been set to its targets."""
        if self.critic_optimizer is not None:
            loss = rollout.mean((rollout.read(self.critic(rollout.now)) - target).square())
            self.critic_optimizer.minimize(loss, self.critic_lr)

    def objective_advantage(self, rollout: Rollout, advantage: Tensor) -> Tensor:
        """Each agent's advantage in its own objective."""
        if self._mixing is not None and not self.opponents:
            advantage = self._mixed(advantage)
        if not self.standardize_advantages:
            return advantage
        if self.critic_optimizer is None:  # A table does not track the size of its values.
            return rollout.standardised(advantage)
        return rollout.standardised(advantage, self.critic.resolution[..., None])

    def step_weights(self, rollout: Rollout) -> Tensor:
        """Each step's weight in the objective. Summed over steps and processes, it gives the `reduction`."""
        if self.reduction == "steps":
            weight = rollout.weight_with_absence
        else:
            discounts = torch.pow(rollout.gamma, rollout.step_count.to(rollout.reward.dtype))
            weight = rollout.played * discounts / self.num_envs
        return weight if self.past is None else weight * ~self.played_by_copy(rollout)

    def played_by_copy(self, rollout: Rollout) -> Tensor:
        """Where a past copy chose the actions, from which no policy learns."""
        assert self.past is not None
        return self.past.plays(rollout.reward.shape[2], len(self.seats), self.processes.rank).T[None, ..., None]

    def scores(self, rollout: Rollout, weight: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """log π of each action played, the entropy there, and this process's part of each agent's bonus `[seed, seat]`.

        The bonus sums `entropy_coef` × the entropy − `magnet_coef` × KL(π ‖ ρ) over the steps, by their `weight`.
        """
        outputs = self.actor.forward(rollout.now, weights=weights)
        log_prob, entropy = rollout.scores(self.actor, weights, outputs=outputs)
        bonus = self.entropy_coef[..., 0] * (weight * entropy).sum((2, 3))
        if self.magnet is not None and self.magnet_coef is not None:
            kl = self.magnet.on_rollout(rollout, outputs, weights)
            bonus = bonus - self.magnet_coef[..., 0] * (weight * kl).sum((2, 3))
        return log_prob, entropy, bonus

    def exact_objectives(self, weights: Tensor) -> Tensor:
        """The true objectives `[copy, seed, agent]` under weights `[copy, seed, agent, weight]`."""
        assert self.exact is not None
        if self._mixing is None:
            values = self.exact(weights)
        else:
            values = self.exact.of_all_agents(weights) @ weights.new_tensor(self._mixing).T
        if self.magnet is not None and self.magnet_coef is not None:
            values = values - self.magnet_coef[..., 0] * self.magnet.over_states(weights)
        return values

    @staticmethod
    def norms(gradient: Tensor, step: Tensor) -> Metrics:
        return {"optim/grad_norm": gradient.norm(dim=-1), "optim/step_norm": step.norm(dim=-1)}

    def process_state(self) -> dict[str, Any]:
        state = {"critic_state": self._critic_state, "unfinished_turns": self._unfinished.state()}
        return {name: value for name, value in state.items() if value is not None}

    def load_process_state(self, state: dict[str, Any]) -> None:
        self._critic_state = state.get("critic_state")
        self._unfinished.load(state.get("unfinished_turns"))

    @compiled
    def _track(self, rollout: Rollout) -> None:
        self.networks.track(rollout.now, rollout.visits, self.processes)

    def _mixed(self, x: Tensor) -> Tensor:
        """Each learned seat's mix of all the agents' `[seed, agent, env, time]`."""
        return torch.einsum("ij,sjbt->sibt", x.new_tensor(self._mixing), x)

    def _accumulated(self, rollout: Rollout, errors: Tensor) -> tuple[Tensor, Tensor]:
        """Turn one-step TD errors into advantages, and into the errors that the critics learn from."""
        advantage = rollout.advantages(errors, self.gae_lambda[..., None])
        return advantage, advantage if self.critic_target == "gae" else errors.masked_fill(~rollout.valid, 0)

    def _fill_table(self, rollout: Rollout, error: Tensor) -> None:
        """Set each state's value to its mean target."""
        value, table = rollout.read(self.critic(rollout.now)), self.critic.network.weights
        total = self.processes.gradient(value, table, rollout.sample_weight * error)
        visits = self.processes.gradient(value, table, rollout.sample_weight.expand_as(value))
        table.detach().add_(torch.where(visits > 0, total / visits, 0))

    def _why_no_past_copies(self, exact: bool) -> str | None:
        if exact:
            return "exact gradients use no batch"
        if self.shapes_others and self.shapes_by_derivatives:
            return "its second-order terms are about the others' present weights"
        if self.peer_seats or len(self.seats) == 1:
            return "a copy needs a further seat of this method, and a shaper all the learning seats"
        return None

    def _learning_rates(self, option: str, value: float | list[float]) -> Tensor:
        return self.per_seat(self.per_row(option, value) if isinstance(value, list) else value)

    def _set_gains(self, gain: float | list[float]) -> None:
        given = per_agent("initial_gain", gain, self.game.num_agents)
        gains = [given[seat] for seat in self.seats]
        self._gains_conflict = any(len({gains[seat] for seat in seats}) > 1 for seats in self.sharing.members)
        if not self._gains_conflict:
            weights = self.actor.weights.data
            weights[:] = weights.new_tensor(self.per_row("initial_gain", gains))[:, None]


def _require_fit(policy: str, game: Game) -> None:
    if policy == "table" and not game.discrete:
        raise OptionError("policy", "'table' needs one discrete action for each agent. Use 'mlp'.")
    if policy == "table" and not game.one_hot_observations:
        raise OptionError("policy", "'table' needs one-hot observations, such as a repeated game's 'joint'. Use 'mlp'.")
    if policy == "linear" and game.action_kind is not Box:
        raise OptionError("policy", "'linear' needs continuous actions. Use 'mlp', with hidden [] for no layers.")
