"""What the gradient methods share: a policy and a critic per agent, advantages and objectives."""

import math
from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from lightning_marl import checks
from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.gradient.rollout import Rollout
from lightning_marl.data.memory import require_memory, sample_bytes
from lightning_marl.data.policy import Policy, Seating
from lightning_marl.data.softmax_policy import SoftmaxPolicy
from lightning_marl.data.tabulation import decide_tabulation
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.returns import gae, td_errors
from lightning_marl.functional.rules import clip_norm
from lightning_marl.networks.architectures import Architecture, Kind
from lightning_marl.networks.layers import ACTIVATIONS, KERNEL, Activation

Objective = Literal["general", "zero_sum", "team"]
FIRST_TABLE_SWEEPS = 20


class PolicyGradient(Algorithm):
    """Plays a batch, fits the critics, and takes exactly one policy step on it.

    Args:
        lr: the policy's rate, or a list with one per agent; 0 freezes an agent.
        critic_lr: the critics' Adam rate.
        gamma: the discount; by default the game's own.
        gae_lambda: GAE's λ.
        entropy_coef: the weight of each agent's entropy bonus.
        objective: `general`: each agent's own advantage. `zero_sum`: agent 0 gains w₀A⁰ − w₁A¹ and agent 1
            loses it. `team`: all gain Σ wᵢAⁱ, which makes them cooperate by construction.
        objective_weights: w, one per agent; by default equal and summing to 1.
        reduction: `steps` averages over steps. `episodes` sums over each episode with γᵗ, which is unbiased
            for the discounted return and makes second-order terms much larger.
        critic_target: the critics learn the λ-return (`gae`) or the one-step target (`td0`).
        standardize_advantages: give each agent's advantages mean 0 and variance 1 in every batch.
        max_step_norm: clip the norm of all agents' joint step.
        policy: the network. A `table` needs one-hot observations, and its critic is a table set to each state's
            mean target. The `conv` kinds need planes. The `lstm` kinds have a feed-forward critic.
        hidden: the hidden widths; the last is the LSTM's, if there is one.
        activation: of the hidden layers.
        conv_filters: the number of 3×3 filters.
        table_std: the deviation of a table's initial logits.
        share_weights: use one policy and one critic for all agents.
        num_envs: copies of the game per seed, over all processes.
        rollout_steps: steps per copy and iteration; by default one whole episode.
        tabulate: run the networks once per state of a finite game; by default when that is less work.
    """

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
        critic_target: Literal["gae", "td0"] = "gae",
        standardize_advantages: bool = False,
        max_step_norm: float | None = None,
        policy: Kind = "mlp",
        hidden: Sequence[int] = (64, 32),
        activation: Activation = "relu",
        conv_filters: int = 8,
        table_std: float = 0.0,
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
        self.standardize_advantages, self.share_weights = standardize_advantages, share_weights
        self.max_step_norm = None if max_step_norm is None else checks.positive("max_step_norm", max_step_norm)
        self._mixing = self._objective_mixing(objective_weights)
        if reduction == "episodes" and rollout_steps is not None:
            raise OptionError("rollout_steps", "cuts episodes, so it needs reduction 'steps'.")
        if share_weights and len(set(rates)) > 1:
            raise OptionError("lr", "cannot differ between agents that share weights.")

        self.architecture = self._architecture(policy, hidden, activation, conv_filters, table_std)
        self._require_weights_fit((math.prod(game.observation_shape), *hidden))
        copies = 1 if share_weights else learners
        self.actor = self.architecture.policy(game.action_size, copies, self.initial_stream("actor"))
        self.critic = self.architecture.critic(copies, self.initial_stream("critic"))
        self.critic_optimizer = None if policy == "table" else torch.optim.Adam(self.critic.parameters())
        if policy == "table":
            self.refuse_changed("on a table", critic_lr=critic_lr, hidden=hidden, activation=activation)
            self.unschedulable("critic_lr")
        seating = Seating(self._players(), game.num_agents)
        self.collector.tabulate = decide_tabulation(tabulate, game, seating, self.collector.frames_per_batch)

    def policy(self, greedy: bool | None = None) -> Policy:
        return SoftmaxPolicy(self.actor, self.seats, bool(greedy))

    def fit_critic(self, rollout: Rollout) -> tuple[Tensor, Metrics]:
        """Step the critics. Returns the advantages from before the step."""
        if self.critic_optimizer is None and self.iteration == 0:
            # A table of zeros is so poor a baseline that the first step's noise can decide the whole run.
            for _ in range(FIRST_TABLE_SWEEPS):
                self._step_critic(rollout)
        return self._step_critic(rollout)

    def _step_critic(self, rollout: Rollout) -> tuple[Tensor, Metrics]:
        value, next_value = rollout.values(self.critic)
        errors = td_errors(rollout.reward, value.detach(), next_value, rollout.terminated, self.gamma)
        errors = errors.masked_fill(~rollout.valid, 0)
        advantage = gae(errors, rollout.done, self.gamma, self.gae_lambda)
        shortfall = advantage if self.critic_target == "gae" else errors

        def weighted_gradient(coefficients: Tensor) -> Tensor:
            (local,) = torch.autograd.grad(value, self.critic.weights, coefficients, retain_graph=True)
            return self.processes.sum(local)

        # Minus half the gradient of the mean squared error against the fixed target, value + shortfall.
        pull = weighted_gradient(rollout.share * shortfall)
        if self.critic_optimizer is None:
            visits = weighted_gradient(rollout.share.expand_as(value))
            self.critic.weights.data += torch.where(visits > 0, pull / visits, 0)
        else:
            self.critic.weights.grad = -2 * pull
            self.critic_optimizer.param_groups[0]["lr"] = self.critic_lr
            self.critic_optimizer.step()
        return advantage, {"loss/critic": rollout.mean(shortfall.square()), "train/advantage": rollout.mean(advantage)}

    def objective_terms(self, rollout: Rollout, advantage: Tensor) -> tuple[Tensor, Tensor, Tensor, Metrics]:
        """The scores, their coefficients and the entropy bonus: Σ scores · coefficients + bonus is the surrogate."""
        if self._mixing is not None:
            advantage = torch.einsum("ij,sjbt->sibt", advantage.new_tensor(self._mixing), advantage)
        if self.standardize_advantages:
            centred = advantage - self.processes.sum((advantage * rollout.share).sum((2, 3), keepdim=True))
            variance = self.processes.sum((centred.square() * rollout.share).sum((2, 3), keepdim=True))
            advantage = centred / (variance.sqrt() + 1e-8)
        weight = rollout.share
        if self.reduction == "episodes":
            weight = rollout.valid * self.gamma ** rollout.step_count.to(weight.dtype) / self.num_envs
        log_prob, entropy = rollout.scores(self.actor)
        bonus = self.entropy_coef * (weight * entropy).sum()
        return log_prob, weight * advantage, bonus, {"train/entropy": rollout.mean(entropy)}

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

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        tabulated = self.collector.tabulate
        frames = len(self.seeds) * self.num_envs * (self.collector.rollout_steps or self.game.horizon)
        needed = frames * sample_bytes(self.game, tabulated, 0 if tabulated else 3 * sum(self.architecture.hidden))
        remedy = "Lower seeds, num_envs or hidden, or set rollout_steps."
        require_memory(needed // (processes if device.type == "cuda" else 1), device, "an iteration", remedy)

    def _objective_mixing(self, weights: list[float] | None) -> list[list[float]] | None:
        """Row i holds the weights of all advantages in agent i's objective."""
        learners = len(self.seats)
        if self.objective == "general":
            self.refuse_changed("with objective 'general'", objective_weights=weights)
            return None
        if learners < self.game.num_agents:
            raise OptionError("objective", "needs every agent's critic, so with fixed opponents use 'general'.")
        if self.objective == "zero_sum" and learners != 2:
            raise OptionError("objective", f"'zero_sum' needs 2 agents, not {learners}. Use 'general' or 'team'.")
        given = checks.per_agent("objective_weights", 1 / learners if weights is None else weights, learners)
        w = [checks.number("objective_weights", weight, 0) for weight in given]
        if not any(w):
            raise OptionError("objective_weights", "cannot all be 0.")
        return [w] * learners if self.objective == "team" else [[w[0], -w[1]], [-w[0], w[1]]]

    def _architecture(
        self, kind: Kind, hidden: Sequence[int], activation: Activation, filters: int, table_std: float
    ) -> Architecture:
        shape = self.game.observation_shape
        architecture = Architecture(
            checks.choice("policy", kind, get_args(Kind)),
            shape,
            checks.widths("hidden", hidden),
            checks.choice("activation", activation, ACTIVATIONS),
            checks.count("conv_filters", filters, high=checks.MAX_WIDTH),
            checks.number("table_std", table_std, 0),
        )
        if kind != "table":
            self.refuse_changed("without a table", table_std=table_std)
        if kind == "table" and not self.game.one_hot_observations:
            raise OptionError("policy", "'table' needs one-hot observations, as in the matrix games. Use 'mlp'.")
        if kind == "mlp" and not hidden:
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
