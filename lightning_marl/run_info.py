"""What is known about a run, beyond what its algorithm learns."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class RunInfo:
    """A model carries this for `fit` and the callbacks, which fill it in and read it.

    Attributes:
        settings: the resolved settings, if the run came from `fit`.
        held_opponents: the saved runs that play fixed seats, by their names in the settings.
        notes: facts that the user should know, for the summary.
        scoring: what the evaluation's numbers mean, for the summary.
        evaluation: the options of the Evaluation callback.
        seconds: the time spent collecting and updating, over all resumptions.
        device: where it trains, as `cpu` or such as `cuda (NVIDIA H100)`; None before training.
        converged: whether training ends early, as every seed has converged.
        stop_signal: the signal that stopped training, or 0.
        interruptible: whether a copy of the last whole iteration exists, so that the work in hand may be cut short.
    """

    settings: dict[str, Any] | None = None
    held_opponents: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    scoring: dict[str, Any] = field(default_factory=dict)
    evaluation: dict[str, Any] = field(default_factory=lambda: {"episodes": 1024, "greedy": None, "exact": None})
    seconds: float = 0.0
    device: str | None = None
    converged: bool = False
    stop_signal: int = 0
    interruptible: bool = False
