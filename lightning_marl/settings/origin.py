"""The `origin` section of a run's settings, which says what its paths held. Settings here are flat.

A path says nothing about a file's content, so runs are compared by digests of the user's code and of saved runs.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from lightning_marl import imports
from lightning_marl.settings import networks
from lightning_marl.settings.source_digest import source_digest

ORIGIN = "origin"
DIGESTS = "origin.digests"  # by the setting that names the code or the run; a callback's is callbacks.CLASS
EDITED = "origin.edited"  # the code that changed while the run was under way
BUDGETS = "origin.max_steps"  # the first, which gave the schedules their length, and any latest one
REQUIRES_COMPILING = "origin.requires_compiling"  # trainer.compile is true by the user's choice, and not by `auto`
Settings = Mapping[str, Any]


def by_content(settings: Settings, like: Settings | None = None) -> dict[str, Any]:
    """The settings with tokens such as MyGame#3fa9c2d1 for paths, and with `edited` in place of their origin.

    Args:
        like: other settings. A path stays if those have no digest to compare with.
    """
    known = {key: digest for key, digest in digests(settings).items() if like is None or key in digests(like)}

    def token(key: str, path: Any) -> Any:
        if key not in known:
            return path
        return f"{'run' if names_run(key) else imports.label(str(path))}#{str(known[key])[:8]}"

    content = {key: token(key, value) for key, value in settings.items() if not is_origin(key)}
    if isinstance(callbacks := settings.get("callbacks"), list):
        content["callbacks"] = [token(_callback_key(each), each) for each in callbacks]
    for key, path in networks.references(settings).items():
        if key not in networks.KEYS:
            place, name = key.split(".")[2:]
            methods = content[networks.METHODS] = list(content[networks.METHODS])
            methods[int(place)] = methods[int(place)] | {name: token(key, path)}
    if edits := settings.get(EDITED):
        content["edited"] = ", ".join(map(str, edits))
    return content


def digests(settings: Settings) -> dict[str, str]:
    recorded = settings.get(DIGESTS)
    return dict(recorded) if isinstance(recorded, Mapping) else {}


def code_digests(settings: Settings, keys: Iterable[str], on_disk: bool = False) -> dict[str, str]:
    """Those of the user's callbacks, and of the user's code that the settings `keys` name."""
    named = {**settings, **networks.references(settings)}
    references = {key: named.get(key) for key in keys}
    references |= {_callback_key(each): each for each in settings.get("callbacks", ())}
    found = {key: source_digest(each, on_disk) for key, each in references.items() if isinstance(each, str)}
    return {key: digest for key, digest in found.items() if digest is not None}


def changed_code(settings: Settings) -> list[str]:
    """The settings whose code now differs from what the run recorded. Code that cannot be found is left out."""
    recorded = digests(settings)
    today = code_digests(settings, [key for key in recorded if not names_run(key)])
    return [key for key, digest in today.items() if recorded.get(key, digest) != digest]


def run_digest(snapshot: Mapping[str, Any]) -> str:
    """Of a saved run's weights, and of what else decides how it plays."""
    digest = hashlib.sha256(repr((snapshot["seeds"], snapshot["settings"]["evaluation"]["greedy"])).encode())
    for name, tensor in sorted(snapshot["state"].items()):
        digest.update(name.encode() + tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def names_run(key: str) -> bool:
    return key.partition(".")[0] in ("opponents", "weights")


def is_origin(key: str) -> bool:
    return key.partition(".")[0] == ORIGIN


def _callback_key(reference: str) -> str:
    return f"callbacks.{imports.label(reference)}"
