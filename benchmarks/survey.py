"""Trains every game of OpenSpiel, PettingZoo and mpe2 for two tiny iterations. Give patterns to choose some."""

import math
import os
import sys
import tempfile
import time
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

import pettingzoo
import pyspiel

import lightning_marl as lm
from lightning_marl import imports

FAMILIES = "classic", "butterfly", "sisl", "mpe"
MOST_NUMBERS = 2**23  # Episodes are cut where their observations would hold more than this.
SETTINGS = {
    "model.num_envs": 2,
    "model.hidden": [8],
    "trainer.max_steps": 2,
    "trainer.enable_progress_bar": False,
    "evaluation.episodes": 1,
    "recording.plots": False,
}


def names() -> list[str]:
    """OpenSpiel's games that load by default, give a tensor and are not mean-field, and PettingZoo's families."""
    for module in ("open_spiel.python.games", "mpe2"):  # They register their games as they are imported.
        __import__(module)
    games = [
        f"openspiel/{kind.short_name}"
        for kind in pyspiel.registered_games()
        if kind.default_loadable
        and (kind.provides_observation_tensor or kind.provides_information_state_tensor)
        and kind.dynamics != pyspiel.GameType.Dynamics.MEAN_FIELD
    ]
    return games + sorted(name for name in pettingzoo.aec_registry if name.partition("/")[0] in FAMILIES)


def train(name: str, out: Path) -> None:
    family, _, short_name = name.partition("/")
    adapter, task = (family, short_name) if family == "openspiel" else ("pettingzoo", name)
    game, settings = lm.make_game(adapter, task=task), SETTINGS | {"env.task": task}
    steps = max(2, MOST_NUMBERS // (game.num_agents * math.prod(game.observation_shape)))
    if steps < game.episode_steps:
        settings["env.horizon"] = steps
    (seed,) = lm.fit("ippo", adapter, out=out, overrides=settings).summary["seeds"]
    if seed["status"] != "finished":
        raise lm.RunError(f"the run's status is {seed['status']}.")


def attempt(name: str) -> tuple[str, str]:
    """The outcome and its reason."""
    try:
        with tempfile.TemporaryDirectory() as folder, imports.consent_scope():
            train(name, Path(folder, "run"))
    except Exception as error:  # noqa: BLE001
        too_large = isinstance(error, lm.ConfigError) and ("too large" in str(error) or "GiB" in str(error))
        return "refused" if too_large else "failed", f"{type(error).__name__}: {error}"
    return "trained", ""


def main(patterns: list[str]) -> int:
    os.environ.update(WANDB_MODE="offline", SDL_VIDEODRIVER="dummy")
    chosen = [name for name in names() if any(fnmatch(name, f"{each}*") for each in patterns or [""])]
    if not chosen:
        print("error: no name begins so. Names look like openspiel/chess and classic/chess-v6.", file=sys.stderr)
        return 2
    counts: dict[str, Counter[str]] = {}
    for name in chosen:
        start, (outcome, reason) = time.monotonic(), attempt(name)
        print(f"{outcome} {name} ({time.monotonic() - start:.1f} s) {reason}", flush=True)
        counts.setdefault(name.partition("/")[0], Counter())[outcome] += 1
    for family, outcomes in counts.items():
        print(f"{family}: {', '.join(f'{count} {outcome}' for outcome, count in outcomes.items())}")
    return int(any(outcomes["failed"] for outcomes in counts.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
