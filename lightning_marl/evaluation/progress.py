"""Telling the user how a long evaluation stands."""

import sys
import time
from threading import Event, Thread
from typing import Self

SECONDS_BEFORE_FIRST_LINE, SECONDS_BETWEEN_LINES = 3.0, 10.0


class EvaluationProgress:
    """While it is entered, a thread prints `status` now and then. A short evaluation prints nothing."""

    def __init__(self, shown: bool = True) -> None:
        self.status = "starting"
        self._shown, self._finished = shown, Event()
        self._printer = Thread(target=self._print, daemon=True)

    def __enter__(self) -> Self:
        if self._shown:
            self._printer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        if self._shown:
            self._printer.join()

    def _print(self) -> None:
        began, wait = time.perf_counter(), SECONDS_BEFORE_FIRST_LINE
        while not self._finished.wait(wait):
            print(f"Evaluating for {time.perf_counter() - began:.0f} s: {self.status}", file=sys.stderr, flush=True)
            wait = SECONDS_BETWEEN_LINES
