"""Independent Q-learning, optionally on each other's experience too (SEQL, Christianos et al. 2020)."""

from typing import Any, Literal

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.algorithms.parts.likeness import unlike_agents
from lightning_marl.algorithms.parts.optimisation import adam, target_of
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.functional.targets import best_value, shared_experience_loss, td_target
from lightning_marl.options import Fraction, LearningRate, NonNegative, validated
from lightning_marl.policies.exploration import EpsilonGreedy
from lightning_marl.policies.policy import Policy

Targets = Literal["simple", "double", "our-double", "our-clipped"]


class IQL(OffPolicy):
    """A Q-network per agent, on its own observation.

    Args:
        lr: the learning rate.
        targets: the next state's value. `simple`: the target network's best. `double`: the target network's,
            at the online network's best action. `our-double`: the next agent's online value there instead.
            `our-clipped`: the least of all agents' best online values.
        shared_experience: also learn from the other agents' transitions.
        shared_coef: the weight of their loss.
        epsilon: the probability of a uniform legal action when collecting.
        eval_epsilon: the same when evaluating.
    """

    schedulable = ("lr", "epsilon", "curiosity_coef")
    acting_network = "q"
    masks_absent_agents = True

    @validated
    def __init__(
        self,
        game: Game,
        *,
        lr: LearningRate = 0.001,
        targets: Targets = "simple",
        shared_experience: bool = False,
        shared_coef: NonNegative = 1.0,
        epsilon: Fraction = 0.1,
        eval_epsilon: Fraction = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.lr, self.targets = lr, targets
        self.shared_experience, self.shared_coef = shared_experience, shared_coef
        self.epsilon, self.eval_epsilon = epsilon, eval_epsilon

        borrows_values = targets.startswith("our-")
        roles = {(game.observation_shapes[seat], game.action_spaces[seat]) for seat in self.seats}
        if (shared_experience or borrows_values) and (len(self.seats) < 2 or len(roles) > 1):
            option, instead = ("targets", "'double'") if borrows_values else ("shared_experience", "iql")
            raise OptionError(option, f"needs two or more learners with equal observations and actions. Use {instead}.")

        self.q = self.network("q", self.features, game.action_size)
        self.optimizer = adam(self.q.parameters())
        self.target_q = None if borrows_values else target_of(self.q)
        if borrows_values:
            self.target_normaliser = None

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not self.shared_experience:
            unused["shared_coef"] = "shared_experience is off"
        if self.target_q is None:
            unused["tau"] = f"targets '{self.targets}' needs no target network"
        return unused

    def policy(self, greedy: bool | None = None) -> Policy:
        if greedy is False:
            raise OptionError("greedy", "cannot be false: Q-values give nothing to sample. Set model.eval_epsilon.")
        return EpsilonGreedy(self.head(self.q.forward), self.seats, 0 if greedy else self.eval_epsilon)

    def exploring_policy(self) -> Policy:
        return EpsilonGreedy(self.head(self.q.forward), self.seats, self.epsilon)

    def learn(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        values = self.trained(self.q, self._read(self.own(self.normalised(steps.observation))))
        td_errors = (values * self._read(self.own(steps.action))).sum(-1) - self.target(steps)
        if steps.present is not None:
            td_errors = td_errors * self._read(self.own(steps.present))
        if self.shared_experience:
            seats = torch.arange(len(self.seats), device=td_errors.device)
            own = seats.repeat(td_errors.shape[-1] // len(seats)) == seats[:, None]
            loss = shared_experience_loss(td_errors, own, self.shared_coef)
        else:
            loss = td_errors.square().mean(-1)
        self.descend(self.optimizer, loss, self.lr)
        self.update_targets()
        return {"loss/q": loss}

    @torch.no_grad()
    def target(self, steps: Transitions) -> Tensor:
        observation = self._read(self.own(self.normalised(steps.next_observation)))
        legal = None if steps.next_legal is None else self._read(self.own(steps.next_legal))
        if self.target_q is not None:
            values = self.target_q(self._read(self.own(self.normalised(steps.next_observation, by_target=True))))
            value = best_value(values, legal, self.q(observation) if self.targets == "double" else None)
        elif self.targets == "our-double":
            value = best_value(self.q(observation, self.q.weights.roll(-1, 1)), legal, self.q(observation))
        else:
            # Every network on every agent's observations: [seed, network, agent, sample, action].
            pooled = observation.flatten(1, 2)[:, None].expand(-1, len(self.seats), -1, -1)
            values = self.q(pooled).unflatten(2, observation.shape[1:3])
            value = best_value(values, None if legal is None else legal[:, None]).amin(1)
        terminated = self._read(self.own_terminated(steps).expand_as(steps.reward))
        return td_target(self._read(steps.reward), value, terminated, self.gamma)

    def check_game(self, batch: TensorDictBase | None = None) -> None:
        borrows_values = self.target_q is None
        if (self.shared_experience or borrows_values) and (pair := unlike_agents(self.game, self.seats, batch)):
            option, instead = ("shared_experience", "iql") if self.shared_experience else ("targets", "'double'")
            raise OptionError(
                option,
                f"would teach {pair[0]} the rewards of {pair[1]}, who is paid differently for the same action on the "
                f"same observation. Use {instead}.",
            )

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        if self.shared_experience and self.batch_size < (least := processes * len(self.seats)):
            problem = f"must be at least {least}, for a row of each agent in each process; got {self.batch_size}."
            raise OptionError("batch_size", problem)

    def _read(self, x: Tensor) -> Tensor:
        """The samples that each network learns from. With shared experience, sample k is agent k mod N's for all."""
        if not self.shared_experience:
            return x
        agents = x.shape[1]
        groups = x[:, :, : x.shape[2] // agents * agents].unflatten(2, (-1, agents))
        pooled: Tensor = groups.diagonal(dim1=1, dim2=3).movedim(-1, 2).flatten(1, 2)
        return pooled[:, None].expand(-1, agents, *pooled.shape[1:])
