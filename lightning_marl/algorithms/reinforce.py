"""What this family shares: ε-soft policies that take one plain gradient step on each batch of whole episodes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl import checks
from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.parts.episodes import WholeEpisodes
from lightning_marl.algorithms.parts.optimisation import adam, descend, follow, target_of
from lightning_marl.data.footprint import sample_bytes
from lightning_marl.data.tabulation import decide_tabulation
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.capacity import require_memory
from lightning_marl.functional.returns import discounted_returns, td_errors
from lightning_marl.networks.architectures import Architecture
from lightning_marl.networks.layers import ACTIVATIONS, KERNEL, Activation
from lightning_marl.networks.network import Network
from lightning_marl.policies.categorical import SoftmaxPolicy
from lightning_marl.policies.policy import Policy, Seating


class EpisodeLearner(Algorithm):
    """Objectives are sums over time and means over episodes. A subclass ends its constructor with `build`.

    Args:
        lr: the rate of the policies' plain gradient step.
        gamma: the discount; by default the game's own.
        entropy_coef: the weight of each agent's entropy bonus.
        epsilon: the share of uniform play that is mixed into the policies while they learn.
        inner_baseline: subtract from each step's weight its mean over the batch's other episodes.
        actor_critic: weigh steps by a critic's one-step error, instead of by the return.
        critic_lr: the critics' Adam rate.
        tau: the rate at which the critics' targets follow, per iteration.
        policy: the kind of every network; `conv` needs planes.
        hidden: the hidden widths of policies and critics.
        activation: of the hidden layers.
        conv_filters: the number of 3×3 filters.
        num_envs: episodes per seed and batch, over all processes.
        tabulate: run the policies once per state of a finite game; by default when that is less work.
    """

    schedulable: tuple[str, ...] = ("lr", "critic_lr", "entropy_coef", "epsilon")

    def __init__(
        self,
        game: Game,
        *,
        seed: int = 0,
        seeds: int = 1,
        opponents: Sequence[Policy] = (),
        lr: float = 0.01,
        gamma: float | None = None,
        entropy_coef: float = 0.1,
        epsilon: float = 0.1,
        inner_baseline: bool = True,
        actor_critic: bool = False,
        critic_lr: float = 0.01,
        tau: float = 0.01,
        policy: Literal["mlp", "conv"] = "mlp",
        hidden: Sequence[int] = (64, 32),
        activation: Activation = "relu",
        conv_filters: int = 6,
        num_envs: int = 16,
        tabulate: bool | None = None,
    ) -> None:
        super().__init__(game, seed, seeds, opponents, num_envs, None)
        self.lr, self.critic_lr = checks.rate("lr", lr), checks.rate("critic_lr", critic_lr)
        self.gamma = checks.number("gamma", game.discount if gamma is None else gamma, 0, 1)
        self.entropy_coef = checks.number("entropy_coef", entropy_coef, 0)
        self.epsilon, self.tau = checks.number("epsilon", epsilon, 0, 1), checks.number("tau", tau, 0, 1)
        self.inner_baseline = checks.flag("inner_baseline", inner_baseline)
        self.actor_critic, self._tabulate = checks.flag("actor_critic", actor_critic), tabulate
        if not actor_critic:
            self.refuse_changed("without actor_critic", critic_lr=critic_lr, tau=tau)
            self.unschedulable("critic_lr")
        shape = game.observation_shape
        self.architecture = Architecture(
            checks.choice("policy", policy, ("mlp", "conv")),
            shape,
            checks.widths("hidden", hidden),
            checks.choice("activation", activation, ACTIVATIONS),
            checks.count("conv_filters", conv_filters, high=checks.MAX_WIDTH),
            glorot=True,
            padded=True,
        )
        if policy == "mlp":
            self.refuse_changed("without a convolution", conv_filters=conv_filters)
        elif len(shape) != 3:
            raise OptionError("policy", f"'conv' needs planes; the game shows {shape}. Use 'mlp'.")

    def build(self, context: int = 0, choices: int | None = None) -> None:
        """Make the networks, which read `context` numbers beside the observation, and have so many `choices`."""
        outputs = choices or self.game.action_size
        widths = self._encoded_width, *self.architecture.hidden, outputs
        copied = (self._copies_per_agent - 1) * len(self.seats) * sum(map(math.prod, pairwise(widths)))
        self._require_weights_fit(widths, copied * self.game.dtype.itemsize)
        self.actor = self.network("actor", outputs, context)
        self.critic = self.network("critic", 1, context) if self.actor_critic else None
        if self.critic is not None:
            self.target_critic, self.critic_optimizer = target_of(self.critic), adam(self.critic.parameters())
        if all(len(each.layers) == 1 for each in self.modules() if isinstance(each, Network)):
            self.refuse_changed("without a hidden layer", activation=self.architecture.activation)
        seating = Seating(self._players(), self.game.num_agents)
        self.collector.tabulate = decide_tabulation(self._tabulate, self.game, seating, self.collector.frames_per_batch)

    def network(self, name: str, outputs: int, context: int, copies: int | None = None) -> Network:
        return self.architecture.feed_forward(outputs, copies or len(self.seats), self.initial_stream(name), context)

    def architecture_with(self, option: str, hidden: Sequence[int]) -> Architecture:
        self._require_weights_fit((self._encoded_width, *checks.widths(option, hidden)))
        return replace(self.architecture, hidden=tuple(hidden))

    def acting(self, greedy: bool, epsilon: float) -> Policy:
        return SoftmaxPolicy(self.actor, self.seats, greedy, epsilon=epsilon)

    def policy(self, greedy: bool | None = None) -> Policy:
        return self.acting(bool(greedy), 0.0)

    def exploring_policy(self) -> Policy:
        return self.acting(False, self.epsilon)

    def episodes(self, batch: TensorDictBase, rows: tuple[int, ...] | None = None) -> WholeEpisodes:
        return WholeEpisodes(batch, self.seats, self.collector, self.processes, rows)

    def credit(self, played: WholeEpisodes, reward: Tensor, baseline: bool, rows: Tensor | None = None) -> Tensor:
        """The weight on each step's score, with the graph of `reward`. `rows` picks a critic for each row."""
        if self.critic is None:
            credit = discounted_returns(reward * played.valid, self.gamma)
        else:
            critic, weights = self.critic, None if rows is None else self.critic.weights[:, rows]
            values = played.values(lambda x: critic.first_order(x, weights)[..., 0])
            credit = td_errors(reward, *values, played.terminated, self.gamma)
        return played.less_baseline(credit) if baseline else credit

    def stepped(self, played: WholeEpisodes, weights: Tensor, credit: Tensor) -> tuple[Tensor, Metrics]:
        """The policies' weights after their step. They keep any graph that `credit` has."""
        weights = weights.detach().requires_grad_()
        log_prob, entropy = played.scores(self.actor, weights, self.epsilon)
        objective = played.total(log_prob * credit + self.entropy_coef * entropy).sum()
        (local,) = torch.autograd.grad(objective, weights, create_graph=credit.requires_grad)
        gradient = self.processes.linked_sum(local)
        metrics = {"train/entropy": played.mean(entropy), "optim/grad_norm": gradient.detach().norm(dim=-1)}
        return weights.detach().add(gradient, alpha=self.lr), metrics

    def fit_critic(self, played: WholeEpisodes, reward: Tensor) -> Metrics:
        if self.critic is None:
            return {}
        value = played.now.read(self.critic(played.now.inputs)[..., 0])
        following = played.next.read(self.target_critic(played.next.inputs)[..., 0])
        errors = td_errors(reward.detach(), value, following, played.terminated, self.gamma)
        loss = (errors.square() * played.share).sum((2, 3)) * self.processes.size
        descend(self.critic_optimizer, loss, self.critic_lr, None, self.processes)
        follow(self.target_critic, self.critic, self.tau)
        return {"loss/critic": loss}

    def reinforce(self, played: WholeEpisodes, reward: Tensor) -> tuple[Tensor, Metrics]:
        """Step the policies and critics on `reward`. Returns the credit that the step used."""
        credit = self.credit(played, reward, self.inner_baseline)
        weights, metrics = self.stepped(played, self.actor.weights, credit)
        self.actor.weights.data.copy_(weights)
        return credit, metrics | self.fit_critic(played, reward)

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        patches = KERNEL**2 * math.prod(self.game.observation_shape) * self.architecture.convolutional
        working = self._copies_per_agent * (patches + 3 * (self._encoded_width + sum(self.architecture.hidden)))
        needed = len(self.seeds) * self.num_envs * self.game.horizon * sample_bytes(self.game, False, working)
        remedy = "Lower seeds, num_envs or hidden."
        require_memory(needed // (processes if device.type == "cuda" else 1), device, "an iteration", remedy)

    @property
    def _copies_per_agent(self) -> int:
        """How many networks run on each agent's steps in an update."""
        return 1

    @property
    def _encoded_width(self) -> int:
        shape = self.game.observation_shape
        return self.architecture.filters * math.prod(shape[1:]) if self.architecture.convolutional else math.prod(shape)


class Reinforce(EpisodeLearner):
    """Independent learners on the game's own rewards: REINFORCE, or one-step actor-critic."""

    masks_absent_agents = True

    def __init__(self, game: Game, **kwargs: Any) -> None:
        super().__init__(game, **kwargs)
        self.build()

    def update(self, batch: TensorDictBase) -> Metrics:
        played = self.episodes(batch)
        return self.reinforce(played, played.reward)[1]
