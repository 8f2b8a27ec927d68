"""Playing episodes one after another, to be watched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lightning_marl.data.collector import Collector
from lightning_marl.data.policy import Policy
from lightning_marl.envs.game import TUNED_PREFIX, Game, State
from lightning_marl.functional.streams import Stream


@dataclass(frozen=True)
class Episode:
    """Every state from the first to the last, each agent's return, and what a sampler drew."""

    states: list[State]
    returns: dict[str, float]
    drawn: dict[str, float]


def episodes(game: Game, policies: Sequence[Policy], seed: int, resample_probability: float) -> Iterator[Episode]:
    """Without end. A sampler draws before the first episode, and with that probability before each later one."""
    collector = Collector(game, lambda: policies, [seed], num_envs=1, key=("play",))
    collector.keep_states, collector.sampler_period = True, 0
    chance = Stream([seed], "resample")
    while True:
        batch = collector.collect()[0, 0]
        steps = batch[batch["collector", "mask"]]
        states = [dict(state.items()) for state in (steps["state"][0], *steps["next", "state"].unbind(0))]
        returns = steps["next", "agents", "episode_reward"][-1, :, 0].tolist()
        drawn = {name: states[0][TUNED_PREFIX + name].item() for name in (game.sampler.draws if game.sampler else ())}
        yield Episode(states, dict(zip(game.agents, returns, strict=True)), drawn)
        collector.sampler_period += bool(chance.uniform(1) < resample_probability)
