"""Watching a saved policy."""

import itertools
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


def play(
    path: str | Path,
    *,
    out: str | Path | None = None,
    seed: int | None = None,
    episodes: int = 10,
    fps: float = 8,
    greedy: bool | None = None,
    resample_probability: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    report: Callable[[str], object] = lambda line: None,
) -> Path | None:
    """Play in a window if there is a display and no `out`; otherwise write a GIF and return its path.

    Args:
        episodes: 0 plays in a window until it is closed.
        resample_probability: that a sampler draws again before an episode; by default 0.2.
        overrides: changes to the game, such as {"env.horizon": 50}.
        report: is given a line of returns for each episode.
    """
    checks.count("episodes", episodes, low=0)
    checks.number("fps", fps, 0.1, 100)
    run = Run(path)
    algorithm = run._algorithm(seed, overrides)
    game, (seed,) = algorithm.game, algorithm.seeds
    if resample_probability is not None and game.sampler is None:
        raise OptionError("resample_probability", "has no effect without a sampler.")
    chance = checks.number("resample_probability", 0.2 if resample_probability is None else resample_probability, 0, 1)
    played = playback.episodes(game, [algorithm.policy(run._greedy(greedy))], seed, chance)

    def frames() -> Iterator[Image]:
        for number, episode in enumerate(itertools.islice(played, episodes or None), 1):
            yield from map(game.render, episode.states)
            report(
                f"episode {number}: " + "  ".join(f"{agent} {value:.3f}" for agent, value in episode.returns.items())
            )

    name = "{algorithm}-{game}".format(**run._saved_settings) + f"-seed{seed}"
    if out is None and has_display():
        show_window(name, frames(), fps)
        return None
    most = MAX_GIF_FRAMES // (game.horizon + 1)
    if not 0 < episodes <= most:
        raise OptionError("episodes", f"must be from 1 to {most} here: a GIF holds at most {MAX_GIF_FRAMES:,} frames.")
    candidates = (Path(f"{name}{f'-{k}' * (k > 1)}.gif") for k in itertools.count(1))
    gif = next(each for each in candidates if not each.exists()) if out is None else expanded(out)
    if gif.suffix.lower() != ".gif":
        raise ConfigError(f"{gif} must end in .gif.")
    write_gif(gif, frames(), fps)
    return gif
