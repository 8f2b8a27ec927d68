"""Changing an option over the course of training."""

import math
from typing import Annotated, Any, Literal

from lightning.pytorch import LightningModule, Trainer
from pydantic import Field

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import OptionError, require_choice
from lightning_marl.options import MAX_FLOAT32, MAX_LEARNING_RATE, Count, CountOrZero, NonNegative, checked, validated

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

    @validated
    def __init__(
        self,
        attribute: str,
        end: NonNegative,
        steps: Count | None = None,
        shape: Shape = "linear",
        decay: Annotated[float, Field(gt=1, le=MAX_FLOAT32)] = 10.0,
        stairs: list[tuple[CountOrZero, NonNegative]] | None = None,
        burst: NonNegative = 0.0,
    ) -> None:
        self.attribute, self.end, self.shape, self.decay, self.burst = attribute, end, shape, decay, burst
        self._name, _, self._member = attribute.partition("/")  # NAME/seat_K belongs to a member of a line-up
        self.steps = self._given_steps = steps
        self.stairs = sorted(stairs) if stairs and shape == "stepwise" else []
        if len(dict(self.stairs)) < len(self.stairs):
            raise OptionError("stairs", "must be pairs [iteration, value], each at an iteration of its own.")
        self._check_stairs()
        self.start: float | list[float] | None = None

    @property
    def state_key(self) -> str:
        return f"Schedule({self.attribute})"

    @property
    def target(self) -> tuple[object, str]:
        """The algorithm whose attribute it moves, and that attribute's name."""
        return self.algorithm.get_submodule(self._member), self._name

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.shape != "slow":
            unused["decay"] = "shape is not 'slow'"
        if self.shape != "stepwise":
            unused["stairs"] = "shape is not 'stepwise'"
        return unused

    def attach(self, algorithm: Algorithm) -> None:
        require_choice("attribute", self.attribute, algorithm.schedulable)
        owner: Any = algorithm.get_submodule(self._member)
        if reason := owner.unused_options().get(self._name):
            raise OptionError("attribute", f"cannot be {self.attribute!r}, which has no effect: {reason}.")
        if algorithm is not getattr(self, "algorithm", None):
            self.start, self.steps = owner.option(self._name), self._given_steps
        super().attach(algorithm)
        if self.start is None:
            raise OptionError("end", f"needs a value to start from: set model.{self.attribute}.")
        low = owner.lower_limits.get(self._name, 0)
        high = owner.upper_limits.get(self._name, MAX_LEARNING_RATE)
        for option, value in (("end", self.end), *(("stairs", to) for _, to in self.stairs)):
            checked(option, value, Annotated[float, Field(ge=low, le=high)])
        highest = max(*self._starts, self.end, *(to for _, to in self.stairs))
        checked("burst", self.burst, Annotated[float, Field(le=high - highest)])
        if self.shape in ("slow", "three_phase") and self.end > min(self._starts):
            raise OptionError("shape", f"'{self.shape}' only falls, so end must not be above the start. Use 'linear'.")
        if self.shape == "exponential" and min(*self._starts, self.end) <= 0:
            raise OptionError("shape", "'exponential' needs both ends above 0. Use 'linear'.")

    def value(self, start: float, iteration: int) -> float:
        return self._curve(start, iteration) + self.burst * math.exp(-BURST_DECAY * max(iteration - BURST_HOLD, 0))

    def stays_at_zero(self, iteration: int) -> bool:
        """Whether it holds every agent's value at 0 from this iteration on, but for the tail of a burst."""
        later = [iteration, *(at for at, _ in self.stairs if at > iteration)]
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
        if self.steps is None and trainer.max_steps < 1:
            raise OptionError("steps", f"must be set for the schedule of {self.attribute}, as max_steps is not.")
        self.steps = self.steps or trainer.max_steps
        self._check_stairs()
        self._apply()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        for name, value in self.logged().items():
            self.reporting.window.add_scalar(name, value)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # Set here for the next iteration, whose batch is collected before its first hook.
        self._apply()

    def logged(self) -> dict[str, float]:
        """This iteration's values, by their metrics' names."""
        names = [f"schedule/{self.attribute}"]
        if isinstance(self.start, list):
            owner: Any = self.target[0]
            names = [f"{names[0]}/{self.algorithm.game.agents[seat]}" for seat in owner.seats]
        return dict(zip(names, self._values(), strict=True))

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
        frozen = 0 if isinstance(self.start, list) else None  # an agent with learning rate 0 stays frozen
        return [0.0 if start == frozen else self.value(start, self.algorithm.iteration) for start in self._starts]

    def _apply(self) -> None:
        values = self._values()
        setattr(*self.target, values if isinstance(self.start, list) else values[0])
