"""Finding the sampler among the settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_marl.api.catalogue import Flat
from lightning_marl.api.values import NULLS, read_yaml
from lightning_marl.envs.game import Game
from lightning_marl.envs.sampler import Sampler
from lightning_marl.errors import ConfigError
from lightning_marl.runtime.files import expanded


def gather_sampler(settings: Flat, folder: Path = Path()) -> Flat:
    """Make `sampler`, if it is there, one mapping or None. It may be inline, or a file's path from `folder`."""
    inline = {key.removeprefix("sampler."): value for key, value in settings.items() if key.startswith("sampler.")}
    rest = {key: value for key, value in settings.items() if key.partition(".")[0] != "sampler"}
    if inline and "sampler" in settings:
        raise ConfigError("give the sampler either as a file or inline, not both.")
    if "sampler" not in settings:
        return rest | ({"sampler": inline} if inline else {})
    value = settings["sampler"]
    if value is None or value in NULLS:
        return rest | {"sampler": None}
    if not isinstance(value, str | Path | Mapping):
        raise ConfigError(f"sampler takes a file's path; got {value!r}.")
    return rest | {"sampler": value if isinstance(value, Mapping) else read_yaml(folder / expanded(value))}


def attach_sampler(game: Game, description: Mapping[str, Any] | None) -> None:
    game.sampler = None if description is None else Sampler(description, game.tunable)
