"""DDPG with a supervised model of the others' actions."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.maddpg import MADDPG
from lightning_marl.algorithms.parts.optimisation import adam
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.envs.game import Box, Game
from lightning_marl.functional.seats import side_by_side
from lightning_marl.options import validated


class DDPGOM(MADDPG):
    """MADDPG that knows only its own observations and the actions played: it predicts the others' next ones.

    The model enters only the bootstrap, so in a one-shot game this is MADDPG, unless `theory_of_mind` is on.

    Args:
        theory_of_mind: the actor sees the prediction too.
    """

    action_kinds = (Box,)
    masks_absent_agents = False  # Its model would predict actions for agents that have left.
    predicts_others = True

    @validated
    def __init__(self, game: Game, *, theory_of_mind: bool = False, **kwargs: Any) -> None:
        self.theory_of_mind = theory_of_mind
        if theory_of_mind:  # The base class needs this to build the actor.
            self.actor_extra = game.num_agents * game.action_size
        super().__init__(game, critic="actions", other_actions="buffer", **kwargs)
        self.require_others()
        # A prediction has a place for every agent, as the critic's input has; the agent's own stays 0.
        self.opponent_model = self.network("opponent_model", self.features, game.num_agents * game.action_size)
        self.model_optimizer = adam(self.opponent_model.parameters())
        predicted = (game.existing_actions & ~self.own_seat.to(game.device)).flatten(2)
        self._predicted: Tensor = nn.Buffer(predicted, persistent=False)

    @torch.no_grad()
    def predict(self, observation: Tensor) -> Tensor:
        """The others' predicted actions, `[seed, seat, sample, agent × action]`."""
        return self.opponent_model.forward(observation).tanh() * self._predicted

    def actor_inputs(self, observation: Tensor) -> Tensor:
        return torch.cat([observation, self.predict(observation)], -1) if self.theory_of_mind else observation

    def bootstrap_inputs(self, steps: Transitions, next_action: Tensor) -> Tensor:
        following = self.own(self.normalised(steps.next_observation))
        expected = self.predict(following).unflatten(-1, (self.game.num_agents, -1))
        joint = torch.where(self.own_seat, self.own(next_action)[:, :, :, None], expected)
        return torch.cat([self.own(self.normalised(steps.next_observation, by_target=True)), joint.flatten(3)], -1)

    def fit_models(self) -> Metrics:
        recent = self.recent()
        predicted = self.trained(self.opponent_model, self.own(self.normalised(recent.observation))).tanh()
        errors = (predicted - side_by_side(recent.action)) * self._predicted
        loss = (errors.square().sum(-1) / self._predicted.sum(-1)).mean(-1)
        self.descend(self.model_optimizer, loss, self.lr)
        return {"loss/opponent_model": loss}
