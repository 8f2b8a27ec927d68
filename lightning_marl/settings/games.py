"""Games by name, alone or inside another library's interface."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_marl import checks, imports
from lightning_marl.adapters.external import known_layout
from lightning_marl.envs.game import Game
from lightning_marl.envs.torchrl_env import GameEnv
from lightning_marl.errors import ConfigError, IdleOptionError
from lightning_marl.settings import catalogue
from lightning_marl.settings.catalogue import is_outside
from lightning_marl.settings.declared import as_declared
from lightning_marl.settings.options import EVERY_GAME, REQUIRED
from lightning_marl.settings.samplers import attach_sampler, gather_sampler
from lightning_marl.settings.signatures import signature
from lightning_marl.settings.values import checked_value, constructor_hints, gather_entries, read_value

if TYPE_CHECKING:
    from lightning_marl.envs.pettingzoo_env import GameParallelEnv


def make_game(name: str | type[Game], /, **options: Any) -> Game:
    """A game from `lightning-marl list`, or a class such as "my.py:MyGame", with any of its options changed."""
    if isinstance(name, type) and issubclass(name, Game):
        return build_game(name, **allow_code(name, options))
    known = catalogue.named(name)
    checks.instance("game", known, str)
    return _named_game(known, allow_code(game_class(known), options))


def game_class(name: str) -> type[Game]:
    kind: type[Game] = catalogue.import_class(catalogue.game(name).class_path)
    return kind


def code_keys(kind: type[Game], prefix: str = "env.") -> set[str]:
    """The options of a game that name code."""
    return {prefix + option for option in getattr(kind, "code_options", ())}


def allow_code(kind: type[Game], options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Take the user's own values of a game's `code_options` as consent. Returns `options` with full paths."""
    options = dict(options)
    for key in options.keys() & code_keys(kind, prefix):
        if isinstance(options[key], str | Path) and (target := read_value(key, options[key], str | None)):
            options[key] = imports.named(target)
    return options


def _named_game(name: str, options: dict[str, Any]) -> Game:
    entry = catalogue.game(name)
    kind, preset = catalogue.import_class(entry.class_path), catalogue.nest(entry.settings).get("env", {})
    for option in options:
        _refuse_fixed(kind, option)
        checks.choice(f"an option of {entry.name}", option, option_hints(kind))
    for each in signature(kind, "env").options if is_outside(kind) else ():
        if each.default is REQUIRED and each.name not in options:
            raise ConfigError(f"env.{each.name} has no default, so it needs a value.")
    return _built(kind, preset, options)


def build_game(kind: Callable[..., Game], /, **options: Any) -> Game:
    """A game from its own options and those of every game."""
    shared = {option.name: options.pop(option.name, option.default) for option in EVERY_GAME}
    game = kind(**as_declared(kind, options))
    game.global_reward = checks.flag("global_reward", shared["global_reward"])
    return game


def option_hints(kind: type[Game]) -> dict[str, Any]:
    own = signature(kind, "env").hints if is_outside(kind) else constructor_hints(kind)
    return own | {option.name: type(option.default) for option in EVERY_GAME}


def _refuse_fixed(kind: type[Game], option: str) -> None:
    if is_outside(kind) and option in (fixed := signature(kind, "env").fixed):
        raise ConfigError(f"env.{option} cannot be set: {fixed[option]}")


def _built(kind: Callable[..., Game], usual: dict[str, Any], wanted: dict[str, Any]) -> Game:
    """A usual value that the wanted ones leave idle is dropped from `usual`."""
    while True:
        try:
            return build_game(kind, **usual | wanted)
        except IdleOptionError as error:
            if error.option in wanted or usual.pop(error.option, None) is None:
                raise


def saved_game(
    settings: Mapping[str, Any], overrides: Mapping[str, Any], layout: Mapping[str, Any] | None = None
) -> Game:
    """A run's game, with changes that its policies can still play. Its `layout` saves starting an external one."""
    name, changes = settings["game"], gather_sampler(catalogue.flatten(dict(overrides)))
    sampler = changes.pop("sampler", settings["sampler"])
    imports.require_consent(*filter(catalogue.is_reference, (settings["algorithm"], name)))
    with known_layout(layout):
        trained = _named_game(name, settings["env"])
    options = read_changes(type(trained), changes, settings["env"])
    kept = dict(settings["env"]) | dict(trained.inference_options)
    with known_layout(None if options else layout):
        game = _built(type(trained), kept, options)
    if interface(game) != interface(trained):
        raise ConfigError(f"the policy plays {interface(trained)}, but those options give {interface(game)}.")
    if sampler is not None and sampler is settings["sampler"]:  # a value that is asked for is no longer drawn
        sampler = {key: value for key, value in sampler.items() if key not in options}
        sampler = sampler if len(sampler) > 1 else None
    for option in options.keys() & (sampler or ()):
        raise IdleOptionError(f"env.{option}", "has no effect, as the sampler redraws it.")
    attach_sampler(game, sampler, kept | options)
    return game


def read_changes(kind: type[Game], changes: catalogue.Flat, usual: Mapping[str, Any]) -> dict[str, Any]:
    """A game's options from the user's own `env.NAME` settings."""
    hints = {f"env.{option}": hint for option, hint in option_hints(kind).items()}
    changes = gather_entries(allow_code(kind, changes, "env."), hints, catalogue.flatten({"env": dict(usual)}))
    for key in changes:
        _refuse_fixed(kind, key.removeprefix("env."))
        checks.choice("an override", key, hints)
    return {key.removeprefix("env."): checked_value(key, value, hints[key]) for key, value in changes.items()}


def interface(game: Game) -> str:
    """What two games must share for one's policy to play the other."""

    def listed(values: Sequence[object]) -> str:
        return ", ".join(map(str, values if len(set(values)) > 1 else values[:1]))

    agents = f"{game.num_agents} agent{'s' * (game.num_agents > 1)}"
    return f"{agents} with observations {listed(game.observation_shapes)} and actions {listed(game.action_spaces)}"


def make_env(game: str | Game, num_envs: int = 1, *, seed: int = 0, device: str = "cpu", **options: Any) -> GameEnv:
    """A TorchRL environment of `num_envs` copies."""
    return GameEnv(as_game(game, options).to(device), num_envs, seed)


def pettingzoo_env(game: str | Game, *, render_mode: str | None = None, **options: Any) -> "GameParallelEnv":
    """A PettingZoo parallel environment."""
    from lightning_marl.envs.pettingzoo_env import GameParallelEnv

    return GameParallelEnv(as_game(game, options), render_mode)


def as_game(game: str | type[Game] | Game, options: dict[str, Any]) -> Game:
    if not isinstance(game, Game):
        return make_game(game, **options)
    if options:
        raise IdleOptionError(", ".join(options), "cannot change a game that is already built.")
    return game
