"""lightning-marl fit"""

import shlex
import sys
from dataclasses import dataclass, field

from lightning_marl.api import catalogue
from lightning_marl.cli import HELP_FLAGS
from lightning_marl.cli.fit_help import fit_help
from lightning_marl.errors import ConfigError, Interrupted


@dataclass
class Arguments:
    names: list[str] = field(default_factory=list)
    configs: list[str] = field(default_factory=list)
    flags: dict[str, str] = field(default_factory=dict)
    help: bool = False
    print_config: bool = False


def run(words: list[str]) -> None:
    arguments = _split(words)
    algorithm, game = (*arguments.names, None, None)[:2]
    out, resumed = arguments.flags.pop("out", None), arguments.flags.pop("resume", None)
    for name, find in zip(arguments.names, (catalogue.algorithm, catalogue.game), strict=False):
        find(name)
    if arguments.help:
        print(fit_help(algorithm, game))
        return
    if resumed is not None and (arguments.names or arguments.configs):
        raise ConfigError("--resume takes the algorithm, game and config from the run; leave them out.")
    if resumed is None and game is None and not arguments.configs:
        raise ConfigError("fit needs an algorithm and a game, as in: lightning-marl fit mavpg coin")

    from lightning_marl.api import request, training
    from lightning_marl.api.run import load
    from lightning_marl.api.values import Typed
    from lightning_marl.cli.results import print_results
    from lightning_marl.runtime.run_folder import as_yaml

    overrides = {key: Typed(value) for key, value in arguments.flags.items()}
    try:
        if arguments.print_config:
            with training.quiet_lightning():
                setup = (
                    request.setup_from(algorithm, game, arguments.configs, overrides)
                    if resumed is None
                    else training.resumed_setup(load(resumed), overrides)
                )
            print(as_yaml(setup.settings), end="")
        elif resumed is None:
            print_results(training.fit(algorithm, game, out=out, config=arguments.configs, overrides=overrides))
        else:
            print_results(training.resume(resumed, out=out, overrides=overrides))
    except Interrupted as stop:
        print(f"Stopped. Continue with: lightning-marl fit --resume {shlex.quote(str(stop.path))}", file=sys.stderr)
        raise


def _split(words: list[str]) -> Arguments:
    """Which options exist depends on the pair, so here flags are only told apart from names."""
    arguments, rest = Arguments(), list(words)
    while rest:
        word = rest.pop(0)
        flag, equals, value = word.partition("=")
        key = "config" if flag == "-c" else flag.lstrip("-").replace("-", "_")
        if word in HELP_FLAGS:
            arguments.help = True
        elif not word.startswith("-"):
            if equals or len(arguments.names) == 2:
                raise ConfigError(f"unexpected {word!r}. Write options as --model.lr 0.01, and lists as 64,64.")
            arguments.names.append(word)
        elif key == "print_config" and not equals:
            arguments.print_config = True
        else:
            if not equals:
                value = rest.pop(0) if rest and not rest[0].startswith("--") else ""
            if not value and key in ("config", "out", "resume"):
                raise ConfigError(f"--{key} needs a path.")
            if key == "config":
                arguments.configs.append(value)
            else:
                arguments.flags[key] = value
    return arguments
