"""lightning-marl export"""

from lightning_marl.cli.words import read_words
from lightning_marl.errors import ConfigError
from lightning_marl.training.startup import importing

USAGE = """\
usage: lightning-marl export RUN --out DIR [options]

Writes each agent's policy to DIR/AGENT.pt2, which torch.export.load opens with PyTorch alone. It maps raw observations
[batch, ...] to action probabilities, or to the mean action in the game's units. A RUN is a run folder or a checkpoint.

  --out DIR      the folder for the files
  --seed K       which seed's policy (default: the first)
  --greedy BOOL  give the likeliest action all the probability (default: as in the run's own evaluation)
  --masks BOOL   take a mask of the legal actions as the last input (default: if the game forbids any)"""
HINTS = {"out": str, "seed": int, "greedy": bool | None, "masks": bool | None}


def run(arguments: list[str]) -> None:
    (path,), options = read_words("export", arguments, HINTS, "a run folder or a checkpoint")
    if not options.get("out"):
        raise ConfigError("export needs a folder for its files: give --out DIR.")

    with importing():
        from lightning_marl.reports.export import export
        from lightning_marl.reports.tables import printable

    for file, call in export(path, **options).items():
        print(printable(f"{file}: {call}"))
