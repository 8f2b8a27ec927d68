"""lightning-marl fit"""

import shlex
import shutil
import sys
from pathlib import Path

from lightning_marl import imports
from lightning_marl.cli.fit_help import fit_help
from lightning_marl.cli.flags import split
from lightning_marl.errors import ConfigError, Interrupted
from lightning_marl.settings import catalogue


def run(words: list[str]) -> None:
    arguments = split(words, max_names=2, switches=["print_config", "auto_resume"], takes_callbacks=True)
    names = [catalogue.named(name) for name in arguments.names]
    callbacks = [catalogue.named(catalogue.callback_reference(name)) for name in arguments.callbacks]
    algorithm, game = (*names, None, None)[:2]
    out, resumed = arguments.flags.pop("out", None), arguments.flags.pop("resume", None)
    for name, find in zip(names, (catalogue.algorithm, catalogue.game), strict=False):
        find(name)
    if "help" in arguments.switches:
        print(fit_help(algorithm, game, callbacks))
        return
    if resumed is not None and (arguments.names or arguments.configs):
        raise ConfigError("--resume takes the algorithm, game and config from the run; leave them out.")
    auto_resume = "auto_resume" in arguments.switches
    if resumed is not None and auto_resume:
        raise ConfigError("--auto_resume goes with the command that starts a run, not with --resume.")
    if resumed is None and game is None and not arguments.configs:
        raise ConfigError("fit needs an algorithm and a game, as in: lightning-marl fit mavpg coin")

    from lightning_marl.cli.results import print_results
    from lightning_marl.runs.folder import as_yaml
    from lightning_marl.runs.run import load
    from lightning_marl.settings import request
    from lightning_marl.settings.values import Typed
    from lightning_marl.training import fit as training
    from lightning_marl.training import quiet, resuming
    from lightning_marl.training.cluster import is_first_rank

    overrides: catalogue.Flat = {key: Typed(value) for key, value in arguments.flags.items()}
    if callbacks:
        if "callbacks" in overrides:
            raise ConfigError("give either --callback or --callbacks, not both.")
        overrides["callbacks"] = callbacks
    try:
        if "print_config" in arguments.switches:
            with quiet.quiet_lightning():
                setup = (
                    request.setup_from(algorithm, game, arguments.configs, overrides)
                    if resumed is None
                    else resuming.resumed_setup(load(resumed), overrides)
                )
            print(as_yaml(setup.settings), end="")
            return
        result = (
            training.fit(
                algorithm, game, out=out, config=arguments.configs, overrides=overrides, auto_resume=auto_resume
            )
            if resumed is None
            else training.resume(resumed, out=out, overrides=overrides)
        )
    except Interrupted as stop:
        if is_first_rank():
            print(f"Stopped. Continue with: {_resume_command(stop.path)}", file=sys.stderr)
        raise
    if is_first_rank():
        print_results(result)


def _resume_command(path: Path) -> str:
    installed = Path(sys.executable).with_name("lightning-marl")
    program = installed.name if shutil.which(installed.name) or not installed.exists() else str(installed)
    return shlex.join([program, "fit", "--resume", str(path), *(f"--allow={each}" for each in imports.used())])
