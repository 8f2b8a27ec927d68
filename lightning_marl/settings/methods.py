"""Reading a line-up's methods: names, entries with options, and the short forms of the GR2 scripts."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lightning_marl.algorithms.lineup import Lineup
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError, suggestion
from lightning_marl.settings import catalogue, networks
from lightning_marl.settings.sources import as_setting

# An entry holds a `method`, its `seats`, its options, and those of its schedules, such as "noise.end".
MethodEntry = dict[str, Any]
Methods = Sequence[str | dict[str, object]]


def read_methods(methods: Methods) -> list[MethodEntry]:
    if not (methods := _listed(methods)):
        raise OptionError("methods", "must name at least one method.")
    return [_entry(each) for each in _short_form(methods) or methods]


def seat_methods(methods: Methods, game: Game, fixed: Collection[int] = ()) -> list[MethodEntry]:
    """One entry for each group of agents that learn alike, with their `seats`. The `fixed` seats need no entry."""
    entries, agents = read_methods(methods), game.num_agents
    if any("seats" in entry for entry in entries):
        groups = [as_setting("seats", entry.get("seats", []), list[int]) for entry in entries]
        listed = [seat for group in groups for seat in group]
        if not all(groups) or sorted([*listed, *set(fixed).difference(listed)]) != list(range(agents)):
            raise OptionError("methods", f"must give each of the seats 0 to {agents - 1} to one entry; got {groups}.")
        return [entry | {"seats": sorted(group)} for entry, group in zip(entries, groups, strict=True)]
    if len(entries) == 2 <= agents and (agents > 2 or _short_form(_listed(methods))):
        entries = [entries[side] for side in _sides(game)]
    elif len(entries) == 1:
        entries *= agents
    elif len(entries) != agents:
        raise OptionError("methods", f"takes one method, two, or one for each of {agents} agents; got {len(entries)}.")
    distinct = [entry for seat, entry in enumerate(entries) if entries.index(entry) == seat]
    return [entry | {"seats": [seat for seat in range(agents) if entries[seat] == entry]} for entry in distinct]


def _listed(methods: Methods) -> Methods:
    return networks.spread_entries(networks.listed_methods(methods), networks.passed)  # type: ignore[no-any-return]


def _short_form(methods: Methods) -> list[str]:
    """The names in a single word such as PR2AC2_MADDPG, if that is what was given."""
    word = methods[0]
    if len(methods) == 1 and isinstance(word, str) and _plain(word) not in catalogue.entries("alg"):
        return word.split("_")
    return []


def _sides(game: Game) -> list[int]:
    """1 for the adversaries, or if there are none for all but the first agent."""
    adversaries = [int(agent.startswith("adversary")) for agent in game.agents]
    return adversaries if 0 < sum(adversaries) < game.num_agents else [0] + [1] * (game.num_agents - 1)


def _entry(given: object) -> MethodEntry:
    entry = catalogue.flatten(dict(given)) if isinstance(given, Mapping) else {"method": given}
    name = entry.pop("method", None)
    if not isinstance(name, str):
        raise OptionError("methods", f"takes names, or entries such as {{method: gr2, k: 3}}; got {given!r}.")
    if found := re.fullmatch(r"pr2ac(g?)(\d+)", _plain(name)):
        mixture, k = bool(found[1]), int(found[2])
        if mixture and k < 2:
            raise OptionError("methods", f"cannot have {name!r}: a mixture needs two levels or more.")
        if mixture:
            entry = {"mixture": True} | entry
        return {"method": "gr2" if k else "pr2", "k": k} | entry
    if catalogue.is_reference(name) and _can_join(name):
        return {"method": name} | entry
    if _plain(name) not in catalogue.entries("alg") or not _can_join(_plain(name)):
        known = [*filter(_can_join, catalogue.entries("alg")), "PR2AC<k>", "PR2ACG<k>"]
        raise OptionError("methods", f"cannot have {name!r}. {suggestion(name, known)}")
    return {"method": _plain(name)} | entry


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")


def _can_join(name: str) -> bool:
    return not issubclass(catalogue.algorithm(name).load(), Lineup)
