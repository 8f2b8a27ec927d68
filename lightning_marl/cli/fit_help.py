"""The text of lightning-marl fit --help."""

import json
import textwrap

from lightning_marl.api import catalogue
from lightning_marl.api.catalogue import Flat
from lightning_marl.api.options import EVERY_GAME, documented_options

USAGE = """\
usage: lightning-marl fit ALG ENV [options]
       lightning-marl fit --config DIR/config.yaml [options]
       lightning-marl fit --resume DIR [--trainer.max_steps N]

  --seed K         the first seed (default: 0)
  --seeds N        train seeds K to K+N-1 together (default: 1)
  --out DIR        the run folder (default: runs/ALG-ENV/TIMESTAMP)
  --config FILE    a YAML file of settings; may be repeated, and flags win over it
  --resume RUN     continue a run folder or a checkpoint
  --weights RUN    start from the networks of a run folder or a checkpoint
  --sampler FILE   redraw the game's numbers between episodes, as an ML-Agents sampler file says
  --opponents.AGENT NAME
                   fix that seat: uniform, a strategy of the game such as tit_for_tat, or a saved run
  --print_config   print every resolved setting, and stop"""
INDENT = " " * 6


def fit_help(algorithm: str | None, game: str | None) -> str:
    sections = {"model": catalogue.algorithm(algorithm).class_path} if algorithm else {}
    sections |= {"env": catalogue.game(game).class_path} if game else {}
    sections |= {"trainer": "lightning_marl.runtime.trainer.Trainer", **catalogue.base()["callbacks"]}
    shipped = catalogue.algorithm(algorithm).settings if algorithm else {}
    shipped = catalogue.shipped_settings(algorithm, game) if algorithm and game else shipped
    parts = [USAGE, *(_section(name, class_path, shipped) for name, class_path in sections.items())]
    parts += ["A schedule moves a model option NAME, such as lr or entropy_coef, during training:"]
    parts += [_section("NAME", catalogue.base()["schedule"], {})]
    if game is None:
        parts += ["Name an algorithm and a game to see their options too; lightning-marl list shows them."]
    return "\n\n".join(filter(None, parts))


def _section(section: str, class_path: str, shipped: Flat) -> str:
    lines = []
    for option in (*documented_options(class_path), *(EVERY_GAME if section == "env" else ())):
        key = f"{section}.{option.name}"
        default = shipped.get(key, option.default)
        shown = json.dumps(None if default == () else default).replace('"', "")
        choices = f" {{{','.join(map(str, option.choices))}}}" if option.choices else ""
        lines += [f"  --{key}{choices}  (default: {shown})"]
        lines += textwrap.wrap(option.description, 100, initial_indent=INDENT, subsequent_indent=INDENT)
    return "\n".join(lines)
