"""Combining the names, config files and overrides of one request."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_marl.api.catalogue import Flat, flatten
from lightning_marl.api.samplers import gather_sampler
from lightning_marl.api.settings import Setup
from lightning_marl.api.values import read_config
from lightning_marl.errors import ConfigError
from lightning_marl.runtime.run_folder import RUN_FORMAT

Paths = str | Path | Sequence[str | Path]


def setup_from(algorithm: str | None, game: str | None, config: Paths, overrides: Mapping[str, Any]) -> Setup:
    """Later config files win over earlier ones, and `overrides` over all."""
    given: Flat = {}
    for path in [config] if isinstance(config, str | Path) else config:
        given |= gather_sampler(read_config(Path(path).expanduser()), Path(path).expanduser().parent)
    given |= gather_sampler(flatten(dict(overrides)))
    if (found := given.pop("format", RUN_FORMAT)) != RUN_FORMAT:
        raise ConfigError(f"the config has format {found!r}; this version reads {RUN_FORMAT}.")
    return Setup(_name("algorithm", algorithm, given), _name("game", game, given), given)


def _name(what: str, named: str | None, given: Flat) -> str:
    in_config = given.pop(what, None)
    if named and in_config and named != in_config:
        raise ConfigError(
            f"the config is for the {what} {in_config!r}, not {named!r}. Remove its '{what}' line to reuse it."
        )
    if not (named or in_config):
        raise ConfigError(f"no {what} is named. Try: lightning-marl fit mavpg coin")
    return str(named or in_config)
