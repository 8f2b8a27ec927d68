"""lightning-marl report"""

from lightning_marl.cli.words import read_words
from lightning_marl.training.startup import importing

USAGE = """\
usage: lightning-marl report RUN... [options]

Writes one page, with PDF and PNG figures and CSV and LaTeX tables beside it. A RUN is a run folder, a checkpoint,
or a folder of runs. Runs that differ only in their seeds are pooled into one method.

  --out DIR          the report's folder (default: one for these runs under report/)
  --labels A,B,...   a name for each method, in the order of the usual ones
  --metrics A,B,...  further metrics to show; train/entropy stands for every agent's
  --x AXIS           what curves run along: frames, step or seconds (default: frames)
  --crossplay BOOL   include cross-play (default: unless it is slow or would start an external environment)
  --best_response N  also train a PPO agent for N iterations in each seat, and show what it gains"""
HINTS = {
    "out": str,
    "labels": list[str],
    "metrics": list[str],
    "x": str,
    "crossplay": bool | None,
    "best_response": int,
}


def run(arguments: list[str]) -> None:
    runs, options = read_words("report", arguments, HINTS, "run folders, checkpoints, or a folder of runs")

    with importing():
        from lightning_marl.reports.report import report

    print(f"Report: {report(runs, **options)}")
