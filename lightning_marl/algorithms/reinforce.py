"""REINFORCE and actor-critic learners: ε-soft policies that take one gradient step per batch of whole episodes."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.parts.episodes import WholeEpisodes
from lightning_marl.algorithms.parts.optimisation import adam, descend, soft_update, target_of
from lightning_marl.data.tabulation import decide_tabulation
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.returns import discounted_returns, td_errors
from lightning_marl.networks.architectures import Architecture
from lightning_marl.networks.layers import Activation
from lightning_marl.networks.network import Network
from lightning_marl.options import Count, Fraction, LayerSize, LearningRate, NonNegative, validated
from lightning_marl.policies.categorical import SoftmaxPolicy
from lightning_marl.policies.policy import Policy, Seating


class EpisodeLearner(Algorithm):
    """Objectives are sums over time and means over episodes. A subclass ends its constructor with `build`.

    Args:
        lr: the learning rate of the policies' plain gradient step.
        gamma: the discount; by default the game's own.
        entropy_coef: the weight of each agent's entropy bonus.
        epsilon: the fraction of uniform play that is mixed into the policies while they learn.
        inner_baseline: subtract from each step's weight its mean over the batch's other episodes.
        actor_critic: weigh steps by a critic's one-step TD error, instead of by the return.
        critic_lr: the critics' learning rate, under Adam.
        tau: the size of the target critics' soft update in each iteration.
        policy: the kind of every network; `conv` needs planes.
        hidden: the hidden layer sizes of policies and critics.
        activation: the hidden layers' activation function.
        conv_filters: the number of 3×3 filters.
        num_envs: episodes per seed and batch, over all processes.
        tabulate: run the policies once per state of a finite game; by default when that is less work.
    """

    schedulable: tuple[str, ...] = ("lr", "critic_lr", "entropy_coef", "epsilon")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        seed: int = 0,
        seeds: int = 1,
        opponents: Sequence[Policy] = (),
        lr: LearningRate = 0.01,
        gamma: Fraction | None = None,
        entropy_coef: NonNegative = 0.1,
        epsilon: Fraction = 0.1,
        inner_baseline: bool = True,
        actor_critic: bool = False,
        critic_lr: LearningRate = 0.01,
        tau: Fraction = 0.01,
        policy: Literal["mlp", "conv"] = "mlp",
        hidden: Sequence[LayerSize] = (64, 32),
        activation: Activation = "relu",
        conv_filters: LayerSize = 6,
        num_envs: Count = 16,
        tabulate: bool | None = None,
    ) -> None:
        super().__init__(game, seed, seeds, opponents, num_envs, None)
        self.lr, self.critic_lr, self.tau = lr, critic_lr, tau
        self.gamma = game.discount if gamma is None else gamma
        self.entropy_coef, self.epsilon = entropy_coef, epsilon
        self.inner_baseline, self.actor_critic, self._tabulate = inner_baseline, actor_critic, tabulate
        shape = game.observation_shape
        if policy == "conv" and len(shape) != 3:
            raise OptionError("policy", f"'conv' needs planes; the game shows {shape}. Use 'mlp'.")
        self.architecture = Architecture(
            policy, shape, tuple(hidden), activation, conv_filters, glorot=True, padded=True
        )

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not self.actor_critic:
            unused |= dict.fromkeys(("critic_lr", "tau"), "actor_critic is false")
        if not self.architecture.convolutional:
            unused["conv_filters"] = "the policy has no convolution"
        if all(len(each.layers) == 1 for each in self.modules() if isinstance(each, Network)):
            unused["activation"] = "there are no hidden layers"
        return unused

    def build(self, context: int = 0, choices: int | None = None) -> None:
        """Make the networks. They read `context` numbers beside the observation, and policies have `choices` logits."""
        outputs = choices or self.game.action_size
        self.actor = self.network("actor", outputs, context)
        self.critic = self.network("critic", 1, context) if self.actor_critic else None
        if self.critic is not None:
            self.target_critic, self.critic_optimizer = target_of(self.critic), adam(self.critic.parameters())
        seating = Seating(self._players(), self.game.num_agents)
        self.collector.tabulate = decide_tabulation(self._tabulate, self.game, seating, self.collector.frames_per_batch)

    def network(self, name: str, outputs: int, context: int, copies: int | None = None) -> Network:
        return self.architecture.feed_forward(outputs, copies or len(self.seats), self.initial_stream(name), context)

    def acting(self, greedy: bool, epsilon: float) -> Policy:
        return SoftmaxPolicy(self.actor, self.seats, greedy, epsilon=epsilon)

    def policy(self, greedy: bool | None = None) -> Policy:
        return self.acting(bool(greedy), 0.0)

    def exploring_policy(self) -> Policy:
        return self.acting(False, self.epsilon)

    def credit(self, played: WholeEpisodes, reward: Tensor, baseline: bool, rows: Tensor | None = None) -> Tensor:
        """Each log-probability's weight, differentiable in `reward`. `rows` picks a critic for each row."""
        if self.critic is None:
            credit = discounted_returns(reward * played.valid, self.gamma)
        else:
            critic, weights = self.critic, None if rows is None else self.critic.weights[:, rows]
            values = played.values(lambda x: critic.first_order(x, weights)[..., 0])
            credit = td_errors(reward, *values, played.terminated, self.gamma)
        return played.less_baseline(credit) if baseline else credit

    def stepped(self, played: WholeEpisodes, weights: Tensor, credit: Tensor) -> tuple[Tensor, Metrics]:
        """The policies' weights after their step. They stay differentiable in `credit`."""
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
        next_value = played.next.read(self.target_critic(played.next.inputs)[..., 0])
        errors = td_errors(reward.detach(), value, next_value, played.terminated, self.gamma)
        loss = (errors.square() * played.sample_weight).sum((2, 3)) * self.processes.size
        descend(self.critic_optimizer, loss, self.critic_lr, None, self.processes)
        soft_update(self.target_critic, self.critic, self.tau)
        return {"loss/critic": loss}

    def reinforce(self, played: WholeEpisodes, reward: Tensor) -> tuple[Tensor, Metrics]:
        """Step the policies and critics on `reward`. Returns the credit that the step used."""
        credit = self.credit(played, reward, self.inner_baseline)
        weights, metrics = self.stepped(played, self.actor.weights, credit)
        self.actor.weights.data.copy_(weights)
        return credit, metrics | self.fit_critic(played, reward)


class Reinforce(EpisodeLearner):
    """Independent learners on the game's own rewards: REINFORCE, or one-step actor-critic."""

    masks_absent_agents = True

    def __init__(self, game: Game, **kwargs: Any) -> None:
        super().__init__(game, **kwargs)
        self.build()

    def update(self, batch: TensorDictBase) -> Metrics:
        played = WholeEpisodes(batch, self)
        return self.reinforce(played, played.reward)[1]
