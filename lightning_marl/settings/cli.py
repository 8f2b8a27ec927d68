"""Merging, checking and instantiating a run's settings with LightningCLI."""

import difflib
import os
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from lightning.pytorch import Callback
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import Logger

from lightning_marl import checks, imports
from lightning_marl.algorithms.base import MAX_SEEDS, Algorithm
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.envs.contract import require_no_state, require_shapes
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError, IdleOptionError, OptionError
from lightning_marl.files import expanded
from lightning_marl.policies.policy import Policy
from lightning_marl.runs.run import Run
from lightning_marl.settings import catalogue
from lightning_marl.settings.catalogue import Flat, flatten, import_class, is_outside, nest
from lightning_marl.settings.declared import as_declared
from lightning_marl.settings.games import build_game, code_keys
from lightning_marl.settings.loggers import build_loggers, stays_in_folder
from lightning_marl.settings.opponents import OPPONENTS, Snapshot, fixed_seats, float_type, split_opponents
from lightning_marl.settings.options import EVERY_GAME, REQUIRED, SUPPLIED
from lightning_marl.settings.origin import BUDGETS, DIGESTS, ORIGIN, code_digests, is_origin, run_digest
from lightning_marl.settings.samplers import attach_sampler
from lightning_marl.settings.signatures import Signature, signature
from lightning_marl.settings.trainer import Trainer, device_type
from lightning_marl.settings.values import checked_value, gather_entries, interpolate, is_text, read_value
from lightning_marl.upgrade import FORMAT

T = TypeVar("T")
Start = Literal["new", "again", "resume"]
CALLBACKS = "callbacks"  # the user's own, each with its class's name as its section
LOGGER = "trainer.logger"  # kept from the parser, which would import any class that it names
BUDGET, WANDB_MODE = "trainer.max_steps", "wandb.mode"
SYNONYMS = {"learning_rate": "lr", "max_epochs": "max_steps", "epochs": "max_steps", "gpus": "devices"}
SYNONYMS |= {"lr_actor": "lr", "lr_reward": "gift_lr", "lr_cost": "cost_lr", "lr_v": "critic_lr", "lr_opp": "model_lr"}
SYNONYMS |= {"r_multiplier": "max_gift", "reg_coeff": "cost_coef", "n_agents": "num_agents"}
SYNONYMS |= {"n_pars": "particles", "nego_round": "rounds", "prior_reg": "prior_coef", "con": "peak"}
SYNONYMS |= {"model_names_setting": "methods", "nodes": "num_nodes"}
ELSEWHERE = {
    "alg": "Name the algorithm as the first word after fit, or as 'algorithm' in a file.",
    "env": "Name the game as the second word after fit, or as 'game' in a file.",
    "callback": "Give --callback on the command line, or a list 'callbacks' in a file.",
    "allow": "Give --allow on the command line: a file cannot consent for you.",
    "ckpt_path": "Use --resume or --weights.",
    **{flag: f"Give --{flag} on the command line." for flag in ("out", "config", "resume", "auto_resume")},
}


