"""Short names that say how sets of settings differ."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_marl import imports
from lightning_marl.settings import catalogue, networks

Names = str | Sequence[str]
Labels = Names | Mapping[str, str] | None
MAX_VALUE_LENGTH = 24
DIGEST = re.compile(r"#[0-9a-f]+$")
OBVIOUS_SECTIONS = ("model.", "env.", "trainer.", "evaluation.", "opponents.")


def distinguish(
    rivals: Sequence[Mapping[str, Any]], name_key: str, renamed: Mapping[str, str] | None = None
) -> list[str]:
    """For each, its name, and as few settings as tell it from the others of that name.

    A name such as MyGame#3fa9c2d1 keeps its digest only beside another version of that code.
    """
    full = [str(each[name_key]) for each in rivals]
    names = [(renamed or {}).get(name) or imports.label(name).partition("#")[0] for name in full]
    labels = list(names)
    for name in set(names):
        places = [place for place, each in enumerate(names) if each == name]
        keys = _telling_keys([rivals[place] for place in places])
        short = Counter(map(_short, keys))
        for place in places:
            present = [key for key in keys if rivals[place].get(key) is not None]
            version = ""
            if name_key in present and (digest := DIGEST.search(full[place])):
                version = digest[0]
                present.remove(name_key)
            values = {
                key: _brief(key, rivals[place][key], [rivals[each].get(key) for each in places]) for key in present
            }
            parts = [f"{key if short[_short(key)] > 1 else _short(key)}={value}" for key, value in values.items()]
            labels[place] = " ".join([name + version, *parts])
    counts, seen = Counter(labels), Counter[str]()
    for place, label in enumerate(labels):  # long values can be cut to the same text
        seen[label] += 1
        if counts[label] > 1:
            labels[place] += f" #{seen[label]}"
    return labels


def with_departures(label: str, settings: Mapping[str, Any]) -> str:
    """A name such as lola stands for certain choices, so its label shows any that the run made otherwise."""
    entry = catalogue.entries("alg").get(str(settings["algorithm"]))
    for key, usual in entry.settings.items() if entry else ():
        is_choice = key.startswith("model.") and isinstance(usual, str)
        if is_choice and settings.get(key, usual) != usual and f" {_short(key)}=" not in label:
            label += f" {_short(key)}={_cut(settings[key])}"
    return label


def as_names(value: Names) -> list[str]:
    """A lone name is a list of one."""
    return [value] if isinstance(value, str) else list(value)


def as_text(value: object) -> str:
    """A setting's value as one would type it."""
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)


def _telling_keys(rivals: Sequence[Mapping[str, Any]]) -> list[str]:
    """Picks the keys that split the rivals most, preferring a choice such as `policy` to numbers that follow."""
    keys = list(dict.fromkeys(key for settings in rivals for key in settings))
    values = {key: [as_text(settings.get(key)) for settings in rivals] for key in keys}
    named = {key for key in keys if any(isinstance(settings.get(key), str) for settings in rivals)}
    chosen: list[str] = []

    def parts(*extra: str) -> int:
        return len(set(zip(*(values[key] for key in (*chosen, *extra)), strict=True))) or 1

    while parts(best := max(keys, key=lambda key: (parts(key), key in named))) > parts():
        chosen.append(best)
    return sorted(chosen, key=keys.index)


def _short(key: str) -> str:
    return key.partition(".")[2] if key.startswith(OBVIOUS_SECTIONS) else key


def _brief(key: str, value: object, rivals: Sequence[object]) -> str:
    """A network goes by its class's name, unless other code has that name too."""

    def name(network: object) -> str:
        return imports.label(str(network)).partition("#")[0]

    is_clear = key in networks.KEYS and all(each == value or name(each) != name(value) for each in rivals)
    return _cut(name(value) if is_clear and isinstance(value, str) else value)


def _cut(value: object) -> str:
    text, half = " ".join(as_text(value).split()), MAX_VALUE_LENGTH // 2
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[: half - 1]}…{text[-half:]}"
