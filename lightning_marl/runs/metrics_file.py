"""metrics.jsonl: a row per logged step and seed."""

import itertools
import json
import math
import os
import random
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_marl.errors import RunError
from lightning_marl.files import writing
from lightning_marl.runs.measurements import Report

if TYPE_CHECKING:
    import pandas as pd

INDEX_COLUMNS = ("step", "frames", "seconds", "seed")
ROWS_PER_CHUNK = 256
THINNED_STEPS = 500  # about the width of a figure's panel, in pixels


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, report: Report) -> list[str]:
        """Returns the lines that it wrote."""
        columns = {
            "frames": report.frames.tolist(),
            "seconds": [round(report.seconds, 3)] * len(report.seeds),
            "seed": report.seeds,
            "train/diverged": report.diverged.astype(int).tolist(),
            **{
                name: [x if math.isfinite(x) else None for x in values.tolist()]
                for name, values in report.metrics.items()
            },
        }
        rows = (
            {"step": report.step, **dict(zip(columns, row, strict=True))} for row in zip(*columns.values(), strict=True)
        )
        lines = [json.dumps(row) + "\n" for row in rows]
        self._append(lines)
        return lines

    def sync(self) -> None:
        """Force the rows to disk, so that a checkpoint is never ahead of them."""
        with writing(self.path), self.path.open("ab") as file:
            os.fsync(file.fileno())

    def keep_until(self, step: int, last_lines: Sequence[str] = ()) -> None:
        """Drop the rows after `step`, which a resumed run writes again.

        Args:
            last_lines: the rows of the last step that was logged by then. Any that were torn off are put back.
        """
        last_step, length, present = json.loads(last_lines[0])["step"] if last_lines else None, 0, 0
        for line, row in self._lines_until(step):
            length, present = length + len(line), present + (row["step"] == last_step)
        if self.path.exists():
            with writing(self.path):
                os.truncate(self.path, length)
        if missing := last_lines[present:]:
            self._append(missing)

    def content_until(self, step: int) -> bytes:
        return b"".join(line for line, _ in self._lines_until(step))

    def table(self) -> "pd.DataFrame":
        return _table(row for _, row in self._lines())

    def thinned_table(self) -> "pd.DataFrame":
        """All that a summary and a figure need, in memory that does not grow with the run.

        It has the rows of about `THINNED_STEPS` evaluations and as many other steps, with the first and last of each.
        """
        evaluated = {row["step"]: b'"eval/' in line for line, row in self._lines()}
        kinds = ([step for step, flag in evaluated.items() if flag is kind] for kind in (True, False))
        kept = set().union(*map(_spread, kinds))
        return _table(row for _, row in self._lines() if row["step"] in kept)

    def _append(self, lines: Sequence[str]) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write("".join(lines))

    def _lines_until(self, step: int) -> Iterator[tuple[bytes, dict[str, Any]]]:
        return itertools.takewhile(lambda pair: pair[1]["step"] <= step, self._lines())

    def _lines(self) -> Iterator[tuple[bytes, dict[str, Any]]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    return  # still being written, or torn by a crash
                if b"\0" in line:  # a power cut leaves zeros where rows had not reached the disk
                    warnings.warn(f"{self.path} has a hole at line {number}, and ends there.", stacklevel=2)
                    return
                try:  # `pandas.read_json` either rounds floats or refuses the smallest ones
                    yield line, json.loads(line)
                except ValueError as error:
                    raise RunError(f"line {number} of {self.path} is not JSON. Mend or delete that line.") from error


def _spread(steps: list[int]) -> set[int]:
    """Picks a random step from each stretch, as a fixed stride could always miss a periodic metric."""
    generator, stretch = random.Random(0), len(steps) / THINNED_STEPS
    if stretch <= 1:
        return set(steps)
    # A crash can leave the very last step without some seeds.
    return {steps[0], *steps[-2:], *(steps[int((k + generator.random()) * stretch)] for k in range(THINNED_STEPS))}


def _table(rows: Iterator[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    # In chunks, since as dicts the rows take some twenty times the memory of their table.
    chunks = map(_numeric, map(pd.DataFrame, iter(lambda: list(itertools.islice(rows, ROWS_PER_CHUNK)), [])))
    if (first := next(chunks, None)) is None:
        return pd.DataFrame(columns=list(INDEX_COLUMNS), dtype=float)
    # The copy joins the columns into one block; pandas warns when one is added to many separate ones.
    return pd.concat([first, *chunks], ignore_index=True).copy()


def _numeric(table: "pd.DataFrame") -> "pd.DataFrame":
    """A column that is all null has no type of its own."""
    untyped = table.select_dtypes(object).columns
    return table.astype(dict.fromkeys(untyped, float)) if len(untyped) else table
