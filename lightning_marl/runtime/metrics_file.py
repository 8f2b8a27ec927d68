"""metrics.jsonl: a row per logged step and seed."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from lightning_marl.algorithms.reporting import Report
from lightning_marl.errors import RunError

INDEX_COLUMNS = ("step", "frames", "seconds", "seed")


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, report: Report) -> None:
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
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write("".join(json.dumps(row) + "\n" for row in rows))
        except OSError as error:
            raise RunError(f"cannot write {self.path}: {error.strerror}.") from error

    def sync(self) -> None:
        """Force the rows to disk, so that a checkpoint is never ahead of them."""
        with self.path.open("ab") as file:
            os.fsync(file.fileno())

    def keep_until(self, step: int) -> None:
        """Drop the rows after `step`, which a resumed run writes again."""
        if self.path.exists():
            os.truncate(self.path, len(self.content_until(step)))

    def content_until(self, step: int) -> bytes:
        return b"".join(line for line, row in self._lines() if row["step"] <= step)

    def table(self) -> pd.DataFrame:
        rows = [row for _, row in self._lines()]
        table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(INDEX_COLUMNS))
        # The copy joins the columns into one block; pandas warns when one is added to many separate ones.
        return table.astype({name: float for name in table.columns if table[name].dtype == object}).copy()

    def _lines(self) -> Iterator[tuple[bytes, dict[str, Any]]]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    return  # still being written, or torn by a crash
                try:
                    yield line, json.loads(line)
                except ValueError as error:
                    raise RunError(f"line {number} of {self.path} is not JSON. Mend or delete that line.") from error
