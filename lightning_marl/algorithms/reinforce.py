"""Independent REINFORCE and actor-critic learners, the baselines of the incentive methods."""

from typing import Any

from tensordict import TensorDictBase

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.episodic import EpisodeLearner
from lightning_marl.envs.game import Game


class Reinforce(EpisodeLearner):
    """Independent learners on the game's own rewards: REINFORCE, or one-step actor-critic."""

    def __init__(self, game: Game, **kwargs: Any) -> None:
        super().__init__(game, **kwargs)
        self.build()

    def update(self, batch: TensorDictBase) -> Metrics:
        played = self.observe(batch)
        return self.reinforce(played, played.reward)[1]
