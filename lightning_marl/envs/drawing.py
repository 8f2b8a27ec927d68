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
    """A grid of cells to draw on."""

    def __init__(self, rows: int, columns: int) -> None:
        self._image = Pillow.new("RGB", (columns * CELL, rows * CELL), "white")
        self._draw = ImageDraw.Draw(self._image)
        for row in range(rows):
            for column in range(columns):
                self._draw.rectangle(_box(row, column, 1), outline="lightgray")

    def square(self, row: int, column: int, colour: Colour, size: float) -> None:
        self._draw.rounded_rectangle(_box(row, column, size), radius=6, fill=colour, outline="white")

    def disc(self, row: int, column: int, colour: Colour, size: float) -> None:
        self._draw.ellipse(_box(row, column, size), fill=colour, outline="gold", width=3)

    def label(self, row: int, column: int, text: str) -> None:
        self._draw.text(((column + 0.5) * CELL, (row + 0.5) * CELL), text, fill="black", anchor="mm")

    def pixels(self) -> Image:
        return np.array(self._image)


def _box(row: int, column: int, size: float) -> tuple[float, float, float, float]:
    x, y, half = (column + 0.5) * CELL, (row + 0.5) * CELL, size * CELL / 2
    return x - half, y - half, x + half, y + half
