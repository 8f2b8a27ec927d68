"""Combining the names, config files and overrides of one request."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lightning_marl import checks, imports
from lightning_marl.errors import ConfigError
from lightning_marl.files import expanded
from lightning_marl.settings import catalogue
from lightning_marl.settings.begun import Begun, request_digests
from lightning_marl.settings.catalogue import Flat, flatten
from lightning_marl.settings.cli import CALLBACKS, Setup, Start
from lightning_marl.settings.games import allow_code, code_keys, game_class
from lightning_marl.settings.lineup import Lineup, LineupSetup
from lightning_marl.settings.opponents import Snapshot
from lightning_marl.settings.origin import BUDGETS, is_origin
from lightning_marl.settings.samplers import gather_sampler
from lightning_marl.settings.values import Typed, read_config, read_value
from lightning_marl.upgrade import FORMAT

Paths = str | Path | Sequence[str | Path] | None


def setup_from(
    algorithm: str | type | None,
    game: str | type | None,
    config: Paths,
    overrides: Mapping[str, Any],
    saved: Flat | None = None,
    held: dict[str, Snapshot] | None = None,
    begun: Begun | None = None,
) -> Setup:
    """Later config files win over earlier ones, and `overrides` over all. `saved` are those of a run that goes on.

    Naming code in the first two arguments or in `overrides` is consent to import it. A file and `saved` give none.

    Args:
        begun: the run that this request has started before. Its values take the place of defaults and presets.
    """
    imports.refuse_during_import()
    given: Flat = {}
    start: Start = "resume" if saved is not None else "new" if begun is None else "again"
    saved, folders = _with_references(saved or {}, lambda name: name), dict[str, Path]()
    for path in map(expanded, [config] if isinstance(config, str | Path) else config or ()):
        settings = gather_sampler(read_config(path), path.parent)
        settings = _with_references(settings, partial(_located, path.parent))
        folders |= dict.fromkeys(settings, path.parent)
        if "format" in settings:  # a run wrote it
            settings.setdefault(BUDGETS, [settings.get("trainer.max_steps")])
            given, saved = {key: value for key, value in given.items() if key not in settings}, saved | settings
        else:
            given |= {key: value for key, value in settings.items() if not is_origin(key)}
    own = _with_references(gather_sampler(flatten(dict(overrides))), catalogue.named)
    found = {key: own.pop(key, given.pop(key, saved.pop(key, None))) for key in ("format", "algorithm", "game")}
    if found["format"] not in (None, FORMAT):
        raise ConfigError(f"the config has format {found['format']!r}; this version reads {FORMAT}.")
    algorithm, game = _name("algorithm", algorithm, found["algorithm"]), _name("game", game, found["game"])
    callbacks = (saved | given | own).get(CALLBACKS, ())
    imports.require_consent(*filter(catalogue.is_reference, (algorithm, game, *callbacks)))
    has_members = issubclass(catalogue.import_class(catalogue.algorithm(algorithm).class_path), Lineup)
    for key in code_keys(game_class(game)) & given.keys():
        given[key] = imports.absolute(given[key], folders[key]) if isinstance(given[key], str) else given[key]
    for key in code_keys(game_class(game)) & own.keys():
        own[key] = imports.named(own[key]) if callable(own[key]) else own[key]
    given |= allow_code(game_class(game), own, "env.")
    # A callback that is left out takes its saved options with it.
    gone = {*map(imports.label, saved.get(CALLBACKS, ()))} - {*map(imports.label, callbacks)}
    saved = {key: value for key, value in saved.items() if key.partition(".")[0] not in gone}
    request = request_digests({key: value for key, value in (saved | given).items() if not is_origin(key)})
    if begun is not None:
        saved = begun.kept(request) | saved
        given |= {key: value for key, value in begun.unchanged(request).items() if key in given}
    setup = (LineupSetup if has_members else Setup)(algorithm, game, given, saved, held or {}, own.keys(), start)
    setup.request = request
    return setup


def _with_references(settings: Flat, resolve: Callable[[Any], Any]) -> Flat:
    """Pass the algorithm, the game and each callback through `resolve`."""
    resolved = {key: resolve(settings[key]) for key in settings.keys() & {"algorithm", "game"}}
    if CALLBACKS in settings:
        value = settings[CALLBACKS]
        value = read_value(CALLBACKS, value, list[str] | None) if isinstance(value, Typed) else value
        listed = value if isinstance(value, list | tuple) else filter(None, [value])
        resolved[CALLBACKS] = [catalogue.callback_reference(resolve(each)) for each in listed]
    return settings | resolved


def _located(folder: Path, name: object) -> object:
    return imports.absolute(name, folder) if isinstance(name, str) and imports.is_file(name) else name


def _name(what: str, choice: str | type | None, in_config: object) -> str:
    if (named := catalogue.named(choice)) is not None:
        checks.instance(what, named, str, "Give its name or its class, or train it with a Trainer of your own.")
    if named and in_config and named != in_config:
        raise ConfigError(
            f"the config is for the {what} {in_config!r}, not {named!r}. Remove its '{what}' line to reuse it."
        )
    if not (named or in_config):
        raise ConfigError(f"no {what} is named. Try: lightning-marl fit mavpg coin")
    return str(named or in_config)
