"""A callback of your own.

lightning-marl fit gda stag_hunt --seeds 4 --callback examples/my_callback.py:WorstSeed --WorstSeed.file worst.csv
"""

from pathlib import Path

import lightning


class WorstSeed(lightning.Callback):
    """Keeps a file in the run folder with the lowest value of a metric over the seeds.

    Args:
        metric: its name.
        file: gets a line of step, seed and value for each report with that metric.
    """

    def __init__(self, metric: str = "eval/team_return", file: str = "worst_seed.csv"):
        self.metric, self.file = metric, file

    def setup(self, trainer, pl_module, stage):
        self.path = Path(trainer.default_root_dir) / self.file

    def on_report(self, report):
        if (values := report.metrics.get(self.metric)) is not None:
            with self.path.open("a") as file:
                print(report.step, report.seeds[values.argmin()], values.min(), sep=",", file=file)
