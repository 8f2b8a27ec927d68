"""Watching a saved policy."""

import itertools
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from lightning_marl import imports
from lightning_marl.adapters.external import ExternalGame
from lightning_marl.envs.game import Game, Image
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.evaluation import playback
from lightning_marl.files import expanded
from lightning_marl.formatting import format_number
from lightning_marl.options import CountOrZero, Fraction, validated
from lightning_marl.runs.animation import has_display, show_window, write_gif
from lightning_marl.runs.cast import Cast
from lightning_marl.runs.run import Run
from lightning_marl.runs.run_files import protect_runs
from lightning_marl.runs.scoreboard import Scoreboard
from lightning_marl.settings import catalogue
from lightning_marl.settings.opponents import OPPONENTS

MAX_GIF_FRAMES = 5000
USUAL_EPISODES, USUAL_FPS = 10, 8


@validated
def play(
    path: str | Path,
    *,
    out: str | Path | None = None,
    seed: int | None = None,
    episodes: CountOrZero | None = None,
    fps: Annotated[float, Field(ge=0.1, le=100)] | None = None,
    greedy: bool | None = None,
    resample_probability: Fraction | None = None,
    overrides: Mapping[str, Any] | None = None,
    report: Callable[[str], object] = lambda line: None,
) -> Path | None:
    """Play in a window if there is a display and no `out`; otherwise write a GIF and return its path.

    An external environment that gives no pictures only plays and reports its returns, unless `out` is given.

    Args:
        episodes: by default 10, or as many as a GIF holds; 0 plays in a window until it is closed.
        fps: frames per second; by default 8.
        resample_probability: the probability that a sampler draws again before an episode; by default 0.2.
        overrides: changes to the game, such as {"env.horizon": 50}.
        report: is given a line of returns for each episode.
    """
    run = Run(path)
    if out is not None:
        protect_runs(expanded(out), run.path)
    algorithm = run._algorithm(seed, overrides)
    game, (seed,) = algorithm.game, algorithm.seeds
    if out is not None and Path(out).suffix.lower() != ".gif":
        raise ConfigError(f"{out} must end in .gif.")
    if resample_probability is not None and game.sampler is None:
        raise OptionError("resample_probability", "has no effect without a sampler.")
    if resample_probability is None:
        resample_probability = 0.2
    played = playback.episodes(game, run._players(algorithm, greedy, overrides), seed, resample_probability)
    if algorithm.policy_note:
        report(algorithm.policy_note)
    if algorithm.diverged.any():
        warnings.warn(f"Seed {seed} diverged, and plays with its last finite weights.", stacklevel=3)

    changes = catalogue.flatten(dict(overrides or {}))
    guests = {key: str(value) for key, value in changes.items() if key.startswith(f"{OPPONENTS}.")}
    board = Scoreboard(game, Cast.of(algorithm, catalogue.flatten(run._saved_settings) | guests), seed)

    def frames(count: int, chosen: Iterator[playback.Episode]) -> Iterator[Image]:
        for number, episode in enumerate(itertools.islice(chosen, count or None), 1):
            yield from board.frames(episode, number)
            drawn = f"  ({_listed(episode.drawn)})" if episode.drawn else ""
            report(f"episode {number}: {_listed(episode.returns)}{drawn}")

    name = "-".join(imports.label(run._saved_settings[key]) for key in ("algorithm", "game")) + f"-seed{seed}"
    usual = USUAL_EPISODES if episodes is None else episodes
    with closing(played):
        first = [next(played)] if isinstance(game, ExternalGame) else []  # only playing shows whether it can be drawn
        chosen = itertools.chain(first, played)
        if first and not first[0].pictures and out is None:
            _refuse_pictures(game, fps)
            deque(frames(usual, chosen), maxlen=0)
            return None
        if out is None and has_display():
            show_window(name, frames(usual, chosen), fps or USUAL_FPS)
            return None
        unknown = game.guesses_horizon or (game.is_external and game.episode_steps >= MAX_GIF_FRAMES)
        count = _episodes_in_gif(episodes, len(first[0].rewards) if unknown else game.episode_steps)
        names = itertools.chain([f"{name}.gif"], (f"{name}-{k}.gif" for k in itertools.count(2)))
        gif = expanded(next(each for each in names if not Path(each).exists()) if out is None else out)
        write_gif(gif, frames(count, chosen), fps or USUAL_FPS)
    return gif


def _refuse_pictures(game: Game, fps: float | None) -> None:
    own_window = isinstance(game, ExternalGame) and game.draws_itself
    why = "draws in a window of its own" if own_window else "gives no pictures here"
    if fps is not None:
        raise OptionError("fps", f"has no effect, as this environment {why}. With --out it gets a GIF of the scores.")
    if not own_window:
        warnings.warn(f"This environment {why}, so only its returns are shown.", stacklevel=4)


def _episodes_in_gif(wanted: int | None, horizon: int) -> int:
    most, limit = MAX_GIF_FRAMES // (horizon + 1), f"a GIF holds at most {MAX_GIF_FRAMES:,} frames."
    if not most:
        raise OptionError("env.horizon", f"must be below {MAX_GIF_FRAMES:,} here: {limit}")
    if wanted is not None and not 0 < wanted <= most:
        raise OptionError("episodes", f"must be from 1 to {most} here: {limit}")
    return wanted or min(USUAL_EPISODES, most)


def _listed(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {format_number(value)}" for name, value in values.items())
