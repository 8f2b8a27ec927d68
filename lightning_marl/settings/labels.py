"""Short names that say how sets of settings differ, from each other and from what a method's name stands for."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from lightning_marl import imports
from lightning_marl.errors import OptionError
from lightning_marl.settings import catalogue, networks
from lightning_marl.signatures import signature

Names = str | Sequence[str]
Labels = Names | Mapping[str, str] | None
MAX_VALUE_LENGTH = 24
MAX_NAMED = 4  # methods in the name of a line-up's folder
DIGEST = re.compile(r"#[0-9a-f]+$")
OBVIOUS_SECTIONS = ("model.", "env.", "trainer.", "evaluation.", "opponents.")

# The options that make a method another one, with the words for each value.
# ANY stands for every number, where the method itself has none or 0. Otherwise a number only tunes it.
ANY = "*"
VARIANTS = {
    "model.share_weights": {"true": "shared weights", "team": "weights shared by team"},
    "model.objective": {
        "general": "own objectives",
        "zero_sum": "zero-sum objective",
        "team": "team objective",
        "mixed": "mixed objective",
    },
    "model.critic": {"own": "own critic", "actions": "critic of all actions", "all": "central critic"},
    "model.mixer": {"none": "no mixer", "vdn": "VDN mixer", "qmix": "QMIX mixer"},
    "model.actor_critic": {"true": "actor-critic", "false": "REINFORCE"},
    "model.other_actions": {"buffer": "others' stored actions"},
    "model.trace_decay": {ANY: "reward traces"},
    "model.envy_coef": {ANY: "envy"},
    "model.guilt_coef": {ANY: "guilt", "0.0": "no guilt"},
    "model.aux": {"false": "no auxiliary loss"},
}
# The options by which a file in conf/alg picks one method of its class. A label shows another value as it is typed.
CHOICES = ("model.rule", "model.wiring", "model.align_sum", "model.targets")
# A user's class takes its parent's presets, but is not imported to be named. So it is held against these values.
PLAIN: dict[str, Any] = {"model.share_weights": False, "model.objective": "general", "model.actor_critic": False}
PLAIN |= {"model.other_actions": "policy", "model.trace_decay": None, "model.aux": True, "model.mixer": "none"}
PLAIN |= {"model.envy_coef": 0, "model.guilt_coef": 0}


def distinguish(
    rivals: Sequence[Mapping[str, Any]], name_key: str, renamed: Mapping[str, str] | None = None
) -> list[str]:
    """For each, its name and variant, and as few settings as tell it from the others of that name and variant.

    A name such as MyGame#3fa9c2d1 keeps its digest only beside another version of that code.
    """
    full = [str(each[name_key]) for each in rivals]
    lineups = [_lineup_label(each) if name_key == "algorithm" else "" for each in rivals]
    rivals = [_by_seat(each) if lineup else each for each, lineup in zip(rivals, lineups, strict=True)]
    usual = [lineup or imports.label(name).partition("#")[0] for name, lineup in zip(full, lineups, strict=True)]
    names = [(renamed or {}).get(name) or label for name, label in zip(full, usual, strict=True)]
    labels = list(names)
    variants = [_variant(each) if name_key == "algorithm" else "" for each in rivals]
    kinds = list(zip(names, variants, strict=True))
    for name, variant in set(kinds):
        places = [place for place, each in enumerate(kinds) if each == (name, variant)]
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
            labels[place] = " ".join([name + version + variant, *parts])
    counts, seen = Counter(labels), Counter[str]()
    for place, label in enumerate(labels):  # long values can be cut to the same text
        seen[label] += 1
        if counts[label] > 1:
            labels[place] += f" #{seen[label]}"
    return labels


def method_label(settings: Mapping[str, Any]) -> str:
    """What a run's method is called on its own, such as "ippo (shared weights)" or "lola vs ippo"."""
    return _lineup_label(settings) or imports.label(str(settings["algorithm"])) + departures(settings)


def short_name(settings: Mapping[str, Any]) -> str:
    """A run's method and game in one word, such as lola_vs_ippo-ipd."""
    methods = [entry["method"] for entry in _entries(settings)] or [settings["algorithm"]]
    return f"{'_vs_'.join(map(imports.label, methods[:MAX_NAMED]))}-{imports.label(settings['game'])}"


def departures(settings: Mapping[str, Any]) -> str:
    """What follows the algorithm's name in a label. It is empty if the run is what that name stands for."""
    return with_choices(_variant(settings), settings)


