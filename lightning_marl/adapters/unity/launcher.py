"""Where scenes come from: any number of a build, or the one in the Editor."""

from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_marl import imports
from lightning_marl.adapters.unity.arenas import Arenas, survey
from lightning_marl.adapters.unity.behaviours import Cast
from lightning_marl.adapters.unity.scenes import Scenes
from lightning_marl.errors import ConfigError

if TYPE_CHECKING:
    from lightning_marl.adapters.unity.player import Player

MAX_SCENES = 64
INSTALL = "pip install 'lightning-marl[unity]' && pip install --no-deps --ignore-requires-python mlagents-envs==1.1.0"
# By port. The Editor stays connected after its agents are surveyed, so that Play is pressed once.
_editors: dict[int, "Player"] = {}


@dataclass
class Launcher:
    """Holds the options of `UnityGame`, and starts nothing until it is asked for the cast or for scenes."""

    task: str | None
    arenas: int | None
    parameters: dict[str, float]
    time_scale: float
    graphics: bool
    timeout: float
    port: int
    _in_editor: Arenas | None = field(default=None, init=False)

    @cached_property
    def cast(self) -> Cast:
        if self.task is None:
            return Cast.of(survey(self._editor(), self.parameters), self.arenas)
        with closing(self._build(self.task, seed=0)) as player:
            return Cast.of(survey(player, self.parameters), self.arenas)

    def check(self, seeds: int, num_envs: int, processes: int = 1) -> None:
        """Refuse a `num_envs` that does not fill whole scenes, or that needs too many of them."""
        arenas = self.cast.arenas
        if self.task is None and (seeds, processes, num_envs) != (1, 1, arenas):
            raise ConfigError(
                f"the Editor runs one scene of {arenas} arenas, so it takes 1 seed, 1 device and model.num_envs "
                f"{arenas}; got {seeds}, {processes} and {num_envs}. For more, give a build as env.task."
            )
        if num_envs % (unit := arenas * processes):
            each = f"the scene has {arenas} arenas"
            if processes > 1:
                each += f" on each of {processes} devices"
            raise ConfigError(
                f"model.num_envs must be a multiple of {unit}, as {each}; try {max(1, round(num_envs / unit)) * unit}."
            )
        if (scenes := seeds * num_envs // arenas) > MAX_SCENES:
            raise ConfigError(
                f"that takes {scenes:,} Unity processes (seeds × model.num_envs / {arenas} arenas), "
                f"and the limit is {MAX_SCENES}."
            )

    def scenes(self, seeds: int, num_envs: int, horizon: int | None) -> Scenes:
        self.check(seeds, num_envs)
        return Scenes(self.cast, seeds, num_envs, horizon, self._open_scene, shared=self.task is None)

    def close(self) -> None:
        """Let the Editor stop playing. Builds are closed by their `Scenes`."""
        if self.task is None and self.port in _editors:
            _editors.pop(self.port).close()

    def _open_scene(self, seed: int) -> Arenas:
        if self.task is not None:
            return Arenas(self._build(self.task, seed), self.cast)
        editor = self._editor()
        if self._in_editor is None or self._in_editor.engine is not editor:
            self._in_editor = Arenas(editor, self.cast)
        return self._in_editor

    def _build(self, task: str, seed: int) -> "Player":
        imports.require_consent(Path(task))
        _load_client()
        from lightning_marl.adapters.unity.player import Player, find_build

        player = Player(find_build(task), seed=seed, graphics=self.graphics, timeout=self.timeout)
        player.set_time_scale(self.time_scale)
        return player

    def _editor(self) -> "Player":
        if self.port not in _editors or _editors[self.port].closed:
            _load_client()
            from lightning_marl.adapters.unity.player import Player

            _editors[self.port] = Player(None, port=self.port, timeout=self.timeout)
        _editors[self.port].set_time_scale(self.time_scale)
        return _editors[self.port]


def _load_client() -> None:
    try:
        import grpc  # noqa: F401

        from lightning_marl.adapters.unity.descriptors import load_messages
    except ModuleNotFoundError as error:
        raise ConfigError(f"{error.name} is not installed. Run `make unity`, or: {INSTALL}") from error
    load_messages()
