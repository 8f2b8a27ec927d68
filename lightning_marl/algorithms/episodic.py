"""What the incentive methods share: ε-soft policies that take one plain gradient step per batch of whole episodes."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.parts.critic import Critic, CriticOptimizer, frozen_copy, soft_update
from lightning_marl.algorithms.parts.optimisation import Optimizer
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.algorithms.parts.units import RewardScale, RewardUnit
from lightning_marl.data.tabulation import decide_tabulation
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.compiling import compiled
from lightning_marl.functional.targets import td_target
from lightning_marl.networks.architectures import Kind, Networks
from lightning_marl.networks.custom import NetworkOption
from lightning_marl.networks.dense import Activation
from lightning_marl.networks.sharing import ShareWeights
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
        reward_scale: multiplies the game's rewards. `auto` divides them by their deviation so far, so that steps,
            the entropy bonus and gifts are in that unit.
        standardize_observations: networks standardise each input that is not binary, by its running mean and deviation.
        inner_baseline: subtract from each step's weight its mean over the batch's other episodes.
        actor_critic: weigh steps by a critic's one-step TD error, instead of by the return.
        critic_lr: the critics' learning rate, under Adam.
        tau: the size of the target critics' soft update in each iteration.
        policy: the built-in network; the `conv` kinds need planes.
        network: a module of your own in its place, such as my.py:Net.
        critic_network: a module of your own for the critics, or a built-in kind; by default as suits the policy.
        hidden: the hidden layer sizes of policies and critics; the last is the recurrent layer's, if there is one.
        activation: the hidden layers' activation function.
        conv_filters: the number of 3×3 filters.
        share_weights: all agents use the same weights, or those of a `team`, whose names agree up to the last
            underscore. By default only agents that take over each other's seats do.
        agent_id: the networks also see which agent they act for, so that shared weights can act differently.
        num_envs: episodes per seed and batch, over all processes.
        tabulate: run the policies once per state of a finite game; by default when that is less work.
    """

    schedulable: tuple[str, ...] = ("lr", "critic_lr", "entropy_coef", "epsilon")
    masks_absent_agents = True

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
        reward_scale: RewardScale = "auto",
        standardize_observations: bool = True,
        inner_baseline: bool = True,
        actor_critic: bool = False,
        critic_lr: LearningRate = 0.01,
        tau: Fraction = 0.01,
        policy: Kind = "mlp",
        network: NetworkOption = None,
        critic_network: NetworkOption = None,
        hidden: Sequence[LayerSize] = (64, 32),
        activation: Activation = "relu",
        conv_filters: LayerSize = 6,
        share_weights: ShareWeights | None = None,
        agent_id: bool = False,
        num_envs: Count = 16,
        tabulate: bool | None = None,
    ) -> None:
        super().__init__(game, seed, seeds, opponents, num_envs, None)
        self.lr, self.critic_lr, self.tau = self.per_seat(lr), self.per_seat(critic_lr), self.per_seat(tau)
        self.entropy_coef, self.epsilon = self.per_seat(entropy_coef), self.per_seat(epsilon)
        self.gamma, self.tunable_floats = game.discount if gamma is None else gamma, ("gamma",)
        self.inner_baseline, self.actor_critic, self._tabulate = inner_baseline, actor_critic, tabulate
        self.reward_unit = RewardUnit(reward_scale, seeds, len(self.seats))
        options = policy, network, critic_network, hidden, activation, conv_filters, standardize_observations
        more: dict[str, Any] = {"glorot": True, "padded": True, "sharing": self.share(share_weights)}
        self.networks = Networks(
            game.observation_shape, self.initial_stream, *options, tree=game.observation_tree, agent_id=agent_id, **more
        )

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options() | self.networks.unused_options()
        if not self.actor_critic:
            unused |= dict.fromkeys(("critic_lr", "tau", "critic_network"), "actor_critic is false")
        return unused

    def build(self, context: int = 0, choices: int | None = None) -> None:
        """Make the networks. They read `context` numbers beside the observation, and policies have `choices` logits."""
        self.actor = self.networks.policy("actor", choices or self.game.action_size, len(self.seats), context=context)
        self.optimizer = Optimizer(self.actor, method="sgd")
        if self.actor_critic:
            self.critic = Critic(self.networks.critic(len(self.seats), follows_memory=True, context=context))
            self.target_critic, self.critic_optimizer = frozen_copy(self.critic), CriticOptimizer(self.critic)
            if self.critic.network.state_size and self._tabulate:
                raise OptionError("tabulate", "cannot be true: the critics have memory. Leave it unset.")
        seating, frames = Seating(self.players(), self.game.num_agents), self.collector.frames_per_batch
        tabulate = decide_tabulation(self._tabulate, self.game, seating, frames)
        self.collector.tabulate = tabulate and not any(each.state_size for each in self.networks)

    def acting(self, greedy: bool, epsilon: Tensor | None, weights: Tensor | None = None) -> Policy:
        return SoftmaxPolicy(self.actor, self.seats, greedy, weights, epsilon)

    def policy(self, greedy: bool | None = None) -> Policy:
        return self.acting(bool(greedy), None)

    def exploring_policy(self) -> Policy:
        return self.acting(False, self.epsilon)

    # Pieces for the methods. Tensors are `[seed, seat, env, time]`.

    def observe(self, batch: TensorDictBase) -> Rollout:
        """The batch as a rollout, once it has been added to all statistics. Its rewards are scaled."""
        played = Rollout(batch, self)
        played.reward = self._track(played)
        return played

    def credit(self, played: Rollout, reward: Tensor, baseline: bool) -> Tensor:
        """Each log-probability's weight, differentiable in `reward`: the return, or else the critic's TD error.

        While a seat waits it is the return ahead, which gifts and the others' actions can still change.
        """
        if self.actor_critic:
            value, next_value = played.values(self.critic)
            plain = played.td_errors(reward, value, next_value)
        else:
            plain = played.returns(reward)
            value = plain.new_zeros(()).expand_as(plain)
        credit = played.less_baseline(plain) if baseline else plain
        if played.present is None:
            return credit
        return credit.where(played.present, played.fill_absence(plain, value, reward).detach())

    def policy_gradient(self, played: Rollout, weights: Tensor, credit: Tensor) -> tuple[Tensor, Metrics]:
        """∇ Σₜ (creditₜ log π(aₜ | oₜ) + the entropy bonus), at these weights. It stays differentiable in `credit`."""
        weights = weights.detach().requires_grad_()
        log_prob, entropy = played.scores(self.actor, weights, self.epsilon)
        objective = played.per_episode(log_prob * credit + self.entropy_coef[..., None] * entropy)
        objective = self.sharing.mean(objective).sum()  # A sum would make a plain step grow with the agents that share.
        (local,) = torch.autograd.grad(objective / self.processes.size, weights, create_graph=credit.requires_grad)
        gradient = self.processes.linked_sum(local)
        return gradient, {"train/entropy": played.mean(entropy), "optim/grad_norm": gradient.detach().norm(dim=-1)}

    def critic_loss(self, played: Rollout, reward: Tensor) -> Tensor:
        """The mean of (V(o) − r − γ V̄(o′))²."""
        with torch.no_grad():
            next_value = played.next_values(self.target_critic)
            target = td_target(played.per_turn(reward), next_value, played.terminated, played.discount)
        self.critic.rescale(target, played)
        return self.critic.loss(played.read(self.critic(played.now)), target, played)

    @compiled
    def reinforce(self, played: Rollout, reward: Tensor) -> tuple[Tensor, Metrics]:
        """Step the policies and any critics on `reward`. Returns the credit that the step used."""
        credit = self.credit(played, reward, self.inner_baseline)
        gradient, metrics = self.policy_gradient(played, self.actor.weights, credit)
        self.optimizer.ascend(gradient, self.lr)
        if self.actor_critic:
            metrics["loss/critic"] = self.critic_loss(played, reward)
            self.critic_optimizer.minimize(metrics["loss/critic"], self.critic_lr)
            soft_update(self.target_critic, self.critic, self.tau)
        return credit, metrics

    @compiled
    def _track(self, played: Rollout) -> Tensor:
        self.networks.track(played.now, played.visits, self.processes)
        reward = played.per_turn(played.reward).flatten(2)
        self.reward_unit.track(reward, played.valid.flatten(2).to(reward), self.processes)
        return self.reward_unit.forward(played.reward)
