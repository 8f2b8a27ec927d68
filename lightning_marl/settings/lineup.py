"""A line-up of methods by name, each with its own options, presets and schedules."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lightning.pytorch import Callback

from lightning_marl import checks
from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.lineup import LineupLearner
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError, IdleOptionError, OptionError
from lightning_marl.settings import catalogue
from lightning_marl.settings.catalogue import Flat, import_class
from lightning_marl.settings.cli import Setup
from lightning_marl.settings.methods import Entry, read_methods, seat_methods
from lightning_marl.settings.options import documented_options
from lightning_marl.settings.values import checked_value, constructor_hints

NAMING = "method", "seats"


class Lineup(LineupLearner):
    """A replay method for each agent. Agents with equal entries learn together, as one tensor.

    The options of collection and replay are common. Those of the networks, `gamma`, `tau` and `reward_scale` hold
    for every method whose entry does not set them.

    Args:
        methods: one for all, one per agent, or two: the second for the adversaries, or else for all but agent 0.
            Each is a name, or an entry such as {method: gr2, k: 3, noise.end: 0}, which may list its `seats`.
            PR2AC2_MADDPG is a short form.
    """

    def __init__(
        self,
        game: Game,
        *,
        methods: Sequence[str | dict[str, object]] = ("maddpg", "ddpg"),
        shipped: Callable[[str], Flat] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self._schedules: list[tuple[str, Entry]] = []
        self._unused = set(self.inherited)
        self.methods: list[Entry] = []  # with their seats, and every option resolved
        for entry in seat_methods(methods, game):
            if seats := [seat for seat in entry["seats"] if seat in self.seats]:
                usual = shipped(entry["method"]) if shipped else catalogue.algorithm(entry["method"]).settings
                try:
                    self.methods.append(self._add(entry, seats, usual))
                except ConfigError as error:
                    raise OptionError("methods", f"cannot seat {entry['method']}: {error}") from error
        self.refuse_changed("on any of these methods", **{name: self.inherited[name] for name in self._unused})

    def schedules(self, max_steps: int | None = None) -> list[Callback]:
        """The callbacks that the entries ask for. One without `steps` is fixed at `max_steps`."""
        callbacks, kind = [], import_class(catalogue.base()["schedule"])
        for attribute, entry in self._schedules:
            name = attribute.partition("/")[0]
            if entry[f"{name}.steps"] is None:
                entry[f"{name}.steps"] = max_steps
            try:
                callbacks.append(kind(attribute, **_section(entry, name)))
                callbacks[-1].attach(self)
            except OptionError as error:
                raise ConfigError(f"model.methods cannot seat {entry['method']}: {name}.{error}") from error
        return callbacks

    def _add(self, entry: Entry, seats: list[int], shipped: Flat) -> Entry:
        """Seat one method. A shipped or inherited value that cannot act is dropped; the entry's own is refused."""
        class_path = catalogue.algorithm(entry["method"]).class_path
        kind, common = import_class(class_path), constructor_hints(OffPolicy).keys()
        defaults = _defaults(class_path)
        defaults = {name: value for name, value in defaults.items() if name in self.inherited or name not in common}
        hints = {name: constructor_hints(kind)[name] for name in defaults}
        scheduled = [name for name in kind.schedulable if name in hints]
        schedule = import_class(catalogue.base()["schedule"])
        for option in _defaults(catalogue.base()["schedule"]):
            hints |= {f"{name}.{option}": constructor_hints(schedule)[option] for name in scheduled}
        hints |= {f"{name}.end": float | None for name in scheduled}
        for key in entry.keys() & common - hints.keys():
            raise ConfigError(f"{key} is common to the line-up. Set model.{key}.")
        own = {checks.choice("an option", key, hints): value for key, value in entry.items() if key not in NAMING}
        own = {key: checked_value(key, value, hints[key]) for key, value in own.items()}

        usual = self.inherited | {key: value for key, value in _section(shipped, "model").items() if key in defaults}
        while True:
            options = defaults | usual | {key: value for key, value in own.items() if key in defaults}
            try:
                member = self.add_member(kind, seats, options)
                break
            except IdleOptionError as error:
                if error.option in own or error.option not in usual:
                    raise
                del usual[error.option]
        # What follows the line-up is left out, so that a saved config's common values can still be changed.
        follows = {key for key, value in self.inherited.items() if options[key] == value}
        unsaved = follows | self.inherited.keys() - usual.keys() - own.keys()
        self._unused -= follows
        resolved = {key: entry[key] for key in NAMING} | {key: options[key] for key in options if key not in unsaved}
        for name in scheduled:
            resolved |= self._schedule(name, member, _section(own, name), _section(shipped, name))
            if resolved[f"{name}.end"] is not None:
                self._schedules.append((f"{name}/seat_{seats[0]}", resolved))
        return resolved

    @staticmethod
    def _schedule(name: str, member: OffPolicy, own: Flat, shipped: Flat) -> Flat:
        """A shipped schedule must not raise a value that the entry has set below its end."""
        options = _defaults(catalogue.base()["schedule"]) | shipped | own
        acts = name in member.schedulable and options["end"] is not None
        if acts and ("end" in own or getattr(member, name) > options["end"]):
            return {f"{name}.{option}": value for option, value in options.items()}
        for option in (option for option, value in own.items() if value is not None):
            why = f"until {name}.end is set" if name in member.schedulable else f"as it has no {name} here"
            raise ConfigError(f"{name}.{option} has no effect {why}.")
        return {f"{name}.end": None}