def with_choices(label: str, settings: Mapping[str, Any]) -> str:
    """A name such as lola stands for certain choices, so its label shows any that the run made otherwise."""
    for key, usual in choices_of(str(settings["algorithm"])).items():
        if settings.get(key, usual) != usual and f" {_short(key)}=" not in label:
            label += f" {_short(key)}={_cut(settings[key])}"
    return label


def choices_of(algorithm: str) -> dict[str, Any]:
    """Those of `CHOICES` that a built-in name stands for, with their values."""
    entry = catalogue.entries("alg").get(algorithm)
    return {key: value for key, value in entry.settings.items() if key in CHOICES} if entry else {}


def require_labels(labels: Sequence[str], usual: Sequence[str]) -> None:
    """Refuse `labels` that cannot stand for the `usual` ones, each for one."""
    if len(labels) != len(usual):
        raise OptionError("labels", f"needs one name for each of {', '.join(usual)}; got {len(labels)}.")
    for label, count in Counter(labels).items():
        if count > 1 or not label.strip():
            raise OptionError("labels", f"must be distinct and not blank; got {label!r}{' twice' * (count > 1)}.")


def as_names(value: Names) -> list[str]:
    """A lone name is a list of one."""
    return [value] if isinstance(value, str) else list(value)


def as_text(value: object) -> str:
    """A setting's value as one would type it."""
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)


def first_difference(key: str, old: object, new: object) -> tuple[object, ...]:
    """The two values of a changed setting. Of a line-up's entries, only what first tells them apart."""
    both = _entries({key: old}), _entries({key: new})
    seatings = tuple(", ".join(f"{x['method']} in seats {x['seats']}" for x in entries) for entries in both)
    if not all(both):
        return old, new
    if seatings[0] != seatings[1]:
        return seatings
    for was, now in zip(*both, strict=True):
        for name in (name for name in was | now if was.get(name) != now.get(name)):
            return tuple(f"{x['method']} with {name} {as_text(x.get(name))}" for x in (was, now))
    return old, new


def _entries(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A line-up's entries in the order of their seats, if a run has resolved them."""
    entries = settings.get(networks.METHODS)
    if isinstance(entries, list) and all(isinstance(x, dict) and {"method", "seats"} <= x.keys() for x in entries):
        return sorted(entries, key=lambda entry: entry["seats"])
    return []


def _lineup_label(settings: Mapping[str, Any]) -> str:
    """Each seat's method in turn, such as "iql vs 2×maddpg". It is empty for a run of any other algorithm."""
    by_seat: dict[int, tuple[int, str]] = {}
    for entry in _entries(settings):
        own = {f"model.{name}": value for name, value in entry.items()} | {"algorithm": entry["method"]}
        common = {key: value for key, value in settings.items() if key != networks.METHODS}
        name = imports.label(entry["method"]).partition("#")[0]
        by_seat |= dict.fromkeys(entry["seats"], (entry["seats"][0], name + departures(common | own)))
    runs = [(len(list(same)), name) for (_, name), same in groupby(by_seat[seat] for seat in sorted(by_seat))]
    return " vs ".join(f"{count}×{name}" if count > 1 else name for count, name in runs)


def _by_seat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With a setting such as model.seat_1.lr for each value in a line-up's entries."""
    own = {f"model.seat_{x['seats'][0]}.{name}": value for x in _entries(settings) for name, value in x.items()}
    return {key: value for key, value in settings.items() if key != networks.METHODS} | own


def _variant(settings: Mapping[str, Any]) -> str:
    """Such as " (shared weights)", whether a preset or the user chose it."""
    usual, said = _usual(str(settings["algorithm"])), []
    for key, words in VARIANTS.items():
        if key in usual and settings.get(key) not in (None, usual[key]):
            said.append(words.get(as_text(settings[key]), None if usual[key] else words.get(ANY)))
    return f" ({text})" if (text := ", ".join(filter(None, said))) else ""


def _usual(algorithm: str) -> Mapping[str, Any]:
    """The options that a name stands for: its class's defaults, under its file in conf/alg."""
    if (entry := catalogue.entries("alg").get(algorithm)) is None:
        return PLAIN
    usual = {f"model.{name}": option.default for name, option in signature(entry.load()).options.items()}
    if algorithm == "copg":  # Its default is null, which only adds a check that the game is zero-sum.
        usual["model.objective"] = "zero_sum"
    return usual | entry.settings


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
