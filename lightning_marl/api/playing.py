"""Watching a saved policy."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning_marl import checks
from lightning_marl.analysis import playback
from lightning_marl.api.run import Run
from lightning_marl.envs.game import Image
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.runtime.animation import has_display, show_window, write_gif
from lightning_marl.runtime.files import expanded

MAX_GIF_FRAMES = 5000
USUAL_EPISODES = 10


def play(
    path: str | Path,
    *,
    out: str | Path | None = None,
    seed: int | None = None,
    episodes: int | None = None,
    fps: float = 8,
    greedy: bool | None = None,
    resample_probability: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    report: Callable[[str], object] = lambda line: None,
) -> Path | None:
    """Play in a window if there is a display and no `out`; otherwise write a GIF and return its path.

    Args:
        episodes: by default 10, or as many as a GIF holds; 0 plays in a window until it is closed.
        resample_probability: that a sampler draws again before an episode; by default 0.2.
        overrides: changes to the game, such as {"env.horizon": 50}.
        report: is given a line of returns for each episode.
    """
    if episodes is not None:
        checks.count("episodes", episodes, low=0)
    checks.number("fps", fps, 0.1, 100)
    run = Run(path)
    algorithm = run._algorithm(seed, overrides)
    game, (seed,) = algorithm.game, algorithm.seeds
    if resample_probability is not None and game.sampler is None:
        raise OptionError("resample_probability", "has no effect without a sampler.")
    chance = checks.number("resample_probability", 0.2 if resample_probability is None else resample_probability, 0, 1)
    played = playback.episodes(game, run._players(algorithm, greedy, overrides), seed, chance)
    if algorithm.diverged.any():
        warnings.warn(f"Seed {seed} diverged, and plays with its last finite weights.", stacklevel=2)

    def frames(count: int) -> Iterator[Image]:
        for number, episode in enumerate(itertools.islice(played, count or None), 1):
            yield from map(game.render, episode.states)
            drawn = f"  ({_listed(episode.drawn)})" if episode.drawn else ""
            report(f"episode {number}: {_listed(episode.returns)}{drawn}")

    name = "{algorithm}-{game}".format(**run._saved_settings) + f"-seed{seed}"
    if out is None and has_display():
        show_window(name, frames(USUAL_EPISODES if episodes is None else episodes), fps)
        return None
    episodes = _episodes_in_gif(episodes, game.horizon)
    candidates = (Path(f"{name}{f'-{k}' * (k > 1)}.gif") for k in itertools.count(1))
    gif = next(each for each in candidates if not each.exists()) if out is None else expanded(out)
    if gif.suffix.lower() != ".gif":
        raise ConfigError(f"{gif} must end in .gif.")
    write_gif(gif, frames(episodes), fps)
    return gif


def _episodes_in_gif(wanted: int | None, horizon: int) -> int:
    most, limit = MAX_GIF_FRAMES // (horizon + 1), f"a GIF holds at most {MAX_GIF_FRAMES:,} frames."
    if not most:
        raise OptionError("env.horizon", f"must be below {MAX_GIF_FRAMES:,} here: {limit}")
    if wanted is not None and not 0 < wanted <= most:
        raise OptionError("episodes", f"must be from 1 to {most} here: {limit}")
    return wanted or min(USUAL_EPISODES, most)


def _listed(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.3f}" for name, value in values.items())
