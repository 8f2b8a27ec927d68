"""lightning-marl fit"""

import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from lightning_marl import imports
from lightning_marl.errors import ConfigError, Interrupted
from lightning_marl.settings import catalogue
from lightning_marl.settings.flags import Pairs, split_words
from lightning_marl.settings.sources import as_setting
from lightning_marl.training.startup import importing

USAGE = """\
usage: lightning-marl fit ALG ENV [options]
       lightning-marl fit --config DIR/config.yaml [options]
       lightning-marl fit --resume DIR [--trainer.max_steps N]

ALG and ENV are names from lightning-marl list, or your own classes, as in my.py:MyGame or package.module:MyGame.
A list of methods, as in lola,ippo, gives each agent its own.
Any option may also be written as NAME=VALUE, and a whole section as --model '{lr: 0.1}'.

  --seed K         the first seed (default: 0)
  --seeds N        train seeds K to K+N-1 together (default: 1)
  --out DIR        the run folder (default: runs/ALG-ENV/TIMESTAMP)
  --auto_resume    continue the run in --out if it has begun, so that a restarted job needs no other command
  --config FILE    a YAML file of settings; may be repeated, and flags win over it
  --preset none    take no presets
  --resume RUN     continue a run folder or a checkpoint
  --weights RUN    start from the networks of a run folder or a checkpoint
  --sampler FILE   redraw the game's numbers between episodes, as an ML-Agents file's environment_parameters say
  --opponents.AGENT NAME
                   fix that seat: uniform, a strategy of the game such as tit_for_tat, or a saved run
  --callback CLASS add one of Lightning's callbacks, such as EarlyStopping, or your own, such as my.py:MyCallback.
                   Its options are --CLASS.NAME; may be repeated
  --model.network CLASS, --model.critic_network CLASS
                   use an nn.Module of your own, such as my.py:Net. Its options are --model.network.NAME
  --display        watch the game and the curves in a window while training
  --print_config   print every resolved setting with its source, and stop"""
SWITCHES, PATHS = ("print_config", "auto_resume", "display"), ("config", "out", "resume", "callback")


@dataclass
class Words:
    """What the command itself acts on, and the `flags` that are a run's settings."""

    algorithm: str | None
    game: str | None
    flags: Pairs
    config: list[str]
    out: str | None
    resume: str | None
    print_config: bool
    auto_resume: bool
    display: bool


def options_help(arguments: list[str]) -> str:
    words = _read(arguments)
    if words.algorithm is None:
        return "Name an algorithm and a game to see every option; lightning-marl list shows them."

    with importing():
        from lightning_marl.settings.cli import SettingsCLI
        from lightning_marl.settings.request import Request
        from lightning_marl.training.quiet import quiet_lightning

    with quiet_lightning():
        return SettingsCLI(Request(words.algorithm, words.game, words.config, words.flags)).help()


def run(arguments: list[str]) -> None:
    words = _read(arguments)
    if words.resume is not None and (words.algorithm or words.config):
        raise ConfigError("--resume takes the algorithm, game and config from the run; leave them out.")
    if words.resume is not None and words.auto_resume:
        raise ConfigError("--auto_resume goes with the command that starts a run, not with --resume.")
    if not (words.resume or words.game or words.config or "game" in dict(words.flags)):
        raise ConfigError("fit needs an algorithm and a game, as in: lightning-marl fit mavpg coin")
    if words.print_config:
        _print_config(words)
        return

    with importing():
        from lightning_marl.cli.results import print_results
        from lightning_marl.training.cluster import is_first_rank
        from lightning_marl.training.fit import fit, resume

    flags = [*words.flags, ("display", words.display)]
    try:
        if words.resume is None:
            names = words.algorithm, words.game
            result = fit(*names, out=words.out, config=words.config, overrides=flags, auto_resume=words.auto_resume)
        else:
            result = resume(words.resume, out=words.out, overrides=flags)
    except Interrupted as stop:
        if is_first_rank():
            print(f"Stopped. Continue with: {_resume_command(stop.path)}", file=sys.stderr)
        raise
    if is_first_rank():
        print_results(result)


def _read(arguments: list[str]) -> Words:
    names, flags = split_words(arguments, SWITCHES)
    if len(names) > 2:
        raise ConfigError(f"unexpected {names[2]!r}. Write options as --env.horizon 50, and lists as 64,64.")
    for name, find in zip(names, (catalogue.algorithm, catalogue.game), strict=False):
        if find is catalogue.game or catalogue.lineup_of(name) is None:
            find(catalogue.named(name))  # a mistyped name is refused before PyTorch is imported
    own = {key: [str(value) for name, value in flags if name == key] for key in (*SWITCHES, *PATHS, "help")}
    for key in (key for key in (*PATHS, "weights") if (key, "") in flags):
        raise ConfigError(f"--{key} needs a {'class' if key == 'callback' else 'path'}.")
    flags = [(key, value) for key, value in flags if key not in own]
    if own["callback"]:
        if "callbacks" in dict(flags):
            raise ConfigError("give either --callback or --callbacks, not both.")
        flags.append(("callbacks", own["callback"]))
    algorithm, game = (*names, None, None)[:2]
    out, resume = ((None, *own[key])[-1] for key in ("out", "resume"))
    print_config, auto_resume, display = (as_setting(key, ("false", *own[key])[-1] or True, bool) for key in SWITCHES)
    return Words(algorithm, game, flags, own["config"], out, resume, print_config, auto_resume, display)


def _print_config(words: Words) -> None:
    with importing():
        from lightning_marl.runs.run import load
        from lightning_marl.settings.files import as_yaml
        from lightning_marl.training.quiet import quiet_lightning
        from lightning_marl.training.resuming import resumed_setup
        from lightning_marl.training.setups import setup_from

    with quiet_lightning():
        if words.resume is None:
            setup = setup_from(words.algorithm, words.game, words.config, words.flags)
        else:
            setup = resumed_setup(load(words.resume), words.flags)
    print(as_yaml(setup.settings, {key: source.name for key, source in setup.options.sources.items()}), end="")


def _resume_command(path: Path) -> str:
    installed = Path(sys.executable).with_name("lightning-marl")
    program = installed.name if shutil.which(installed.name) or not installed.exists() else str(installed)
    return shlex.join([program, "fit", "--resume", str(path), *(f"--allow={each}" for each in imports.used())])
