"""A Unity build, or the Editor, as a game."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Annotated, ClassVar

from pydantic import Field

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.adapters.simulator import Simulator, SimulatorRequest
from lightning_marl.adapters.unity.launcher import Launcher
from lightning_marl.envs.game import Horizon
from lightning_marl.errors import OptionError
from lightning_marl.options import Count, Fraction, Number, Positive, checked, validated

EDITOR_PORT = 5004
MAX_TIME_SCALE = 100  # Unity's own limit


class UnityGame(ExternalGame):
    """A Unity ML-Agents scene, each of whose arenas is one parallel environment.

    Args:
        task: the path of a build; without one, the Editor is awaited.
        arenas: how many the scene has; by default, each has one agent of every behaviour.
        parameters: environment parameters to send with each reset, such as '{gravity: 9.8}'.
        horizon: the most steps between two resets of the scene; by default every arena plays to its end.
        discount: the learners' default discount.
        time_scale: the speed of Unity's clock. In play and evaluate it is 1, unless it is given there.
        graphics: let a build draw in its window.
        timeout: seconds to wait for Unity to connect, and for each answer.
        port: where the Editor connects; by default 5004. Builds take free ports.
    """

    code_options = ("task",)
    inference_options: ClassVar[Mapping[str, object]] = {"time_scale": 1.0}
    takes_parameters = draws_itself = seeded_once = True

    @validated
    def __init__(
        self,
        task: str | PathLike[str] | None = None,
        arenas: Count | None = None,
        parameters: dict[str, float] | None = None,
        horizon: Horizon | None = None,
        discount: Fraction = 0.99,
        time_scale: Annotated[float, Field(ge=1, le=MAX_TIME_SCALE)] = 20.0,
        graphics: bool = False,
        timeout: Positive = 60.0,
        port: Annotated[int, Field(ge=1, le=65_535)] | None = None,
    ) -> None:
        parameters = _checked_parameters(parameters or {})
        launcher = Launcher(
            None if task is None else fspath(task),
            arenas,
            parameters,
            time_scale,
            graphics,
            timeout,
            port or EDITOR_PORT,
        )
        super().__init__(lambda _: launcher.scenes(1, launcher.cast.arenas, horizon), horizon, discount)
        self._launcher, self.tunable = launcher, dict(launcher.parameters)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self._launcher.task is None:
            unused["graphics"] = "the Editor always draws"
        else:
            unused["port"] = "a build takes a free port"
        return unused

    @property
    def default_num_envs(self) -> int:  # type: ignore[override]
        return self._launcher.cast.arenas

    def num_envs_for(self, episodes: int) -> int:
        return self.default_num_envs

    def check_num_envs(self, seeds: int, num_envs: int, processes: int) -> None:
        self._launcher.check(seeds, num_envs, processes)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._launcher.close()

    def _launch(self, seeds: int, request: SimulatorRequest) -> Simulator:
        return self._launcher.scenes(seeds, request.num_envs, None if self.guesses_horizon else self.horizon)


def _checked_parameters(parameters: dict[str, float]) -> dict[str, float]:
    for name in parameters:
        if not name.isascii():
            raise OptionError("parameters", f"has the name {name!r}, but Unity takes only ASCII text.")
    return {name: checked(f"parameters.{name}", value, Number) for name, value in parameters.items()}
