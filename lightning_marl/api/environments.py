"""Games by name, alone or inside another library's interface."""

import inspect
from typing import TYPE_CHECKING, Any

from lightning_marl import checks
from lightning_marl.api import catalogue
from lightning_marl.envs.game import Game
from lightning_marl.envs.torchrl_env import GameEnv
from lightning_marl.errors import IdleOptionError

if TYPE_CHECKING:
    from lightning_marl.envs.pettingzoo_env import GameParallelEnv


def make_game(name: str, **options: Any) -> Game:
    """The game that `lightning-marl list` calls `name`, with any of its options changed."""
    entry = catalogue.game(name)
    kind, preset = catalogue.import_class(entry.class_path), catalogue.nest(entry.settings).get("env", {})
    for option in options:
        checks.choice(f"an option of {name}", option, inspect.signature(kind).parameters)
    while True:
        try:
            game: Game = kind(**preset | options)
        except IdleOptionError as error:
            if error.option in options or preset.pop(error.option, None) is None:
                raise
        else:
            return game


def make_env(game: str | Game, num_envs: int = 1, *, seed: int = 0, device: str = "cpu", **options: Any) -> GameEnv:
    """A TorchRL environment of `num_envs` copies."""
    return GameEnv(_as_game(game, options).to(device), num_envs, seed)


def pettingzoo_env(game: str | Game, *, render_mode: str | None = None, **options: Any) -> "GameParallelEnv":
    """A PettingZoo parallel environment."""
    from lightning_marl.envs.pettingzoo_env import GameParallelEnv

    return GameParallelEnv(_as_game(game, options), render_mode)


def _as_game(game: str | Game, options: dict[str, Any]) -> Game:
    if isinstance(game, str):
        return make_game(game, **options)
    if options:
        raise IdleOptionError(", ".join(options), "cannot change a game that is already built.")
    return game
