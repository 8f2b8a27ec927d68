"""Tables, as text for the page and as CSV and LaTeX files. In each, users' text stays text."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lightning_marl.analysis.statistics import Estimate

MISSING = "\N{EN DASH}"
LATEX_WIDTH = 108  # characters of \small type on a page of 6.75 inches
LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after \\ or a rule, these two would be read as its arguments
    "*": "{*}",
    "−": "$-$",
    "…": r"\ldots{}",
}


@dataclass
class Table:
    """Rows of text, numbers and estimates. The first `labels` columns name a row.

    Attributes:
        name: its files' name, without a suffix.
        data: what the CSV file holds, if not these rows.
        folded: whether the page shows it only when asked.
    """

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    labels: int = 1
    decimals: int | None = None
    data: pd.DataFrame | None = None
    folded: bool = False

    def cells(self) -> list[list[tuple[str, str]]]:
        """Each cell's text, and its interval's. A column's estimates share their number of decimals."""
        columns = [[cell for cell in each if isinstance(cell, Estimate)] for each in zip(*self.rows, strict=True)]
        places = [_resolving(column) if self.decimals is None else self.decimals for column in columns]
        return [[_cell(*pair) for pair in zip(row, places, strict=True)] for row in self.rows]

    def csv(self) -> bytes:
        if self.data is not None:
            return csv_file(self.data)
        spread = [any(isinstance(row[k], Estimate) for row in self.rows) for k in range(len(self.header))]
        pairs = zip(self.header, spread, strict=True)
        header = [f"{name}{end}" for name, wide in pairs for end in (("", " low", " high") if wide else ("",))]
        rows = [[x for cell in row for x in (cell if isinstance(cell, Estimate) else [cell])] for row in self.rows]
        return _csv([header, *rows])

    def latex(self) -> bytes:
        """Bare tabulars, to be input into a float. A wide table continues below itself."""
        lines = [f"% {' '.join(self.caption.split())}", r"% Needs \usepackage{booktabs}."]
        rows = [[(name, "") for name in self.header], *self.cells()]
        for place, kept in enumerate(self._blocks([list(map(_joined, row)) for row in rows], LATEX_WIDTH)):
            head, *body = (" & ".join(_latex_cell(*row[k]) for k in kept) + r" \\" for row in rows)
            alignment = "l" * self.labels + "r" * (len(kept) - self.labels)
            lines += [r"\par\medskip"] * (place > 0)
            lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body]
            lines += [r"\bottomrule", r"\end{tabular}"]
        return "\n".join([*lines, ""]).encode(errors="replace")

    def text(self, width: int, intervals: bool = True) -> str:
        """For a terminal of that width. A wider table continues below itself."""
        rows = [list(map(printable, self.header))]
        rows += [[_joined(cell[: 1 + intervals]) for cell in row] for row in self.cells()]
        sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]

        def line(row: list[str], kept: list[int]) -> str:
            return "  ".join(row[k].ljust(sizes[k]) if k < self.labels else row[k].rjust(sizes[k]) for k in kept)

        parts = ("\n".join(line(row, kept) for row in rows) for kept in self._blocks(rows, width))
        return "\n\n".join([printable(self.caption), *parts]).replace("−", "-").replace(MISSING, "-")

    def _blocks(self, rows: Sequence[Sequence[str]], width: int) -> list[list[int]]:
        """The columns, in groups that fit so many characters. Each group repeats the labels."""
        sizes = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
        blocks = [list(range(min(self.labels + 1, len(sizes))))]
        for column in range(self.labels + 1, len(sizes)):
            if sum(sizes[k] for k in (*blocks[-1], column)) > width + 2:
                blocks.append(list(range(self.labels)))
            blocks[-1].append(column)
        return blocks


def decimals_for(values: Iterable[float]) -> int:
    """As many as give the largest value about four digits."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    return min(max(3 - math.floor(math.log10(largest)), 0), 3 if largest >= 0.1 else 5) if largest else 3


def number(value: float, decimals: int) -> str:
    if not math.isfinite(value):
        return MISSING
    return (f"{value:z.{decimals}f}" if abs(value) < 1e7 else f"{value:.2e}").replace("-", "−")


def printable(text: str) -> str:
    """Without line breaks and control characters, or the bytes of a file name that is not UTF-8."""
    return "".join(character if character.isprintable() else " " for character in text)


def csv_file(table: pd.DataFrame) -> bytes:
    return _csv([list(table.columns), *table.itertuples(index=False)])


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    def field(value: Any) -> Any:
        if isinstance(value, str):  # a spreadsheet would run text that starts like a formula
            return "'" * printable(value).lstrip().startswith(("=", "+", "-", "@")) + printable(value)
        return "" if pd.isna(value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(field, row) for row in rows)
    return text.getvalue().encode()


def _resolving(column: Sequence[Estimate]) -> int:
    """Up to two more decimals than usual, if most intervals would otherwise look like points."""
    usual = decimals_for(cell.value for cell in column)
    widths = sorted(cell.high - cell.low for cell in column if cell.high > cell.low)
    needed = math.ceil(math.log10(2 / widths[(len(widths) - 1) // 2])) if widths else 0
    return needed if usual < needed <= usual + 2 else usual


def _cell(value: Any, decimals: int) -> tuple[str, str]:
    if not isinstance(value, Estimate):
        return MISSING if value is None else f"{value:,}" if type(value) is int else printable(str(value)), ""
    bounds = f"[{number(value.low, decimals)}, {number(value.high, decimals)}]"
    return number(value.value, decimals), bounds if math.isfinite(value.low) else ""


def _joined(parts: Sequence[str]) -> str:
    return " ".join(filter(None, parts))


def _latex_cell(text: str, interval: str) -> str:
    return _latex(text) + (rf" {{\scriptsize {_latex(interval)}}}" if interval else "")


def _latex(text: str) -> str:
    escaped = "".join(LATEX.get(character, character) for character in printable(text))
    # Two hyphens, quotes or commas would join into another sign.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped).replace(MISSING, "--")
