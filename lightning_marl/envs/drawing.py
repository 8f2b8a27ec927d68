"""Shared pieces of the renderers. Nothing here needs a display."""

import colorsys

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from lightning_marl.envs.game import Image

Colour = tuple[int, int, int]
CELL = 64


def agent_colour(agent: int) -> Colour:
    """Red, then blue, then hues spaced by the golden ratio."""
    red, green, blue = colorsys.hsv_to_rgb(agent * 0.618 % 1, 0.75, 0.85)
    return round(255 * red), round(255 * green), round(255 * blue)


class Board:
    """A grid of cells, numbered row by row, to draw on."""

    def __init__(self, rows: int, columns: int) -> None:
        self._image = Pillow.new("RGB", (columns * CELL, rows * CELL), "white")
        self._draw = ImageDraw.Draw(self._image)
        self._columns = columns
        for cell in range(rows * columns):
            self._draw.rectangle(self._box(cell, 1), outline="lightgray")

    def square(self, cell: int, colour: Colour, size: float) -> None:
        self._draw.rounded_rectangle(self._box(cell, size), radius=6, fill=colour, outline="white")

    def disc(self, cell: int, colour: Colour, size: float) -> None:
        self._draw.ellipse(self._box(cell, size), fill=colour, outline="gold", width=3)

    def label(self, cell: int, text: str) -> None:
        self._draw.text(self._box(cell, 0)[:2], text, fill="black", anchor="mm")

    def pixels(self) -> Image:
        return np.array(self._image)

    def _box(self, cell: int, size: float) -> tuple[float, float, float, float]:
        row, column = divmod(cell, self._columns)
        x, y, half = (column + 0.5) * CELL, (row + 0.5) * CELL, size * CELL / 2
        return x - half, y - half, x + half, y + half
