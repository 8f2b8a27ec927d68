"""The names of cell folders, such as lola-ipd,hidden=64+64,lr=0.1."""

import hashlib
import json
import re

from lightning_marl.settings.catalogue import Flat

MAX_LENGTH = 120
# Capitals are left out because some filesystems ignore case.
UNSAFE = re.compile(r"[^a-z0-9_.+-]+")


def cell_name(algorithm: str, game: str, point: Flat) -> str:
    """It depends on this cell alone. A hash stands for whatever the name cannot spell out."""
    parts = [(f"{algorithm}-{game}",), *sorted((key.removeprefix("model."), _spell(point[key])) for key in point)]
    name = ",".join("=".join(map(safe, part)) for part in parts)
    if name == ",".join(map("=".join, parts)) and len(name) <= MAX_LENGTH:
        return name
    digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:8]
    return f"{name[: MAX_LENGTH - len(digest) - 1]},{digest}"


def safe(text: str) -> str:
    return UNSAFE.sub("_", text.lower()).strip("_.")


def _spell(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return "+".join(map(_spell, value)) or "empty"
    return json.dumps(value, sort_keys=True, default=str)
