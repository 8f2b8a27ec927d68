"""Reports and W&B's files get shared, so they name files without saying where those are on this machine."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

# The folders of any other absolute path. The look-behind spares relative paths, URLs and closing tags.
FOLDERS = re.compile(r"(?<![\w./<>)\]*~…])(?<!:(?=//))/(?:[^\s/'\"]+/)+(?=[^\s/])")


class ShortPaths:
    """Makes an absolute path relative to the current folder, or else cuts it to the end that tells it from the others.

    Args:
        values: paths and settings. They show where a path with spaces ends, and which paths must stay distinct.
    """

    def __init__(self, values: Iterable[Any]) -> None:
        paths = {text for text in _texts(list(values)) if text.startswith("/") and PurePath(text).name}
        paths |= {text.rpartition(":")[0] for text in paths if ".py:" in text}
        ends = Counter(end for path in paths for end in _ends(path))
        self._short = {
            path: _relative(path) or next((e for e in _ends(path) if ends[e] == 1), path[1:]) for path in paths
        }
        # Files that no setting names can lie in these.
        self._short |= {f"{top}/": "" for top in (Path.cwd(), os.path.expanduser("~")) if PurePath(top).name}  # noqa: PTH111
        longest_first = map(re.escape, sorted(self._short, key=len, reverse=True))
        self._known = re.compile(rf"(?<![\w./])(?:{'|'.join(longest_first) or '(?!)'})")

    def __call__(self, value: Any) -> Any:
        """Text or a path, or lists and mappings of them, with short paths."""
        if isinstance(value, Mapping):
            return {self(key): self(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self, value))
        if not isinstance(value, str | PurePath):
            return value
        if "/" not in (text := str(value)):
            return text
        return FOLDERS.sub("", self._known.sub(lambda found: self._short[found[0]], text))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)
    elif isinstance(value, str | PurePath):
        yield str(value)


def _ends(path: str) -> list[str]:
    """From the last part alone, to all but the first."""
    parts = PurePath(path).parts
    return ["/".join(parts[start:]) for start in range(len(parts) - 1, 0, -1)]


def _relative(path: str) -> str | None:
    here = Path.cwd()
    return str(PurePath(path).relative_to(here)) if here.name and PurePath(path).is_relative_to(here) else None
