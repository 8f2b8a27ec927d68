"""The text of lightning-marl fit --help."""

import json
import textwrap
from collections.abc import Sequence

from lightning_marl import imports
from lightning_marl.settings import catalogue
from lightning_marl.settings.catalogue import Flat
from lightning_marl.settings.options import EVERY_GAME, REQUIRED, Option, documented_options

USAGE = """\
usage: lightning-marl fit ALG ENV [options]
       lightning-marl fit --config DIR/config.yaml [options]
       lightning-marl fit --resume DIR [--trainer.max_steps N]

ALG and ENV are names from lightning-marl list, or your own classes, as in my.py:MyGame or package.module:MyGame.

  --seed K         the first seed (default: 0)
  --seeds N        train seeds K to K+N-1 together (default: 1)
  --out DIR        the run folder (default: runs/ALG-ENV/TIMESTAMP)
  --auto_resume    continue the run in --out if it has begun, so that a restarted job needs no other command
  --config FILE    a YAML file of settings; may be repeated, and flags win over it
  --resume RUN     continue a run folder or a checkpoint
  --weights RUN    start from the networks of a run folder or a checkpoint
  --sampler FILE   redraw the game's numbers between episodes, as an ML-Agents sampler file says
  --opponents.AGENT NAME
                   fix that seat: uniform, a strategy of the game such as tit_for_tat, or a saved run
  --callback CLASS add a Lightning callback such as my.py:MyCallback, with options --MyCallback.NAME; may be repeated
  --print_config   print every resolved setting, and stop"""
TRAINER = "lightning_marl.settings.trainer.Trainer"
INDENT = " " * 6


def fit_help(algorithm: str | None, game: str | None, callbacks: Sequence[str] = ()) -> str:
    sections = {"model": catalogue.algorithm(algorithm).class_path} if algorithm else {}
    sections |= {"env": catalogue.game(game).class_path} if game else {}
    sections |= {imports.label(reference): reference for reference in callbacks}
    sections |= {"trainer": TRAINER, **catalogue.base()["callbacks"]}
    shipped = catalogue.algorithm(algorithm).settings if algorithm else {}
    shipped = catalogue.shipped_settings(algorithm, game) if algorithm and game else shipped
    parts = [USAGE, *(section_help(name, class_path, shipped) for name, class_path in sections.items())]
    parts += ["A schedule moves a model option NAME, such as lr or entropy_coef, during training:"]
    parts += [section_help("NAME", catalogue.base()["schedule"], {})]
    if game is None:
        parts += ["Name an algorithm and a game to see their options too; lightning-marl list shows them."]
    return "\n\n".join(filter(None, parts))


def section_help(section: str, class_path: str, shipped: Flat) -> str:
    lines = []
    for option in (*_options(section, class_path), *(EVERY_GAME if section == "env" else ())):
        key = f"{section}.{option.name}"
        default = shipped.get(key, option.default)
        shown = "required" if default is REQUIRED else f"default: {json.dumps(None if default == () else default)}"
        choices = f" {{{','.join(map(str, option.choices))}}}" if option.choices else ""
        lines += [f"  --{key}{choices}  ({shown})".replace('"', "")]
        lines += textwrap.wrap(option.description, 100, initial_indent=INDENT, subsequent_indent=INDENT)
    return "\n".join(lines)


def _options(section: str, class_path: str) -> list[Option]:
    shipped = [entry.class_path for kind in ("alg", "env") for entry in catalogue.entries(kind).values()]
    if class_path in (*shipped, TRAINER, catalogue.base()["schedule"], *catalogue.base()["callbacks"].values()):
        return documented_options(class_path)
    from lightning.pytorch import Callback

    from lightning_marl.settings.signatures import signature

    return signature(
        catalogue.concrete_class(class_path, object if section in ("model", "env") else Callback), section
    ).options
