"""lightning-marl tournament"""

import shutil
import sys

from lightning_marl.cli.words import read_words
from lightning_marl.errors import Interrupted
from lightning_marl.settings import catalogue
from lightning_marl.settings.flags import split_words
from lightning_marl.training.startup import importing

USAGE = """\
usage: lightning-marl tournament ENV ENTRANT... [options]

Lets every entrant learn against every other and itself, in both seats. Prints the table and a ranking, and writes
tournament.csv and a report. An ENTRANT is a method (your own class too), a config file such as a search's best.yaml,
a script of the game, or a saved run. Run again, it skips the finished pairs and resumes the others.

  --seed K              the first seed (default: 0)
  --seeds N             seeds for each pair (default: 1; intervals take 10)
  --trials N            play N trials of each pair instead: exact gradients from random tables, scored at every step.
                        Its methods are the rules gda, lookahead, lola, lola_full, sos, cgd and rcgd
  --model.trial_length N
                        the steps of a trial (default: 100)
  --out DIR             the folder (default: runs/tournaments/ENV, or ENV-trials)
  --labels A,B,...      what tables and figures call the entrants, in their order
  --SECTION.NAME VALUE  any setting of fit, such as --env.horizon 20 or --model.lr 0.1, wherever it can act
  --ENTRANT.NAME VALUE  an option of one method, such as --lola.lr 0.1
  --workers N, --launcher NAME, --detach, --dry_run, --slurm.NAME VALUE
                        as for a sweep"""
HINTS = {"out": str, "seed": int, "seeds": int, "trials": int, "labels": list[str]}
HINTS |= {"workers": int, "launcher": str, "dry_run": bool, "detach": bool}
WITHOUT_SECTION = ("preset", "sampler", "callbacks", "model", "env", "trainer", "slurm")


def run(arguments: list[str]) -> None:
    flags = split_words(arguments, ["dry_run", "detach"])[1]
    changes = [*WITHOUT_SECTION, *(key for key, _ in flags if "." in key)]
    needs = "an environment and its entrants, as in: lightning-marl tournament ipd gda lola tit_for_tat"
    (game, *entrants), options = read_words("tournament", arguments, HINTS, needs, changes)
    if not catalogue.is_reference(game):
        catalogue.game(game)  # a mistyped name is refused before PyTorch is imported

    with importing():
        from lightning_marl.cli.sweep import print_cells
        from lightning_marl.tournaments.tournament import TABLE, tournament

    try:
        rows = tournament(game, entrants, **options)
    except Interrupted:
        print("Stopped. Run the same command to continue.", file=sys.stderr)
        raise
    if "tables" not in rows.attrs:
        print_cells(rows, options.get("dry_run", False))
        return
    width = shutil.get_terminal_size((120, 0)).columns
    print(*(table.text(width) for table in rows.attrs["tables"] if table.rows), sep="\n\n")
    print(f"\nTable: {rows.attrs['out'] / TABLE}\nReport: {rows.attrs['report']}")
