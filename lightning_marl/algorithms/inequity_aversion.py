"""Inequity aversion (Hughes et al. 2018)."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.parts.episodes import WholeEpisodes
from lightning_marl.algorithms.parts.gift_policies import TRACES, TracingPolicy
from lightning_marl.algorithms.reinforce import EpisodeLearner
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError
from lightning_marl.functional.seats import take_seats
from lightning_marl.options import Fraction, NonNegative, validated
from lightning_marl.policies.policy import Policy


def inequity(traces: Tensor, envy_coef: float, guilt_coef: float) -> Tensor:
    """What each agent of `[..., agent]` suffers from being behind the others, and from being ahead."""
    lead = traces[..., :, None] - traces[..., None, :]
    return (envy_coef * (-lead).relu() + guilt_coef * lead.relu()).sum(-1) / (traces.shape[-1] - 1)


class InequityAversion(EpisodeLearner):
    """Agents dislike gaps between the traces of their rewards, e ← γλ e + r, which their networks also see.

    Args:
        envy_coef: the weight of being behind.
        guilt_coef: the weight of being ahead.
        trace_lambda: the traces' λ.
    """

    masks_absent_agents = True

    @validated
    def __init__(
        self,
        game: Game,
        *,
        envy_coef: NonNegative = 0.0,
        guilt_coef: NonNegative = 0.05,
        trace_lambda: Fraction = 0.95,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        if game.num_agents < 2:
            raise ConfigError("inequity aversion needs two or more agents. Use actor_critic.")
        self.envy_coef, self.guilt_coef, self.trace_lambda = envy_coef, guilt_coef, trace_lambda
        self.build(context=game.num_agents)

    def remarks(self, metrics: Mapping[str, NDArray[Any]]) -> list[str]:
        if self.game.global_reward:
            return ["Under global_reward all rewards are equal, so no agent suffers from inequity."]
        return []

    def acting(self, greedy: bool, epsilon: float) -> Policy:
        decay = self.gamma * self.trace_lambda
        return TracingPolicy(self.actor, self.seats, greedy, epsilon, self.game.num_agents, decay)

    def update(self, batch: TensorDictBase) -> Metrics:
        played = WholeEpisodes(batch, self)
        suffered = inequity(played.memory[TRACES][..., 0, :], self.envy_coef, self.guilt_coef)
        suffered = played.where_present(take_seats(suffered, self.seats, axis=3).movedim(3, 1))
        return self.reinforce(played, played.reward - suffered)[1] | {"train/inequity": played.reported(suffered)}
