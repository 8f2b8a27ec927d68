"""A Unity build, or the Editor, as a game."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from lightning_marl import imports
from lightning_marl.adapters.external import ExternalGame
from lightning_marl.adapters.simulator import Simulator, SimulatorRequest
from lightning_marl.adapters.unity.arenas import Arenas
from lightning_marl.adapters.unity.behaviours import Cast, CrashError
from lightning_marl.adapters.unity.scenes import Scenes
from lightning_marl.adapters.unity.sensors import rendered
from lightning_marl.adapters.unity.survey import survey
from lightning_marl.envs.game import Horizon
from lightning_marl.errors import ConfigError, OptionError, RunError
from lightning_marl.options import Count, CountOrZero, Fraction, Number, Positive, checked, validated

if TYPE_CHECKING:
    from lightning_marl.adapters.unity.player import Player

EDITOR_PORT, BASE_PORT, MAX_PORT = 5004, 5005, 65_535
Port = Annotated[int, Field(ge=1, le=MAX_PORT)]
MAX_TIME_SCALE = 100  # Unity's own limit
MAX_SCENES, MAX_FRAME_RATE = 64, 10_000
INSTALL = "pip install 'lightning-marl[unity]' && pip install --no-deps --ignore-requires-python mlagents-envs==1.1.0"
# By port. The Editor stays connected after its agents are surveyed, so that Play is pressed once.
_editors: dict[int, "Player"] = {}


class UnityGame(ExternalGame):
    """A Unity ML-Agents scene, each of whose arenas is one parallel environment.

    Args:
        task: the path of a build; without one, the Editor is awaited.
        arenas: how many the scene has; by default, each has one group of every kind, or one agent of every behaviour.
        parameters: environment parameters to send with each reset, such as '{gravity: 9.8}'.
        horizon: the most steps of an episode; by default every arena plays to its end.
        discount: the learners' default discount.
        time_scale: the speed of Unity's clock. In play and evaluate it is 1, unless it is given there.
        graphics: let a build draw in its window; by default it does so only for its cameras, in a small one.
        timeout: seconds to wait for Unity to connect, and for each answer.
        port: where the Editor connects; by default 5004. Builds take free ports.
        num_areas: how many training areas a scene's replicator makes; by default `arenas`, or 1.
        args: further arguments for a build's command line, such as '[--level, hard]'.
        base_port: builds take the first free ports from this plus `worker_id`; by default any.
        worker_id: is added to `base_port`, which is then 5005 by default.
        target_frame_rate: the most frames a second, or -1 for no limit. In play and evaluate it is 60, unless it is
            given there.
        capture_frame_rate: each frame lasts one over this, whatever the real time; 0 follows the real time.
        visual_sensors: read the cameras, render textures and grid sensors.
        flatten: networks see each observation as one vector, and choose among all combinations of the branches.
    """

    code_options = ("task",)
    inference_options: ClassVar[Mapping[str, object]] = {"time_scale": 1.0, "target_frame_rate": 60}
    takes_parameters = draws_itself = seeded_once = leads_in = True

    @validated
    def __init__(
        self,
        task: str | PathLike[str] | None = None,
        arenas: Count | None = None,
        parameters: dict[str, float] | None = None,
        horizon: Horizon | None = None,
        discount: Fraction = 0.99,
        time_scale: Annotated[float, Field(ge=1, le=MAX_TIME_SCALE)] = 20.0,
        graphics: bool | None = None,
        timeout: Positive = 60.0,
        port: Port | None = None,
        num_areas: Count | None = None,
        args: list[str | int | float] | None = None,
        base_port: Port | None = None,
        worker_id: CountOrZero | None = None,
        target_frame_rate: Annotated[int, Field(ge=-1, le=MAX_FRAME_RATE)] = -1,
        capture_frame_rate: Annotated[int, Field(ge=0, le=MAX_FRAME_RATE)] = 60,
        visual_sensors: bool = True,
        flatten: bool = False,
    ) -> None:
        self._task, self._arenas = None if task is None else fspath(task), arenas
        self._graphics, self._timeout, self._port = graphics, timeout, port or EDITOR_PORT
        self._visual, self._lacks_visual, self._draws = visual_sensors, False, bool(graphics)
        self.flattens = flatten
        self._clock = time_scale, target_frame_rate, capture_frame_rate
        self._areas, self._build_arguments = num_areas or arenas or 1, [str(each) for each in args or ()]
        self._build_ports = _build_ports(base_port, worker_id)
        self._usual_parameters = _checked_parameters(parameters or {})
        self._in_editor: Arenas | None = None
        super().__init__(
            lambda _: Scenes(self._cast, 1, self._cast.arenas, horizon, self._open_scene), horizon, discount
        )
        self.tunable = dict(self._usual_parameters)

    @classmethod
    def unused_before_start(cls, options: Mapping[str, object]) -> dict[str, str]:
        if options.get("task") is None:
            ports = dict.fromkeys(("base_port", "worker_id"), "the Editor connects to env.port")
            return {"graphics": "the Editor always draws", "args": "the Editor is started by hand"} | ports
        return {"port": "a build takes a free port, from env.base_port if that is given"}

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options() | self.unused_before_start({"task": self._task})
        return unused | ({"visual_sensors": "the scene has none"} if self._lacks_visual else {})

    @property
    def default_num_envs(self) -> int:  # type: ignore[override]
        return self._cast.arenas

    def num_envs_for(self, episodes: int) -> int:
        return self._cast.arenas

    def check_num_envs(self, seeds: int, num_envs: int, processes: int) -> None:
        """Refuse a `num_envs` that does not fill whole scenes, or that needs too many of them."""
        arenas = self._cast.arenas
        if self._task is None and (seeds, processes, num_envs) != (1, 1, arenas):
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

    def close(self) -> None:
        """Also let the Editor stop playing."""
        try:
            super().close()
        finally:
            if self._task is None and self._port in _editors:
                _editors.pop(self._port).close()

    @cached_property
    def _cast(self) -> Cast:
        if self._task is None:
            return self._survey(self._editor())
        try:
            with closing(self._build(self._task, seed=0)) as player:
                cast = self._survey(player)
        except CrashError as blind:
            if self._graphics is not None or not self._visual:
                raise
            self._draws = True  # A camera may crash a build that has no graphics.
            try:
                with closing(self._build(self._task, seed=0)) as player:
                    return self._survey(player)
            except RunError as error:
                raise RunError(f"{blind}\nIt also failed with graphics, which cameras need: {error}") from error
        cameras = rendered(part for own in cast.layout.parts for part in own if part.channels)
        if cameras and self._graphics is False:
            raise OptionError(
                "graphics",
                f"cannot be false, as the sensor {cameras[0]} would be blank. If it is a grid, put 'Grid' in its name. "
                "To learn without it, set env.visual_sensors to false.",
            )
        self._draws |= bool(cameras)
        return cast

    def _survey(self, player: "Player") -> Cast:
        cast = Cast.of(survey(player, self._usual_parameters), self._arenas)
        self._lacks_visual = not player.has_visual
        return cast

    def _launch(self, seeds: int, request: SimulatorRequest) -> Simulator:
        self.check_num_envs(seeds, request.num_envs, processes=1)
        horizon, shared = None if self.guesses_horizon else self.horizon, self._task is None
        return Scenes(self._cast, seeds, request.num_envs, horizon, self._open_scene, shared, self.sampler is not None)

    def _open_scene(self, seed: int) -> Arenas:
        if self._task is not None:
            return Arenas(self._build(self._task, seed), self._cast)
        editor = self._editor()
        if self._in_editor is None or self._in_editor.engine is not editor:
            self._in_editor = Arenas(editor, self._cast, started=True)
        return self._in_editor

    def _build(self, task: str, seed: int) -> "Player":
        imports.require_consent(Path(task))
        _load_client()
        from lightning_marl.adapters.unity.player import Player, find_build

        player = Player(
            find_build(task),
            timeout=self._timeout,
            ports=self._build_ports,
            seed=seed,
            graphics=self._draws,
            areas=self._areas,
            arguments=self._build_arguments,
            visual=self._visual,
            joint=self.flattens,
        )
        if self._draws and not self._graphics:
            player.shrink_window()
        player.set_clock(*self._clock)
        return player

    def _editor(self) -> "Player":
        if self._port not in _editors or _editors[self._port].closed:
            _load_client()
            from lightning_marl.adapters.unity.player import Player

            _editors[self._port] = Player(
                None,
                timeout=self._timeout,
                ports=[self._port],
                areas=self._areas,
                visual=self._visual,
                joint=self.flattens,
            )
        _editors[self._port].set_clock(*self._clock)
        return _editors[self._port]


def _load_client() -> None:
    try:
        import grpc  # noqa: F401

        from lightning_marl.adapters.unity.descriptors import load_messages
    except ModuleNotFoundError as error:
        raise ConfigError(f"{error.name} is not installed. Run `make unity`, or: {INSTALL}") from error
    load_messages()


def _build_ports(base_port: int | None, worker_id: int | None) -> Sequence[int]:
    if base_port is None and worker_id is None:
        return [0]
    if (first := (base_port or BASE_PORT) + (worker_id or 0)) > MAX_PORT:
        raise OptionError("worker_id", f"gives the port {first}, but the last is {MAX_PORT}.")
    return range(first, MAX_PORT + 1)


def _checked_parameters(parameters: dict[str, float]) -> dict[str, float]:
    for name in parameters:
        if not name.isascii():
            raise OptionError("parameters", f"has the name {name!r}, but Unity takes only ASCII text.")
    return {name: checked(f"parameters.{name}", value, Number) for name, value in parameters.items()}