class LineupSetup(Setup):
    """Gives each method its presets for this game, and saves the entries in full."""

    model: Lineup

    def shipped_settings(self, chosen: Flat) -> Flat:
        """The methods' presets pick the kind of action, unless the user has."""
        try:
            names = (
                [entry["method"] for entry in read_methods(chosen["model.methods"])]
                if chosen.get("model.methods")
                else []
            )
        except OptionError as error:
            raise ConfigError(f"model.{error}") from error
        theirs = (catalogue.shipped_settings(name, self._names["game"]) for name in names)
        kinds = [settings["env.actions"] for settings in theirs if "env.actions" in settings]
        actions = {"env.actions": kinds[0]} if kinds else {}
        return super().shipped_settings(actions | chosen) | actions

    def forget_lengths(self, first_budget: int) -> None:
        def is_kept(key: str, value: object) -> bool:
            return not (str(key).endswith(".steps") and value == first_budget)

        super().forget_lengths(first_budget)
        if "model.methods" not in self._given and isinstance(entries := self._chosen.get("model.methods"), list):
            self._chosen["model.methods"] = [
                {key: value for key, value in entry.items() if is_kept(key, value)}
                if isinstance(entry, dict)
                else entry
                for entry in entries
            ]

    def build_model(self, game: Game, **options: Any) -> Algorithm:
        def shipped(name: str) -> Flat:
            settings = catalogue.shipped_settings(name, self._names["game"], played)
            return {key: value for key, value in settings.items() if not (key.startswith("model.") and key in chosen)}

        chosen = set(self._chosen)
        played = {key: value for key, value in self._flat.items() if key.startswith("env.")}
        model: Lineup = self._algorithm_class(game, shipped=shipped, **options)
        self._flat["model.methods"] = self._chosen["model.methods"] = model.methods
        return model

    def _schedules(self) -> Iterator[Callback]:
        yield from super()._schedules()
        yield from self.model.schedules(self._flat["trainer.max_steps"])


def _defaults(class_path: str) -> Flat:
    options = documented_options(class_path)
    return {each.name: list(each.default) if isinstance(each.default, tuple) else each.default for each in options}


def _section(settings: Flat, section: str) -> Flat:
    return {key.removeprefix(f"{section}."): value for key, value in settings.items() if key.startswith(f"{section}.")}
