"""Every option that a request can set, from the signatures of the classes that it names."""

import shlex
from typing import Annotated, Any, Literal

from pydantic import Field

from lightning_marl import imports
from lightning_marl.algorithms.base import MAX_SEEDS
from lightning_marl.algorithms.lineup import Lineup
from lightning_marl.errors import ConfigError
from lightning_marl.settings import catalogue
from lightning_marl.settings.games import add_game
from lightning_marl.settings.lineup import add_common_options
from lightning_marl.settings.network_options import add_networks
from lightning_marl.settings.networks import KEYS, METHODS, references
from lightning_marl.settings.opponents import OPPONENTS, SUPPLIED
from lightning_marl.settings.origin import ORIGIN
from lightning_marl.settings.request import CALLBACKS, Request, callback_class
from lightning_marl.settings.schedules import add_schedules
from lightning_marl.settings.sources import OptionTable
from lightning_marl.settings.trainer import add_trainer
from lightning_marl.signatures import Option, signature

OF_THE_RUN = {
    "seed": Option(Annotated[int, Field(ge=0, le=2**53)], 0, "the first seed."),
    "seeds": Option(Annotated[int, Field(ge=1, le=MAX_SEEDS)], 1, "how many seeds train together, from the first on."),
    "weights": Option(str | None, None, "a run folder or a checkpoint whose networks to start from."),
    "preset": Option(Literal["auto", "none"], "auto", "take the presets that apply, or none."),
}
ELSEWHERE = {
    "alg": "name the algorithm as the first word after fit, or as 'algorithm' in a file.",
    "env": "name the game as the second word after fit, or as 'game' in a file.",
    "callback": "give --callback on the command line, or a list 'callbacks' in a file.",
    "allow": "give --allow on the command line. A file cannot consent for you.",
    "display": "give --display to the command fit. No file and no sweep opens a window.",
    "seed_everything": "use seed, and seeds for several.",
    "defaults": "there are no config groups. Give --config several times, and later files win.",
    **dict.fromkeys(("m", "multirun"), "write the grid in a file, and run lightning-marl sweep FILE."),
    "ckpt_path": "use --resume or --weights.",
    OPPONENTS: "name a seat, as in --opponents.agent_1 uniform.",
    **{flag: f"give --{flag} on the command line." for flag in ("out", "config", "resume", "auto_resume")},
}


def find_callbacks(request: Request) -> dict[str, Any]:
    """Their classes by section. The user's come first, so that a step's checkpoint holds what they did in it."""
    usual = {section: catalogue.import_class(path) for section, path in catalogue.base()["callbacks"].items()}
    taken = {"model", "env", "trainer", OPPONENTS, ORIGIN, "sampler", *usual}
    taken |= {*catalogue.algorithm(request.algorithm).load().schedulable}
    extra = {}
    for name in request.callbacks:
        if (section := imports.label(name)) in taken or section in extra:
            raise ConfigError(f"{name} cannot be a callback here: the section {section} is taken.")
        extra[section] = callback_class(name)
    return extra | usual


def list_options(request: Request, callbacks: dict[str, Any]) -> OptionTable:
    algorithm = catalogue.algorithm(request.algorithm).load()
    if not {"game", "seed", "seeds", OPPONENTS} <= signature(algorithm).arguments.keys():
        raise ConfigError(
            f"the constructor of {algorithm.__name__} must take game first, and then seed, seeds and opponents, "
            "by name or in **kwargs that it passes to its base class."
        )
    flags = [f"--callback={each}" for each in request.callbacks]
    flags += [f"--{key}={each}" for key, each in references(request.as_written()).items() if key in KEYS]
    names = shlex.join([request.algorithm, request.game, *flags])
    table = OptionTable(f"\nList them with: lightning-marl fit {names} --help")
    table |= OF_THE_RUN
    table.refused |= ELSEWHERE
    table.add_class("model", algorithm, skip=SUPPLIED)
    if issubclass(algorithm, Lineup):
        add_common_options(table, request.as_written().get(METHODS))
    add_networks(table, request.as_written())
    if request.game:
        add_game(table, catalogue.game(request.game).load())
    add_trainer(table)
    for section, kind in callbacks.items():
        table.add_class(section, kind)
    add_schedules(table, algorithm)
    table |= {"sampler": Option(dict[str, Any] | None), CALLBACKS: Option(list[str], [])}
    table |= {key: Option(str | None) for key in request.as_written() if key.startswith(f"{OPPONENTS}.")}
    return table
