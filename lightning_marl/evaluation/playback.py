"""Playing episodes one after another, to be watched."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

from lightning_marl.data.collector import Collector
from lightning_marl.envs.game import TUNED_PREFIX, Game, Image, State
from lightning_marl.evaluation.metrics import evaluating_collector, first_rows
from lightning_marl.functional.streams import Stream
from lightning_marl.policies.policy import Policy


@dataclass(frozen=True)
class Episode:
    """Every state from the first to the last, each agent's return, and what a sampler drew.

    An external environment has no states; it gives `pictures` instead, if it can draw itself.
    """

    states: list[State]
    returns: dict[str, float]
    drawn: dict[str, float]
    pictures: list[Image]


def episodes(
    game: Game, policies: Sequence[Policy], seed: int, resample_probability: float
) -> Generator[Episode, None, None]:
    """Yields episodes forever. A sampler draws before the first, and with that probability before each later one."""
    collector = evaluating_collector(game, policies, [seed], 1, ("play",))
    collector.keep_states, collector.sampler_period = True, 0
    noise = Stream([seed], "resample")
    if collector.external:
        collector.num_envs = collector.external.game.num_envs_for(1)
    try:
        while True:
            yield _episode(collector)
            collector.sampler_period += bool(noise.uniform(1) < resample_probability)
    finally:
        collector.shutdown()


def opening_frames(game: Game, policies: Sequence[Policy], seeds: Sequence[int], row: int, count: int) -> list[Image]:
    """Pictures of the first `count` states that `seeds[row]` plays, over as many episodes as that takes."""
    collector = Collector(game, lambda: policies, seeds, num_envs=1, rollout_steps=count, key=("play",))
    collector.keep_states, collector.first_rows = True, first_rows(game, policies)
    states = []
    for step in collector.collect()[row, 0].unbind(0):
        states.append(step["state"])
        if step["next", "done"]:
            states.append(step["next", "state"])
    return [game.render(dict(state.items())) for state in states[:count]]


def _episode(collector: Collector) -> Episode:
    game, external = collector.game, collector.external
    pictures: list[Image] = []
    if external:
        external.pictures = pictures
    collector.reset()
    batch = collector.collect()[0, 0]
    steps = batch[batch["collector", "mask"]]
    recorded = () if external else (steps["state"][0], *steps["next", "state"].unbind(0))
    returns = steps["next", "agents", "episode_reward"][-1, :, 0].tolist()
    if game.horizon is None:
        returns = steps["next", "agents", "reward"][game.burn_in :, :, 0].mean(0).tolist()
    names = game.sampler.draws if game.sampler else ()
    drawn = {name: steps["next", "events", TUNED_PREFIX + name][0].item() for name in names}
    states = [dict(state.items()) for state in recorded]
    return Episode(states, dict(zip(game.agents, returns, strict=True)), drawn, pictures)
