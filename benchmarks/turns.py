"""Timing programs in turn, so that a machine's changing speed falls on all alike.

Each program is a process that calls `Pacer.tick` after every iteration. Once warm, it rests between its turns.
This module needs only the standard library, as the peers' environments import it too.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ROUNDS, TURN_SECONDS = 7, 1.5
MARK = "turn: "


class Pacer:
    """The timed program's side. It exits when no more turns are asked for."""

    def __init__(self, warm_up: int) -> None:
        self._warm_up, self._iterations, self._frames = warm_up, 0, 0
        self._started = self._length = 0.0

    def tick(self, frames: int) -> None:
        self._iterations, self._frames = self._iterations + 1, self._frames + frames
        seconds = time.perf_counter() - self._started
        if self._iterations == 1:
            print(f"{MARK}0", flush=True)
        if self._iterations >= self._warm_up and seconds >= self._length:
            print(f"{MARK}{self._frames / seconds}", flush=True)
            if not (request := sys.stdin.readline()):
                sys.exit()
            self._length, self._frames, self._started = float(request), 0, time.perf_counter()

    def repeat(self, iteration: Callable[[], object], frames: int) -> None:
        while True:
            iteration()
            self.tick(frames)


@dataclass(frozen=True)
class Program:
    """A module to run in `folder`, with its arguments as one JSON object."""

    module: str
    arguments: dict[str, object]
    python: Path = Path(sys.executable)
    cores: int = 1
    folder: Path = ROOT

    def command(self) -> list[str]:
        return [str(self.python), "-m", self.module, json.dumps(self.arguments)]

    def environment(self) -> dict[str, str]:
        # An inherited PYTHONPATH could put our versions of shared packages ahead of a peer's.
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return inherited | {f"{library}_NUM_THREADS": str(self.cores) for library in ("OMP", "MKL", "OPENBLAS")}


@dataclass
class Timing:
    """Seconds from the launch to the end of the first iteration, and each round's frames per second."""

    start_up: float
    rates: list[float] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    def over(self, other: "Timing") -> float:
        """The median, over rounds, of how many times faster this is."""
        return statistics.median(ours / theirs for ours, theirs in zip(self.rates, other.rates, strict=True))


def in_turn(programs: Sequence[Program], rounds: int = ROUNDS, seconds: float = TURN_SECONDS) -> list[Timing]:
    with ExitStack() as stack:
        running = [_Running(program, stack) for program in programs]
        for _ in range(rounds):
            for each in running:
                each.take_turn(seconds)
    return [each.timing for each in running]


class _Running:
    def __init__(self, program: Program, stack: ExitStack) -> None:
        def pin() -> None:
            if hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: program.cores])

        self._errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        launched = time.perf_counter()
        self._process = stack.enter_context(
            subprocess.Popen(
                program.command(),
                cwd=program.folder,
                env=program.environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                text=True,
                preexec_fn=pin,
            )
        )
        self._next_rate()
        self.timing = Timing(time.perf_counter() - launched)
        self._next_rate()  # the warm-up's

    def take_turn(self, seconds: float) -> None:
        print(seconds, file=self._process.stdin, flush=True)
        self.timing.rates.append(self._next_rate())

    def _next_rate(self) -> float:
        for line in self._process.stdout or ():
            if line.startswith(MARK):
                return float(line.removeprefix(MARK))
        status = self._process.wait()
        self._errors.seek(0)
        raise RuntimeError(f"{self._process.args!r} exited with {status}:\n{self._errors.read()}")
