"""Everything around the update: schedules, evaluation, checkpoints, signals, records and progress."""

from lightning_marl.runs.measurements import Report

from .checkpointing import Checkpointing
from .compiling import Compiling
from .evaluation import Evaluation
from .interesting_frames import InterestingFrames
from .progress import Progress
from .recording import Recording
from .schedule import Schedule
from .signals import StopOnSignal
from .weights_and_biases import WeightsAndBiases

__all__ = [
    "Checkpointing",
    "Compiling",
    "Evaluation",
    "InterestingFrames",
    "Progress",
    "Recording",
    "Report",
    "Schedule",
    "StopOnSignal",
    "WeightsAndBiases",
]
