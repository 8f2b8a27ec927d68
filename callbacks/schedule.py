"""Changing an option over the course of training."""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

from lightning.pytorch import LightningModule, Trainer

from lightning_marl import checks
from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import IdleOptionError, OptionError

from .base import AlgorithmCallback

Shape = Literal["linear", "exponential", "cosine", "slow", "stepwise", "three_phase"]
BURST_HOLD, BURST_DECAY = 10, 0.1


class Schedule(AlgorithmCallback):
    """Moves one of the algorithm's attributes from its own value to `end`, as a function of the iteration.

    Args:
        end: the final value; the schedule is off until this is set.
        steps: the iterations that it takes; by default the run's first `max_steps`.
        shape: the curve between the two values. `slow` is start × (1.1 − decay^(t/steps − 1)), kept between
            them. `stepwise` holds the start, then each of `stairs`, then `end`. `three_phase` holds the
            start for a third of `steps`, a tenth of it until half of them, then `end`; it never rises.
        decay: the base of the `slow` curve.
        stairs: pairs [iteration, value] of the `stepwise` shape.
        burst: this much is added for 10 iterations, and then fades by a factor of e every 10.
    """

    def __init__(
        self,
        attribute: str,
        end: float,
        steps: int | None = None,
        shape: Shape = "linear",
        decay: float = 10.0,
        stairs: list[list[float]] | None = None,
        burst: float = 0.0,
    ) -> None:
        self.attribute, self.burst = attribute, checks.number("burst", burst, 0)
        self._name, _, self._member = attribute.partition("/")  # NAME/seat_K belongs to a member of a line-up
        self.end = checks.number("end", end, 0)
        self.steps = self._given_steps = None if steps is None else checks.count("steps", steps)
        self.shape = checks.choice("shape", shape, get_args(Shape))
        self.decay = checks.number("decay", decay)
        if decay <= 1:
            raise OptionError("decay", f"must be above 1, or the curve never falls to its end; got {decay!r}.")
        if shape != "slow" and decay != 10:
            raise IdleOptionError("decay", "has no effect unless shape is 'slow'.")
        if shape != "stepwise" and stairs:
            raise IdleOptionError("stairs", "has no effect unless shape is 'stepwise'.")
        if not all(isinstance(stair, Sequence) and len(stair) == 2 for stair in stairs or ()):
            raise OptionError("stairs", "must be a list of [iteration, value].")
        self.stairs = sorted(
            (checks.number("stairs", at, 0), checks.number("stairs", to, 0)) for at, to in stairs or ()
        )
        if len({at for at, _ in self.stairs if at.is_integer()}) < len(self.stairs):
            raise OptionError("stairs", "must be pairs [iteration, value], each at a whole iteration of its own.")
        self._check_stairs()
        self.start: float | list[float] | None = None

    @property
    def state_key(self) -> str:
        return f"Schedule({self.attribute})"

    def attach(self, algorithm: Algorithm) -> None:
        checks.choice("attribute", self.attribute, algorithm.schedulable)
        if algorithm is not getattr(self, "algorithm", None):
            self.start, self.steps = getattr(algorithm.get_submodule(self._member), self._name), self._given_steps
        super().attach(algorithm)
        if self.start is None:
            raise OptionError("end", f"needs a value to start from: set model.{self.attribute}.")
        low = algorithm.lower_limits.get(self._name, 0)
        high = algorithm.upper_limits.get(self._name, checks.MAX_RATE)
        for option, value in (("end", self.end), *(("stairs", to) for _, to in self.stairs)):
            checks.number(option, value, low, high)
        checks.number("burst", self.burst, 0, high - max(*self._starts, self.end, *(to for _, to in self.stairs)))
        if self.shape in ("slow", "three_phase") and self.end > min(self._starts):
            raise OptionError("shape", f"'{self.shape}' only falls, so end must not be above the start. Use 'linear'.")
        if self.shape == "exponential" and min(*self._starts, self.end) <= 0:
            raise OptionError("shape", "'exponential' needs both ends above 0. Use 'linear'.")

    def value(self, start: float, iteration: int) -> float:
        return self._curve(start, iteration) + self.burst * math.exp(-BURST_DECAY * max(iteration - BURST_HOLD, 0))

    def stays_at_zero(self, iteration: int) -> bool:
        """Whether it holds every agent's value at 0 from this iteration on, but for the tail of a burst."""
        later = [iteration, *(int(at) for at, _ in self.stairs if at > iteration)]
        return self.end == 0 and not any(self._curve(start, at) for start in self._starts for at in later)

    def _curve(self, start: float, iteration: int) -> float:
        assert self.steps is not None
        progress = min(1.0, iteration / self.steps)
        if self.shape == "slow":
            exponent = min(1.0, (iteration / self.steps - 1) * math.log(self.decay))  # by 1 the curve is below 0
            return min(start, max(self.end, start * (1.1 - math.exp(exponent))))
        if self.shape == "stepwise":
            return self.end if progress == 1 else [start, *(to for at, to in self.stairs if at <= iteration)][-1]
        if self.shape == "three_phase":
            if iteration >= self.steps // 2:
                return self.end
            return start if iteration < self.steps // 3 else max(self.end, start / 10)
        if self.shape == "exponential":
            return start * math.pow(self.end / start, progress)
        if self.shape == "cosine":
            progress = (1 - math.cos(math.pi * progress)) / 2
        return (1 - progress) * start + progress * self.end

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.steps = self.steps or checks.count("max_steps, which a schedule without steps uses,", trainer.max_steps)
        self._check_stairs()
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

    def _check_stairs(self) -> None:
        if self.steps is not None and self.stairs and (last := self.stairs[-1][0]) >= self.steps:
            raise OptionError("stairs", f"has iteration {last:g}, but the schedule takes its end at {self.steps}.")

    def _values(self) -> list[float]:
        frozen = 0 if isinstance(self.start, list) else None  # an agent with rate 0 stays frozen
        return [0.0 if start == frozen else self.value(start, self.algorithm.iteration) for start in self._starts]

    def _apply(self) -> None:
        values = self._values()
        owner = self.algorithm.get_submodule(self._member)
        setattr(owner, self._name, values if isinstance(self.start, list) else values[0])
