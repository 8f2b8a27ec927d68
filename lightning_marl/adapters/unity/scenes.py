"""Running scenes as a game's parallel environments."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lightning_marl.adapters.simulator import Flags, Frame, Parameters, Seeds, Simulator
from lightning_marl.adapters.unity.arenas import Arenas
from lightning_marl.adapters.unity.behaviours import Array, Cast


class Scenes(Simulator):
    """Unity can reset only a whole scene, while its arenas start again by themselves.

    So one seed's scenes are reset together, once each of their arenas has ended or at the horizon, and that cuts the
    episodes under way. Only an arena's first episode since then is counted, as the later ones lean towards being short.

    Args:
        num_envs: per seed; a multiple of the arenas in a scene.
        open_scene: gives a scene for a seed. Unity takes one seed for life, so this waits for the first reset.
        shared: whether others use those scenes too, and so they stay open.
    """

    def __init__(
        self,
        cast: Cast,
        seeds: int,
        num_envs: int,
        horizon: int | None,
        open_scene: Callable[[int], Arenas],
        shared: bool = False,
    ) -> None:
        super().__init__(cast.layout, seeds * num_envs)
        self._open_scene, self._horizon, self._shared = open_scene, horizon, shared
        self._rows = [slice(start, start + cast.arenas) for start in range(0, self.num_envs, cast.arenas)]
        self._scenes: dict[int, Arenas] = {}
        self._resets: dict[int, int] = {}
        self._first, self._steps = np.ones((seeds, num_envs), bool), np.zeros(seeds, int)
        self._threads = ThreadPoolExecutor(len(self._rows))

    @property
    def stale(self) -> bool:  # type: ignore[override]
        return any(self._scenes[number].resets != resets for number, resets in self._resets.items())

    def reset(self, which: Flags, seeds: Seeds, parameters: Parameters) -> Frame:
        anew = np.asarray(which.reshape(self._first.shape).all(1))
        self._first[anew], self._steps[anew] = True, 0

        def restart(number: int, rows: slice) -> Frame:
            if number not in self._scenes:
                self._scenes[number] = self._open_scene(int(seeds[rows.start]))
            scene = self._scenes[number]
            # A scene in which nobody asks for a decision sends nothing, so it could not be stepped.
            if anew[rows.start // self._first.shape[1]] or not scene.resume_ended():
                scene.reset({name: float(values[rows.start]) for name, values in parameters.items()})
                self._resets[number] = scene.resets
            return scene.view()

        return self._each(which, restart)

    def step(self, which: Flags, action: Array) -> Frame:
        frame = self._each(which, lambda number, rows: self._scenes[number].step(action[rows]))
        frame.counted[:] = self._first.ravel()
        self._first &= ~frame.ended.reshape(self._first.shape)
        self._steps += 1
        due = (self._steps >= (self._horizon or np.inf)) | ~self._first.any(1)
        frame.ended[:] |= due.repeat(self._first.shape[1])
        return frame

    def close(self) -> None:
        # The first pass wakes threads that still wait for a scene, and the second ends the scenes that were starting.
        self._close_scenes()
        self._threads.shutdown(cancel_futures=True)
        self._close_scenes()

    def _close_scenes(self) -> None:
        for scene in () if self._shared else list(self._scenes.values()):
            scene.engine.close()

    def _each(self, which: Flags, call: Callable[[int, slice], Frame]) -> Frame:
        """The scenes run side by side, with a thread to wait for each."""

        def part(number: int, rows: slice) -> Frame:
            return call(number, rows) if which[rows].any() else Frame.blank(self.layout, len(which[rows]))

        numbers = range(len(self._rows))
        frames = self._threads.map(part, numbers, self._rows) if len(numbers) > 1 else [part(0, self._rows[0])]
        return Frame.joined(list(frames))
