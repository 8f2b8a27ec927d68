"""Combining the names, config files and overrides of one request."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_marl import checks
from lightning_marl.api import catalogue
from lightning_marl.api.catalogue import Flat, flatten
from lightning_marl.api.environments import allow_code
from lightning_marl.api.lineup import Lineup, LineupSetup
from lightning_marl.api.samplers import gather_sampler
from lightning_marl.api.saved import Snapshot
from lightning_marl.api.settings import Setup
from lightning_marl.api.values import read_config
from lightning_marl.errors import ConfigError
from lightning_marl.runtime.files import expanded
from lightning_marl.runtime.run_folder import RUN_FORMAT

Paths = str | Path | Sequence[str | Path] | None


def setup_from(
    algorithm: str | None,
    game: str | None,
    config: Paths,
    overrides: Mapping[str, Any],
    saved: Flat | None = None,
    held: dict[str, Snapshot] | None = None,
) -> Setup:
    """Later config files win over earlier ones, and `overrides` over all."""
    given: Flat = {}
    saved = dict(saved or {})
    for path in map(expanded, [config] if isinstance(config, str | Path) else config or ()):
        settings = gather_sampler(read_config(path), path.parent)
        if "format" in settings:  # a run wrote it
            given, saved = {key: value for key, value in given.items() if key not in settings}, saved | settings
        else:
            given |= settings
    own = gather_sampler(flatten(dict(overrides)))
    given |= own
    found = {key: given.pop(key, saved.pop(key, None)) for key in ("format", "algorithm", "game")}
    if found["format"] not in (None, RUN_FORMAT):
        raise ConfigError(f"the config has format {found['format']!r}; this version reads {RUN_FORMAT}.")
    algorithm, game = _name("algorithm", algorithm, found["algorithm"]), _name("game", game, found["game"])
    given |= allow_code(catalogue.import_class(catalogue.game(game).class_path), own, "env.")
    for key in found:
        given.pop(key, None)
    has_members = issubclass(catalogue.import_class(catalogue.algorithm(algorithm).class_path), Lineup)
    return (LineupSetup if has_members else Setup)(algorithm, game, given, saved, held or {})


def _name(what: str, named: str | None, in_config: object) -> str:
    if named is not None:
        checks.instance(what, named, str, "Give its name, or train it with a Trainer of your own.")
    if named and in_config and named != in_config:
        raise ConfigError(
            f"the config is for the {what} {in_config!r}, not {named!r}. Remove its '{what}' line to reuse it."
        )
    if not (named or in_config):
        raise ConfigError(f"no {what} is named. Try: lightning-marl fit mavpg coin")
    return str(named or in_config)
