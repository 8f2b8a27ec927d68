"""How an algorithm was built in Python, in plain values that a checkpoint can hold."""

from contextlib import suppress
from typing import Any

import torch

from lightning_marl import imports
from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import OptionError
from lightning_marl.settings import networks
from lightning_marl.signatures import Configurable, declared_options, options_of, plain, plain_options, signature
from lightning_marl.upgrade import FORMAT

# Only a plain Trainer's settings have this key. It lists the arguments that were objects, and so could not be saved.
UNSAVED = "unsaved"


def hyperparameters(model: Algorithm) -> dict[str, Any]:
    """Its options, with defaults in place of those that have no effect."""
    options, declared = plain_options(model), declared_options(model)
    return options | {name: declared[name].default for name in options.keys() & model.unused_options().keys()}


def described(model: Algorithm) -> dict[str, Any]:
    """The part of a run's settings that it takes to build the model and its game again."""
    game, options, env = model.game, hyperparameters(model) | _networks(model), plain_options(model.game)
    scripts = {game.agents[each.seats[0]]: getattr(each, "script_name", None) for each in model.opponents}
    unsaved = [name for name in _objects(model, options) if name not in ("game", "opponents")]
    if _objects(game, env):
        unsaved.append("game")
    if None in scripts.values():
        unsaved.append("opponents")
    return {
        "format": FORMAT,
        "algorithm": imports.named(type(model)),
        "game": imports.named(type(game)),
        "seed": model.seeds[0],
        "seeds": len(model.seeds),
        "model": {name: value for name, value in options.items() if name not in ("seed", "seeds")},
        "env": env | {"global_reward": game.global_reward},
        "sampler": game.sampler and plain("sampler", game.sampler.description),
        "opponents": scripts,
        "trainer": {"precision": torch.finfo(game.dtype).bits},
        "evaluation": model.run_info.evaluation,
        UNSAVED: unsaved,
    }


def _networks(model: Algorithm) -> dict[str, Any]:
    """The options that may name a user's networks, with references in place of classes."""
    given, options = options_of(model), dict[str, Any]()
    for name in given.keys() & {*networks.NAMES, "methods"} - model.unused_options().keys():
        with suppress(OptionError):  # It holds another object, and is listed as unsaved.
            options |= plain(name, dict(networks.spread([(f"model.{name}", given[name])], networks.passed)))
    return {key.removeprefix("model."): value for key, value in options.items()}


def _objects(instance: Configurable, saved: dict[str, Any]) -> list[str]:
    """The arguments that it was given beyond the saved ones."""
    given, others = vars(instance).get("_arguments", {}), signature(type(instance)).others
    defaults = {name: option.default for name, option in others.items()}
    return [name for name, value in given.items() if name not in saved and value is not defaults.get(name, ...)]
