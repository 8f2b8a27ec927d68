"""Running scenes as a game's parallel environments."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lightning_marl.adapters import external
from lightning_marl.adapters.simulator import Flags, Frame, Parameters, Seeds, Simulator
from lightning_marl.adapters.unity.arenas import Arenas
from lightning_marl.adapters.unity.behaviours import Array, Cast
from lightning_marl.errors import RunError


class Scenes(Simulator):
    """Unity's arenas start again by themselves, and its reset need not restart them.

    So an episode is counted only if it began with the process or after an ending, and a reset is sent only to change
    the parameters. Without groups, a horizon or an agent that restarts alone shows that the scene is built to be reset.

    Where resets are needed, one seed's arenas play in rounds. A round ends, and cuts the episodes under way, once each
    arena has ended a counted episode. Later ones are not counted, as they lean towards being short.

    Args:
        num_envs: per seed; a multiple of the arenas in a scene.
        open_scene: gives a scene for a seed. Unity takes one seed for life, so this waits for the first reset.
        shared: whether others use those scenes too, and so they stay open.
        redraws: whether a sampler changes the parameters.
    """

    def __init__(
        self,
        cast: Cast,
        seeds: int,
        num_envs: int,
        horizon: int | None,
        open_scene: Callable[[int], Arenas],
        shared: bool = False,
        redraws: bool = False,
    ) -> None:
        super().__init__(cast.layout, seeds * num_envs)
        self._open_scene, self._horizon, self._shared, self._redraws = open_scene, horizon, shared, redraws
        self._rows = [slice(start, start + cast.arenas) for start in range(0, self.num_envs, cast.arenas)]
        self._scenes: dict[int, Arenas] = {}
        self._seeds = seeds
        # For each arena: whether its episode is whole, and whether the round still needs one from it.
        self._whole, self._owed = np.zeros((2, self.num_envs), bool)
        self._steps, self._waited = np.zeros((2, self.num_envs), int)
        self._threads = ThreadPoolExecutor(len(self._rows))

    @property
    def stale(self) -> bool:  # type: ignore[override]
        return any(scene.user is not self for scene in self._scenes.values())

    def reset(self, which: Flags, seeds: Seeds, parameters: Parameters) -> Frame:
        anew = ~self._anywhere(~which)
        self._owed |= anew

        def restart(number: int, rows: slice) -> Frame:
            if number not in self._scenes:
                self._scenes[number] = self._open_scene(int(seeds[rows.start]))
            scene, wanted = self._scenes[number], {name: float(x[rows.start]) for name, x in parameters.items()}
            scene.user = self
            # A scene that waits for a reset sends nothing once all its agents have ended.
            if wanted != scene.parameters or (self._resettable(scene) and (anew[rows.start] or scene.empty)):
                scene.reset(wanted, self._resettable(scene))
            scene.await_players()
            frame = scene.view()
            np.copyto(self._whole[rows], scene.beginning & frame.present.any(1), where=which[rows])
            return frame

        self._steps[which] = 0
        return self._each(which, restart)

    def step(self, which: Flags, action: Array) -> Frame:
        frame = self._each(which, lambda number, rows: self._scenes[number].step(action[rows]))
        self._steps += which
        frame.ended[:] |= self._steps >= (self._horizon or np.inf)
        in_rounds = np.full(self.num_envs, self._redraws)
        for number, scene in self._scenes.items():
            in_rounds[self._rows[number]] |= self._resettable(scene)
        in_rounds = self._anywhere(in_rounds)
        frame.counted[:] = self._whole & (self._owed | ~in_rounds)
        self._owed &= ~(frame.ended & frame.counted)
        frame.ended[:] |= in_rounds & ~self._anywhere(self._owed)
        self._waited = (self._waited + which) * (self._owed & ~self._whole)
        if self._waited.max() > external.ENDLESS_STEPS:
            raise RunError(
                f"in Unity, an arena has not begun a new episode in {external.ENDLESS_STEPS:,} steps. The scene must "
                "restart it: env.horizon cannot restart a group, so call GroupEpisodeInterrupted at a time limit."
            )
        return frame

    def close(self) -> None:
        # The first pass wakes threads that still wait for a scene, and the second ends the scenes that were starting.
        self._close_scenes()
        self._threads.shutdown(cancel_futures=True)
        self._close_scenes()

    def _close_scenes(self) -> None:
        for scene in () if self._shared else list(self._scenes.values()):
            scene.engine.close()

    def _resettable(self, scene: Arenas) -> bool:
        return not scene.cast.grouped and (self._horizon is not None or scene.restarts_alone)

    def _anywhere(self, flags: Flags) -> Flags:
        """For each arena, whether any of its seed's arenas has the flag."""
        return np.repeat(flags.reshape(self._seeds, -1).any(1), self.num_envs // self._seeds)

    def _each(self, which: Flags, call: Callable[[int, slice], Frame]) -> Frame:
        """The scenes run side by side, with a thread to wait for each."""

        def part(number: int, rows: slice) -> Frame:
            return call(number, rows) if which[rows].any() else Frame.blank(self.layout, len(which[rows]))

        numbers = range(len(self._rows))
        frames = self._threads.map(part, numbers, self._rows) if len(numbers) > 1 else [part(0, self._rows[0])]
        return Frame.joined(list(frames))
