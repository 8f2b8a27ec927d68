"""Visual sensors in Unity's messages: cameras, render textures and grids."""

import re
from collections.abc import Iterable
from typing import Any

from lightning_marl.functional.trees import Part

VISUAL_AXES = 3
UNCOMPRESSED = 0
NOT_SPATIAL = 1  # the dimension property of a picture's channels


def is_visual(sensor: Any) -> bool:
    return len(sensor.shape) == VISUAL_AXES


def picture_of(sensor: Any, number: int) -> Part:
    """Version 2 of the C# package puts the channels last, and version 3 first. A decoded PNG has them first."""
    shape, axes = tuple(sensor.shape), list(sensor.dimension_properties)
    is_last = axes[2] == NOT_SPATIAL if axes.count(NOT_SPATIAL) == 1 else Part.of_array((), shape).channels == "last"
    path, compressed = (sensor.name or f"sensor_{number}",), sensor.compression_type != UNCOMPRESSED
    if is_last and compressed:
        return Part(path, (shape[2], shape[0], shape[1]), "first", is_bytes=True)
    return Part(path, shape, "last" if is_last else "first", is_bytes=compressed)


def make_readable(sensors: Any, keep_visual: bool) -> None:
    """Change an agent's sensors in place, as mlagents-envs refuses a PNG whose stated shape has the channels last."""
    for number, sensor in reversed(list(enumerate(sensors))):
        if is_visual(sensor) and not keep_visual:
            del sensors[number]
        elif is_visual(sensor):
            sensor.shape[:] = picture_of(sensor, number).shape


def rendered(pictures: Iterable[Part]) -> list[str]:
    """The names of those that Unity must draw. Only the name tells a camera from a grid."""
    return [each.path[0] for each in pictures if not re.search("grid|match3", each.path[0], re.IGNORECASE)]