class Setup(LightningCLI):
    """The algorithm and callbacks for a pair of names and the user's settings. It writes nothing.

    Args:
        given: the user's own settings. One that cannot act is refused.
        saved: an earlier run's settings. As with a preset, one that cannot act is dropped.
        held: saved runs for fixed seats, by name. Any other is read from its path.
        typed: the keys of `given` that came from the user directly, and not from a file.
        start: `new` for a run that `saved` are at most a pattern for, `again` if the request has begun a run before,
            and `resume` if `saved` are the whole settings of a run that goes on.

    Attributes:
        settings: every resolved setting, as config.yaml holds it.
        request: the options that the user has set, as request.json holds them.
    """

    model: Algorithm
    request: dict[str, str]

    def __init__(
        self,
        algorithm: str,
        game: str,
        given: Flat,
        saved: Flat,
        held: dict[str, Snapshot],
        typed: Collection[str],
        start: Start,
    ) -> None:
        self._typed, self._start = set(typed), start
        self._budgets = read_value(BUDGETS, saved.get(BUDGETS, saved.get(BUDGET)), list[int] | None) or []
        saved = {key: value for key, value in saved.items() if not is_origin(key)}
        self._names = {"algorithm": algorithm, "game": game}
        self._given, self._dropped = set(given), set[str]()
        self._opponents, self._chosen = split_opponents(saved | given)
        self._held = dict(held)
        self._logger = read_value(LOGGER, self._chosen.pop(LOGGER, None), object)
        self._sampler = self._chosen.pop("sampler", None)
        self._game_class = import_class(catalogue.game(game).class_path)
        self._extra_callbacks: list[str] = self._chosen.pop(CALLBACKS, [])
        self._schedule_class = import_class(catalogue.base()["schedule"])
        self._algorithm_class = import_class(catalogue.algorithm(algorithm).class_path)
        budget = read_value(BUDGET, self._chosen.get(BUDGET), int)
        if self._budgets and start != "resume" and budget != self._budgets[-1]:
            self.forget_lengths(self._budgets[0])
            self._budgets = []
        self._callback_classes = self._find_callbacks()
        self._classes = {"model": self._algorithm_class, "env": self._game_class, "trainer": Trainer}
        self._classes |= self._callback_classes
        self._signatures = {name: signature(kind, name) for name, kind in self._classes.items() if is_outside(kind)}
        super().__init__(
            self._algorithm_class,
            trainer_class=Trainer,
            seed_everything_default=False,
            parser_kwargs={"exit_on_error": False},
            args={},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--seed", type=int, default=0)
        parser.add_argument("--seeds", type=int, default=1)
        parser.add_argument("--weights", type=str | None)
        for section, kind in self._classes.items():
            own = self._signatures.get(section, Signature())
            skipped = {*SUPPLIED.get(section, ()), *own.fixed, *(option.name for option in own.converted)}
            parser.add_class_arguments(kind, section, skip=skipped)
            for option in own.converted:
                usual = {"required": True} if option.default is REQUIRED else {"default": option.default}
                parser.add_argument(f"--{section}.{option.name}", type=own.hints[option.name], **usual)
        taken = {action.dest for action in parser._actions}
        for option in EVERY_GAME:
            if f"env.{option.name}" in taken:
                raise ConfigError(f"{self._game_class.__name__} cannot define {option.name}, which every game has.")
            parser.add_argument(f"--env.{option.name}", type=type(option.default), default=option.default)
        for section in self._algorithm_class.schedulable:
            if f"model.{section}" not in taken:  # a subclass has fixed what its base class lets move
                continue
            parser.add_argument(f"--{section}.end", type=float | None)
            parser.add_class_arguments(self._schedule_class, section, skip={"attribute", "end"})

    def parse_arguments(self, parser: LightningArgumentParser, args: object) -> None:
        defaults = flatten(parser.get_defaults().as_dict())
        hints = {action.dest: getattr(action, "_typehint", None) for action in parser._actions}
        hints = {key: hint for key, hint in hints.items() if hint is not None and key != "seed_everything"}
        sections = {key.partition(".")[0] for key in hints if "." in key}
        # A section whose lines are all commented out reads as null.
        chosen = {key: value for key, value in self._chosen.items() if not (key in sections and value is None)}
        chosen = gather_entries(chosen, hints)
        for key in chosen.keys() - hints.keys():
            raise ConfigError(self._explain_unknown(key, [*hints, LOGGER, "sampler", f"{OPPONENTS}.AGENT"]))
        chosen = {key: read_value(key, value, hints[key]) for key, value in chosen.items()}
        layers = self.shipped_settings(chosen) | chosen
        self._set = layers.keys() - self._dropped
        for action in parser._actions:
            if action.required and action.dest not in self._set:
                raise ConfigError(f"{action.dest} has no default, so it needs a value.")
        merged = {key: read_value(key, layers[key], hints[key]) if key in self._set else defaults[key] for key in hints}
        resolved = interpolate({key: value for key, value in merged.items() if not is_text(hints[key])})
        self.config = parser.get_defaults()
        for key in filter(self._set.__contains__, hints):
            self.config[key] = checked_value(key, resolved.get(key, merged[key]), hints[key])
        self.config["trainer.precision"] = int(str(self.config["trainer.precision"])[:2])
        # A default's tuple would differ from the list that config.yaml gives back, and look like a change on resuming.
        values = {key: self.config[key] for key in hints}
        self._flat: Flat = {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}

    def instantiate_classes(self) -> None:
        self._require_consent()
        game = self._build("env", lambda **options: build_game(self._game_class, **options))
        attach_sampler(game, self._sampler, self._section("env"))
        require_shapes(game, float_type(self._flat["trainer.precision"]))
        require_no_state(game)
        # A Unity scene fixes the number of copies, which is known only once it is built.
        if "model.num_envs" in self._flat.keys() - self._chosen.keys() and (usual := game.usual_copies):
            self._chosen["model.num_envs"] = self._flat["model.num_envs"] = usual
        seeds = {key: self._flat[key] for key in ("seed", "seeds")}
        run = seeds | {OPPONENTS: self._fixed_seats(game)}
        self.model = self._build("model", lambda **options: self._able_model(game, **run, **options))
        self.model.held_opponents = self._held
        self.schedules: list[Any] = list(self._schedules())
        self.callbacks: list[Callback] = [
            *self.schedules,
            *(self._attached(key, kind) for key, kind in self._callback_classes.items()),
        ]
        trainer = self.build_trainer(Path())
        with _naming("model"):
            self.model.check_trainer(trainer)
        self.model.settings = self.settings = nest(
            {"format": FORMAT, **self._names, **self._flat, LOGGER: self._logger, "sampler": self._sampler}
            | {f"{OPPONENTS}.{agent}": name for agent, name in self._opponents.items()}
            | ({CALLBACKS: self._extra_callbacks} if self._extra_callbacks else {})
            | self._origin()
        )

    def code_digests(self, on_disk: bool = False) -> dict[str, str]:
        named = {key: name for key, name in self._names.items() if catalogue.is_reference(name)}
        named |= {key: self._flat[key] for key in sorted(code_keys(self._game_class))}
        return code_digests(named | {CALLBACKS: self._extra_callbacks}, named, on_disk)

    def forget_lengths(self, first_budget: int) -> None:
        """Drop the saved lengths of the schedules that only followed another run's `max_steps`."""
        for key in {f"{section}.steps" for section in self._algorithm_class.schedulable} - self._given:
            if self._chosen.get(key) == first_budget:
                del self._chosen[key]

    def shipped_settings(self, chosen: Flat) -> Flat:
        return catalogue.shipped_settings(self._names["algorithm"], self._names["game"], chosen)

    def build_model(self, game: Game, **options: Any) -> Algorithm:
        model: Algorithm = self._algorithm_class(game, **as_declared(self._algorithm_class, options))
        return model

    @property
    def device_type(self) -> str:
        return device_type(self._flat["trainer.accelerator"])

    def build_trainer(
        self, folder: Path, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
    ) -> Trainer:
        with _naming("trainer"):
            return Trainer(
                **self._section("trainer"),
                logger=[*build_loggers(self._logger, folder), *loggers],
                callbacks=[*self.callbacks, *callbacks],
                default_root_dir=folder,
            )

    def _require_consent(self) -> None:
        with _naming("trainer"):
            local = stays_in_folder(self._logger)
        if not local:
            effect = "may write outside the run's folder or use the network"
            imports.require_consent_to(LOGGER, self._logger, LOGGER in self._typed, effect)
        if self._flat[WANDB_MODE] == "online" != os.environ.get("WANDB_MODE"):
            imports.require_consent_to(WANDB_MODE, "online", WANDB_MODE in self._typed, "would upload the run")

    def _able_model(self, game: Game, **options: Any) -> Algorithm:
        model = self.build_model(game, **options)
        if isinstance(model, OffPolicy):
            if self._start == "new":
                model.check_game()
            model.check_length(self._flat[BUDGET])
        return model

    def _origin(self) -> Flat:
        found = self.code_digests()
        found |= {
            f"{OPPONENTS}.{agent}": run_digest(self._held[name])
            for agent, name in self._opponents.items()
            if name in self._held
        }
        # A run that has begun no longer needs these weights, so they may be gone.
        if (weights := self._flat["weights"]) and self._start != "resume" and expanded(weights).exists():
            found["weights"] = run_digest(Run(weights)._snapshot)
        budgets = list(dict.fromkeys([*self._budgets[:1], self._flat[BUDGET]]))
        follows = any(each.steps == budgets[0] for each in self.schedules)
        return {key: value for key, value in ((DIGESTS, found), (BUDGETS, budgets * follows)) if value}

    def _find_callbacks(self) -> dict[str, Any]:
        """The user's come first, so that a step's checkpoint holds what they did in it."""
        usual = {key: import_class(path) for key, path in catalogue.base()["callbacks"].items()}
        taken = {"model", "env", "trainer", OPPONENTS, ORIGIN, "sampler", *usual, *self._algorithm_class.schedulable}
        extra = {}
        for reference in self._extra_callbacks:
            kind, section = catalogue.concrete_class(reference, Callback), imports.label(reference)
            if section in taken or section in extra:
                raise ConfigError(f"{reference} cannot be a callback here: the section {section} is taken.")
            extra[section] = kind
        return extra | usual

    def _fixed_seats(self, game: Game) -> list[Policy]:
        def find(name: str) -> Snapshot:
            if name not in self._held:
                self._held[name] = Run(name)._snapshot
            return self._held[name]

        with _naming("model"):
            first, count = self._flat["seed"], checks.count("seeds", self._flat["seeds"], high=MAX_SEEDS)
        dtype = float_type(self._flat["trainer.precision"])
        return fixed_seats(game, self._opponents, range(first, first + count), dtype, find)

    def _section(self, section: str) -> dict[str, Any]:
        return dict(nest(self._flat).get(section, {}))

    def _build(self, section: str, factory: Callable[..., T]) -> T:
        """A preset's value that the user's other choices leave idle is dropped; the user's own is refused."""
        with _naming(section):
            while True:
                try:
                    return factory(**self._section(section))
                except IdleOptionError as error:
                    key = f"{section}.{error.option}"
                    if key in self._given or key not in self._set:
                        raise
                    self._dropped.add(key)
                    self.parse_arguments(self.parser, None)

    def _attached(self, section: str, factory: Callable[..., Any]) -> Callback:
        callback = self._build(section, lambda **options: factory(**as_declared(factory, options)))
        if hasattr(callback, "attach"):
            with _naming(section):
                callback.attach(self.model)
        return callback  # type: ignore[no-any-return]

    def _schedules(self) -> Iterator[Callback]:
        for section in self._algorithm_class.schedulable:
            if f"{section}.end" not in self._flat:
                continue
            if self._is_scheduled(section):
                # Saved as a number, so that extending the run does not stretch the schedule.
                if self._flat[f"{section}.steps"] is None:
                    steps = max(1, self._flat["trainer.max_steps"])
                    self._chosen[f"{section}.steps"] = self._flat[f"{section}.steps"] = steps
                yield self._attached(section, lambda name=section, **rest: self._schedule_class(name, **rest))
                continue
            why = f"until {section}.end is set" if section in self.model.schedulable else f"as {section} has none here"
            for key in (f"{section}.{name}" for name in self._section(section)):
                default = self.parser.get_default(key) if not key.endswith(".end") else None
                if key in self._given and self._flat[key] != default:
                    raise ConfigError(f"{key} has no effect {why}.")
                self._dropped.add(key)
                self._flat[key] = default

    def _is_scheduled(self, section: str) -> bool:
        """A preset's schedule must not raise a value that the user has set below its end."""
        end, start = self._flat[f"{section}.end"], self._flat[f"model.{section}"]
        if end is None or section not in self.model.schedulable:
            return False
        moving = [value for value in (start if isinstance(start, list) else [start]) if value]  # 0 freezes an agent
        return f"{section}.end" in self._chosen or bool(min(moving, default=0) > end)

    def _explain_unknown(self, key: str, known: list[str]) -> str:
        section, _, name = key.rpartition(".")
        if name in (fixed := self._signatures.get(section, Signature()).fixed):
            return f"{key} cannot be set: {fixed[name]}"
        if key in ELSEWHERE:
            return f"{key} is not a setting. {ELSEWHERE[key]}"
        same_name = [each for each in known if each.rpartition(".")[2] == SYNONYMS.get(name, name)]
        inside = [each for each in known if each.startswith(f"{key}.")]
        if inside and not same_name:
            return f"{key} is a section: set one of its options, such as {inside[0]}."
        nearest = same_name or difflib.get_close_matches(
            key, [*known, "out", "config", "resume", "print_config"], 1, 0.5
        )
        guess = f" Did you mean {nearest[0]}?" if nearest else ""
        pair = shlex.join([*self._names.values(), *(f"--callback={each}" for each in self._extra_callbacks)])
        return f"there is no option {key}.{guess}\nList them with: lightning-marl fit {pair} --help"


@contextmanager
def _naming(section: str) -> Iterator[None]:
    """Name options in errors as the user writes them."""
    try:
        yield
    except OptionError as error:
        prefix = "" if error.option in ("seed", "seeds", OPPONENTS) else f"{section}."
        raise ConfigError(f"{prefix}{error}") from error
