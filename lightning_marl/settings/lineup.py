"""A line-up of methods by name, each with its own options, presets and schedules."""

from collections.abc import Callable, Sequence
from typing import Any

from lightning.pytorch import Callback

from lightning_marl.algorithms.lineup import Lineup
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.errors import ConfigError, OptionError, naming
from lightning_marl.settings import catalogue, networks
from lightning_marl.settings.catalogue import Flat
from lightning_marl.settings.methods import MethodEntry, read_methods, seat_methods
from lightning_marl.settings.network_options import add_networks
from lightning_marl.settings.opponents import SUPPLIED
from lightning_marl.settings.presets import shipped_sources
from lightning_marl.settings.schedules import add_schedules, build_schedules, schedule_class
from lightning_marl.settings.sources import OptionTable, Settings, Source
from lightning_marl.signatures import construct, signature

NAMING = "method", "seats"
OF_NETWORKS = tuple(f"{name}." for name in networks.NAMES)


class Entries:
    """Seats a line-up's members, by the entries of its option `methods`.

    Attributes:
        methods: each member's seats, and the value of every option that acts.
        sources: where those values came from.
        unused: the options that cannot act, with reasons.
    """

    def __init__(
        self, lineup: Lineup, methods: Sequence[str | dict[str, object]], shipped: Callable[[str], list[Source]] | None
    ) -> None:
        self.methods: list[MethodEntry] = []
        self.sources: list[Source] = []
        self.unused = dict.fromkeys(lineup.inherited, "none of these methods takes it from the line-up")
        self._scheduled: list[tuple[str, MethodEntry]] = []
        fixed = [seat for opponent in lineup.opponents for seat in opponent.seats]
        for entry in seat_methods(methods, lineup.game, fixed):
            if seats := [seat for seat in entry["seats"] if seat in lineup.seats]:
                name = entry["method"]
                try:
                    self._add(
                        lineup, entry, seats, shipped(name) if shipped else shipped_sources(name, None, {}, False)
                    )
                except ConfigError as error:
                    raise OptionError("methods", f"cannot seat {name}: {str(error).replace('model.', '')}") from error

    def schedules(self, lineup: Lineup, max_steps: int | None) -> list[Callback]:
        """The callbacks that the entries ask for. One without `steps` is fixed at `max_steps`."""
        callbacks = []
        for attribute, entry in self._scheduled:
            prefix = f"{attribute.partition('/')[0]}."
            entry[f"{prefix}steps"] = entry[f"{prefix}steps"] or max_steps
            options = {key.removeprefix(prefix): value for key, value in entry.items() if key.startswith(prefix)}
            try:
                callbacks.append(construct(schedule_class(), attribute, **options))
                callbacks[-1].attach(lineup)
            except OptionError as error:
                raise ConfigError(f"model.methods cannot seat {entry['method']}: {prefix}{error}") from error
        return callbacks

    def _add(self, lineup: Lineup, entry: MethodEntry, seats: list[int], shipped: list[Source]) -> None:
        """Seat one method. Its entry wins over its presets, and those over the line-up's values."""
        kind, table = catalogue.algorithm(entry["method"]).load(), OptionTable()
        common = signature(OffPolicy).options.keys() - lineup.inherited.keys()
        table.add_class("model", kind, skip=common | SUPPLIED)
        add_schedules(table, kind)
        if misplaced := sorted(entry.keys() & common):
            raise ConfigError(f"{misplaced[0]} is common to the line-up. Set it beside methods.")
        own, usual = (
            _as_settings({key: x for key, x in entry.items() if key not in NAMING}),
            _as_settings(lineup.inherited),
        )
        [inherited] = networks.without_replaced([Source("the line-up", "shipped", usual)], usual | own)
        add_networks(table, usual | own)
        settings = Settings(table, [inherited, *shipped, Source("its entry", "file", own)]).resolve()
        member = lineup.add_member(kind, seats, networks.gathered(settings.section("model")))
        schedules, unused = build_schedules(settings, member, None)
        unused |= {f"model.{name}": reason for name, reason in member.unused_options().items()}
        for key in unused.keys() & own.keys():
            if own[key] is not None:
                self.unused[f"methods.{key.removeprefix('model.')}"] = f"for {entry['method']}, {unused[key]}"

        resolved = {key: entry[key] for key in NAMING}
        acting = settings.values | dict.fromkeys(unused)
        for key, value in networks.without_orphans(acting).items():
            section, _, name = key.partition(".")
            if key in unused:
                if name == "end":  # It is saved as null, so that no shipped schedule comes back on.
                    resolved[key] = None
            elif section != "model":
                resolved[key] = value
            elif key in inherited.values and value == inherited.values[key]:
                # It is left out of the entry, so that a saved config's common value can still be changed.
                self.unused.pop(name, None)
            else:
                resolved[name] = value
        self.methods.append(resolved)
        self.sources += [source for key, source in settings.sources.items() if key not in unused]
        self._scheduled += [(f"{each.attribute}/seat_{seats[0]}", resolved) for each in schedules]


def _as_settings(options: dict[str, Any]) -> Flat:
    """Dotted names belong to schedules, but for a network's own options."""
    pairs = networks.spread(options.items(), networks.passed, "")
    return {key if "." in key and not key.startswith(OF_NETWORKS) else f"model.{key}": value for key, value in pairs}


def kind_of_actions(methods: Any, shipped: Callable[[str, Flat], list[Source]]) -> list[Source]:
    """The first of the methods' presets that picks the game's kind of action, if any does."""
    with naming("model"):
        entries = read_methods(methods) if methods else []
    for entry in entries:
        for source in reversed(shipped(entry["method"], {})):
            if "env.actions" in source.values:
                return [Source(source.name, "shipped", {"env.actions": source.values["env.actions"]})]
    return []
