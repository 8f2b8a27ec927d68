"""The maps, and the tables that turn their geometry into look-ups.

Cells are numbered row by row. A pose is 4 × cell + heading, and headings count clockwise from up.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lightning_marl.errors import OptionError

HEADINGS = 4
RAY_LENGTH = 5
Offset = tuple[int, int]  # cells down and to the right, for an agent who faces up


@dataclass(frozen=True)
class Growth:
    """How apples and waste appear."""

    apple_probability: float
    waste_probability: float
    depletion_threshold: float
    restoration_threshold: float

    def probabilities(self, river_cells: int) -> list[tuple[float, float]]:
        """For each amount of waste, the probability of an apple on one site and that of new waste anywhere."""
        high, low = self.depletion_threshold, self.restoration_threshold
        rows = []
        for waste in range(river_cells + 1):
            density = waste / river_cells
            if density >= high:
                rows.append((0.0, 0.0))
                continue
            health = 1 if density <= low else (high - density) / (high - low)
            rows.append((self.apple_probability * health, 1 - (1 - self.waste_probability) ** (river_cells - waste)))
        return rows

    def changed(self, options: Mapping[str, float | None], river_cells: int) -> tuple["Growth", dict[str, str]]:
        """The growth with those options that are not None and can act, and the reasons of those that cannot."""
        growth = replace(self, **{name: value for name, value in options.items() if value is not None})
        unused = {}
        if not growth.apple_probability:
            unused["restoration_threshold"] = "no apples grow"
            if not growth.waste_probability:
                unused["depletion_threshold"] = "neither apples nor waste appear"
        elif growth.depletion_threshold <= 1 / river_cells:
            unused["restoration_threshold"] = "one cell of waste already reaches the depletion_threshold"
        elif (
            1 - 1 / river_cells
            <= growth.restoration_threshold
            < min(self.depletion_threshold, growth.depletion_threshold)
        ):
            unused["depletion_threshold"] = "only a river full of waste is above the restoration_threshold"
        growth = replace(growth, **{name: getattr(self, name) for name in unused})
        high, low = growth.depletion_threshold, growth.restoration_threshold
        if high <= low:
            raise OptionError("depletion_threshold", f"must be above restoration_threshold; got {high} and {low}.")
        return growth, unused


@dataclass(frozen=True)
class Map:
    """A square of `@` wall, `H` waste, `R` clean river, `B` apple site, `P` start and `.` floor.

    Two cells follow the last: `outside`, which views show beyond the map, and `nowhere`, where rays end.
    """

    rows: tuple[str, ...]
    growth: Growth
    view_size: int
    riverside_column: int
    middle_column: int

    @property
    def side(self) -> int:
        return len(self.rows)

    @property
    def outside(self) -> int:
        return self.side**2

    @property
    def nowhere(self) -> int:
        return self.outside + 1

    def mask(self, symbols: str) -> Tensor:
        """True on the cells that hold one of `symbols`."""
        return torch.tensor([symbol in symbols for symbol in "".join(self.rows)] + [False, False])

    def cells(self, symbols: str) -> list[int]:
        return [cell for cell, symbol in enumerate("".join(self.rows)) if symbol in symbols]

    def targets(self, moves: Sequence[Offset]) -> Tensor:
        """`[pose, move]`: the cell that a move leads to if no agent is in the way."""
        cells = self._around(moves)
        return torch.where(self.mask("@")[cells], self._around([(0, 0)]), cells)

    def rays(self, width: int) -> Tensor:
        """`[pose, ray, RAY_LENGTH + 1]`: the cells up to a wall, then `nowhere`. Pose 0, in a wall, has none."""
        firsts = [(-1, 0), (0, -1), (0, 1)][:width]
        cells = self._around([(down - step, right) for down, right in firsts for step in range(RAY_LENGTH + 1)])
        cells = cells.view(-1, width, RAY_LENGTH + 1)
        stopped = self.mask("@")[cells].cumsum(-1) > 0
        stopped[..., -1] = stopped[0] = True
        return cells.masked_fill(stopped, self.nowhere)

    def views(self, size: int, fixed_centre: bool) -> Tensor:
        """`[pose, pixel]`: the cell that each pixel shows."""
        span = range(-size, size + 1)
        views = self._around([(down, right) for down in span for right in span])
        if not fixed_centre:
            return views
        return views.view(self.side**2, HEADINGS, -1)[self.middle_column * (self.side + 1)].repeat(self.side**2, 1)

    def _around(self, offsets: Sequence[Offset]) -> Tensor:
        """`[pose, offset]`: the cells at offsets that turn with the heading."""
        down, right = torch.tensor(offsets).unbind(1)
        cells = torch.arange(self.side**2)[:, None, None]
        rows = cells // self.side + torch.stack([down, right, -down, -right])
        columns = cells % self.side + torch.stack([right, -down, -right, down])
        inside = (rows >= 0) & (rows < self.side) & (columns >= 0) & (columns < self.side)
        return torch.where(inside, rows * self.side + columns, self.outside).flatten(0, 1)


MAPS = {
    "7x7": Map(
        (
            "@@@@@@@",
            "@H..PB@",
            "@H...B@",
            "@....B@",
            "@....B@",
            "@.P..B@",
            "@@@@@@@",
        ),
        Growth(apple_probability=0.5, waste_probability=0.5, depletion_threshold=0.6, restoration_threshold=0.0),
        view_size=4,
        riverside_column=2,
        middle_column=3,
    ),
    "10x10": Map(
        (
            "@@@@@@@@@@",
            "@HH...P.B@",
            "@RR....BB@",
            "@HH.....B@",
            "@RR....BB@",
            "@HH.P...B@",
            "@RR....BB@",
            "@HH.....B@",
            "@RRP...BB@",
            "@@@@@@@@@@",
        ),
        Growth(apple_probability=0.3, waste_probability=0.5, depletion_threshold=0.4, restoration_threshold=0.0),
        view_size=7,
        riverside_column=3,
        middle_column=4,
    ),
}
