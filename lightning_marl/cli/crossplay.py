"""lightning-marl crossplay"""

import shutil

from lightning_marl.cli.words import read_words
from lightning_marl.training.startup import importing

USAGE = """\
usage: lightning-marl crossplay RUN... [options]

Plays every seed of every method, and the game's scripts, against each other in every seat: exactly in a finite game,
and otherwise by sampling. Prints the table, and writes it with a heat map. A RUN is a run folder, a checkpoint, or a
folder of runs.

  --out DIR          for the heat map and the tables (default: a folder for these runs under crossplay/)
  --episodes N       per pairing that is sampled (default: 128, or 16 in an external environment)
  --max_seeds N      only each method's first N seeds play
  --scripts A,B,...  the game's strategies that take part, or none (default: all)
  --greedy BOOL      play the likeliest action, or sample (default: as in each run's own evaluation)
  --labels A,B,...   a name for each method, in the order of the usual ones
  --env.NAME VALUE   change an option of the game; runs that differ only in it then meet"""
HINTS = {
    "out": str,
    "episodes": int,
    "max_seeds": int,
    "scripts": list[str],
    "greedy": bool | None,
    "labels": list[str],
}


def run(arguments: list[str]) -> None:
    needs = "run folders, checkpoints, or a folder of runs"
    runs, options = read_words("crossplay", arguments, HINTS, needs, ["env.NAME"])

    with importing():
        from lightning_marl.files import expanded
        from lightning_marl.reports.crossplay import chapters, tournaments, write
        from lightning_marl.reports.folder import OutputFolder, study_folder
        from lightning_marl.reports.tables import printable

    if options.get("scripts") == ["none"]:
        options["scripts"] = []
    out = options.pop("out", None) or study_folder("crossplay", list(map(expanded, runs)))
    folder = OutputFolder(expanded(out), "crossplay")
    games = tournaments(runs, **options)
    for title, tournament in games.items():
        if not tournament.fits(seconds=60):
            print(printable(f"Playing {title}: {tournament.describe_size()}."), flush=True)
    played = chapters(games, folder)
    width = shutil.get_terminal_size((120, 0)).columns
    for chapter in played:
        (section,) = chapter.sections
        print(printable(f"{chapter.title}: {' '.join(section.notes)}"), end="\n\n")
        returns, *values = section.tables
        print(returns.text(width), *(table.text(width, intervals=False) for table in values), sep="\n\n", end="\n\n")
    print("A method meets its other seeds on the diagonal, and its own agents under self-play.")
    write(folder, played)
    print(*(f"Heat map: {folder.path / chapter.prefix}crossplay.png" for chapter in played), sep="\n")
