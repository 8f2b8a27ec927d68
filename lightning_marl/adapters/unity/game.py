"""A Unity build, or the Editor, as a game."""

from collections.abc import Mapping
from typing import ClassVar

from lightning_marl import checks
from lightning_marl.adapters.external import ExternalGame
from lightning_marl.adapters.simulator import Request, Simulator
from lightning_marl.adapters.unity.launcher import Launcher
from lightning_marl.envs.game import MAX_HORIZON
from lightning_marl.errors import IdleOptionError, OptionError

EDITOR_PORT = 5004
MAX_TIME_SCALE = 100  # Unity's own limit


class UnityGame(ExternalGame):
    """A Unity ML-Agents scene, each of whose arenas is one copy of the game.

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

    def __init__(
        self,
        task: str | None = None,
        arenas: int | None = None,
        parameters: dict[str, float] | None = None,
        horizon: int | None = None,
        discount: float = 0.99,
        time_scale: float = 20.0,
        graphics: bool = False,
        timeout: float = 60.0,
        port: int | None = None,
    ) -> None:
        if task is None and graphics:
            raise IdleOptionError("graphics", "has no effect on the Editor, which always draws.")
        if task is not None and port is not None:
            raise IdleOptionError("port", "has no effect on a build, which takes a free port.")
        if horizon is not None:
            checks.count("horizon", horizon, high=MAX_HORIZON)  # as below, but before Unity is started
        launcher = Launcher(
            task,
            None if arenas is None else checks.count("arenas", arenas),
            _checked_parameters({} if parameters is None else parameters),
            checks.number("time_scale", time_scale, 1, MAX_TIME_SCALE),
            checks.flag("graphics", graphics),
            checks.positive("timeout", timeout),
            EDITOR_PORT if port is None else checks.count("port", port, high=65_535),
        )
        super().__init__(lambda _: launcher.scenes(1, launcher.cast.arenas, horizon), horizon, discount)
        self._launcher, self.tunable = launcher, dict(launcher.parameters)

    @property
    def usual_copies(self) -> int:  # type: ignore[override]
        return self._launcher.cast.arenas

    def copies_for(self, episodes: int) -> int:
        return self.usual_copies

    def check_copies(self, seeds: int, num_envs: int, processes: int) -> None:
        self._launcher.check(seeds, num_envs, processes)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._launcher.close()

    def _launch(self, seeds: int, request: Request) -> Simulator:
        return self._launcher.scenes(seeds, request.copies, None if self.guesses_horizon else self.horizon)


def _checked_parameters(parameters: object) -> dict[str, float]:
    if not isinstance(parameters, Mapping):
        raise OptionError("parameters", f"takes a mapping, such as '{{gravity: 9.8}}'; got {parameters!r}.")
    for name in parameters:
        if not (isinstance(name, str) and name.isascii()):
            raise OptionError("parameters", f"has the name {name!r}, but Unity takes only ASCII text.")
    return {name: checks.number(f"parameters.{name}", value) for name, value in parameters.items()}
