"""Soft Q-learning on a team's joint action, with five ways to wire its sampler."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.nn.functional import pad

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.likeness import rewards_cancel
from lightning_marl.algorithms.parts.optimisation import adam
from lightning_marl.algorithms.parts.soft import ONE_SHOT
from lightning_marl.algorithms.parts.stein import SteinLearner, per_row, repeated
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.functional.seats import side_by_side
from lightning_marl.functional.streams import normal
from lightning_marl.options import LayerSize, validated
from lightning_marl.policies.policy import Policy

Wiring = Literal["jsql", "gpf", "agpf", "ccf", "accf"]
UNEQUAL_REWARDS = "The agents' rewards differ, and a team method learns from their mean."


class SteinTeam(SteinLearner):
    """One critic of the team's mean reward, and one kernel on the joint action. The team acts on one joint sample.

    Args:
        wiring: `jsql` is one central sampler. In the others each agent has a network, which reads its
            predecessors' observations and proposals (`gpf`), their observations and noise (`agpf`), or everyone's
            last proposal, starting from an opening (`ccf`) or from noise (`accf`).
        rounds: the rounds of proposals in `ccf` and `accf`. With 0, `ccf` samples each agent independently.
        noise_dim: the size of the noise that all agents of `gpf` share.
    """

    @validated
    def __init__(
        self,
        game: Game,
        *,
        wiring: Wiring = "jsql",
        rounds: Annotated[int, Field(ge=0, le=32)] = 1,
        noise_dim: LayerSize = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        if wiring == "accf" and not rounds:
            raise OptionError("rounds", "must be at least 1 for 'accf', whose opening is only noise.")
        self.wiring, self.rounds = wiring, rounds

        members, own = len(self.seats), self.own_size
        state, joint = members * self.features, members * own
        self._action_noise_size = noise_dim if wiring == "gpf" else own
        self._exists: Tensor = nn.Buffer(side_by_side(self.own_exists[None])[0], persistent=False)
        self._up_to_own: Tensor = nn.Buffer(torch.ones(members, members).tril(), persistent=False)
        self.opening = self.network("opening", self.features + own, own) if wiring == "ccf" and rounds else None
        inputs = {"jsql": state + joint, "gpf": state + joint + noise_dim, "agpf": state + joint}
        inputs |= {"ccf": self.features + (joint if rounds else own), "accf": self.features + joint}
        if wiring == "jsql":
            self.actor = self.network("actor", inputs[wiring], joint, count=1)
        else:
            self.actor = self.network("actor", inputs[wiring], own)
        self.actor_optimizer = adam([self.actor.weights, *(self.opening.parameters() if self.opening else ())])
        self.add_critic(game.num_agents * self.features + joint, count=1)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.wiring not in ("ccf", "accf"):
            unused["rounds"] = "wiring is neither 'ccf' nor 'accf'"
        if self.wiring != "gpf":
            unused["noise_dim"] = "wiring is not 'gpf'"
        if not self.bootstraps:
            unused["value_particles"] = ONE_SHOT
        return unused

    def noise_parts(self) -> dict[str, int]:
        return {
            "bootstrap": self.for_bootstrap(self.value_particles * self.own_size),
            "sampler": self.thinned_size(self.particles * self._action_noise_size),
        }

    def check_game(self, batch: TensorDictBase | None = None) -> None:
        if rewards_cancel(self.game, self.seats, batch):
            raise ConfigError(
                "a team method learns from the agents' mean reward, which never changes in a zero-sum game. "
                "Use masql or masac, in which each agent learns from its own."
            )

    def policy(self, greedy: bool | None = None) -> Policy:
        policy = self.sampling(lambda *inputs: self.sample(*inputs).tanh(), self._action_noise_size, greedy)
        policy.needs_all_agents = True
        return policy

    def sample(self, observation: Tensor, noise: Tensor) -> Tensor:
        """Each seat's action before its tanh. Gradients flow through every proposal."""
        gaussian = normal(noise)
        if self.wiring == "jsql":
            joint = self.run(self.actor, side_by_side(observation), side_by_side(gaussian))
            return self._by_seat(joint) * self.own_exists
        if self.wiring == "agpf":
            return self.run(self.actor, self._nested(observation), self._nested(gaussian)) * self.own_exists
        if self.wiring == "gpf":
            return self._in_turn(self._nested(observation), gaussian[:, :1])
        u = gaussian if self.wiring == "accf" else self.run(self.opening or self.actor, observation, gaussian)
        for _ in range(self.rounds):
            heard = side_by_side(u * self.own_exists).expand(-1, len(self.seats), -1, -1)
            u = self.run(self.actor, observation, heard)
        return u * self.own_exists

    def learn(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        parts, observation = self.split(noise), self.normalised(steps.observation)
        state, terminated = side_by_side(observation), self.own_terminated(steps).all(1, keepdim=True)
        team = replace(steps, reward=steps.reward.mean(1, keepdim=True), terminated=terminated, present=None)
        inputs = state, side_by_side(self.own(steps.action))
        metrics = self.fit_critic(team, inputs, lambda: self.next_value(steps, parts["bootstrap"]))

        sampler_noise = self.thinned_noise(parts["sampler"], self.particles, self._action_noise_size)
        u = self.sample(repeated(self.thinned(self.own(observation)), self.particles), sampler_noise)
        metrics["loss/sampler"] = self.sampler_loss(side_by_side(u), self._exists, self.thinned(state))
        self.descend(self.actor_optimizer, metrics["loss/sampler"], self.lr)
        self.update_targets()
        return {name: loss[:, 0] for name, loss in metrics.items()}

    def next_value(self, steps: Transitions, noise: Tensor) -> Tensor:
        points = side_by_side(per_row(noise, self.value_particles, self.own_size))
        state = side_by_side(self.normalised(steps.next_observation, by_target=True))
        return self.soft_next_value(points, self._exists, state)

    def remarks(self, metrics: Mapping[str, NDArray[Any]]) -> list[str]:
        names = [f"train/reward_per_step/{self.game.agents[seat]}" for seat in self.seats]
        rewards = [metrics[name] for name in names if name in metrics]
        if rewards and not np.allclose(rewards, rewards[0], atol=1e-6, equal_nan=True):
            return [UNEQUAL_REWARDS]
        return []

    def _by_seat(self, joint: Tensor) -> Tensor:
        return torch.unflatten(joint[:, 0], -1, (len(self.seats), -1)).transpose(1, 2)

    def _nested(self, x: Tensor) -> Tensor:
        """For each seat, its predecessors' values and its own side by side, then zeros."""
        return (x.transpose(1, 2)[:, None] * self._up_to_own[:, None, :, None]).flatten(3)

    def _in_turn(self, observations: Tensor, gaussian: Tensor) -> Tensor:
        """Each proposal waits for the ones before it, so the seats run one after another."""
        proposals = gaussian[..., :0]
        for observation, weights, exists in zip(
            observations.split(1, 1), self.actor.weights.split(1, 1), self.own_exists, strict=True
        ):
            heard = pad(proposals, (0, self._exists.shape[-1] - proposals.shape[-1]))
            proposal = self.run(self.actor, observation, heard, gaussian, weights=weights) * exists
            proposals = torch.cat([proposals, proposal], -1)
        return self._by_seat(proposals)
