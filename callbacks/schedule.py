"""Changing an option over the course of training."""

import math
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer

from lightning_marl import checks
from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import OptionError

from .base import AlgorithmCallback


class Schedule(AlgorithmCallback):
    """Moves one of the algorithm's attributes from its own value to `end`, as a function of the iteration.

    Args:
        end: the final value; the schedule is off until this is set.
        steps: the iterations that it takes; by default the run's first `max_steps`.
        shape: the curve between the two values.
    """

    def __init__(
        self,
        attribute: str,
        end: float,
        steps: int | None = None,
        shape: Literal["linear", "exponential", "cosine"] = "linear",
    ) -> None:
        self.attribute = attribute
        self.end = checks.number("end", end, 0)
        self.steps = None if steps is None else checks.count("steps", steps)
        self.shape = checks.choice("shape", shape, ("linear", "exponential", "cosine"))
        self.start: float | list[float] | None = None

    @property
    def state_key(self) -> str:
        return f"Schedule({self.attribute})"

    def attach(self, algorithm: Algorithm) -> None:
        super().attach(algorithm)
        checks.choice("a schedule's attribute", self.attribute, algorithm.schedulable)
        if self.start is None:
            self.start = getattr(algorithm, self.attribute)
        if self.start is None:
            raise OptionError("end", f"needs a value to start from: set model.{self.attribute}.")
        if self.shape == "exponential" and min(*self._starts, self.end) <= 0:
            raise OptionError("shape", "'exponential' needs both ends above 0. Use 'linear'.")

    def value(self, start: float, iteration: int) -> float:
        assert self.steps is not None
        progress = min(1.0, iteration / self.steps)
        if self.shape == "exponential":
            return start * math.pow(self.end / start, progress)
        if self.shape == "cosine":
            progress = (1 - math.cos(math.pi * progress)) / 2
        return (1 - progress) * start + progress * self.end

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.steps = self.steps or checks.count("max_steps, which a schedule without steps uses,", trainer.max_steps)
        self._apply()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        values = self._values()
        if isinstance(self.start, list):
            for seat, value in zip(self.algorithm.seats, values, strict=True):
                self.algorithm.window.add_scalar(f"schedule/{self.attribute}/{self.algorithm.game.agents[seat]}", value)
        else:
            self.algorithm.window.add_scalar(f"schedule/{self.attribute}", values[0])

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # Set here for the next iteration, whose batch is collected before its first hook.
        self._apply()

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.steps = self.steps or state_dict["steps"]

    @property
    def _starts(self) -> list[float]:
        assert self.start is not None
        return self.start if isinstance(self.start, list) else [self.start]

    def _values(self) -> list[float]:
        return [self.value(start, self.algorithm.iteration) for start in self._starts]

    def _apply(self) -> None:
        values = self._values()
        setattr(self.algorithm, self.attribute, values if isinstance(self.start, list) else values[0])
