"""Evaluating during training."""

from typing import Annotated, Any

from lightning.pytorch import LightningModule, Trainer
from pydantic import Field

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.algorithms.base import Algorithm
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.metrics import MAX_EPISODES
from lightning_marl.evaluation.scoring import Scoring
from lightning_marl.options import CountOrZero, validated

from .base import AlgorithmCallback


class Evaluation(AlgorithmCallback):
    """Evaluates at step 0, periodically and at the end.

    Args:
        every: iterations between evaluations; 0 leaves only the first and the last.
        episodes: episodes per seed and evaluation.
        greedy: play the likeliest action, or sample. By default returns are played as suits the algorithm, and
            NashConv judges the stochastic policy where there is one.
        exact: add exact values and NashConv; by default wherever they can be computed cheaply.
    """

    @validated
    def __init__(
        self,
        every: CountOrZero = 50,
        episodes: Annotated[int, Field(ge=1, le=MAX_EPISODES)] = 1024,
        greedy: bool | None = None,
        exact: bool | None = None,
    ) -> None:
        self.every, self.episodes = every, episodes
        self.greedy, self.exact = greedy, exact
        self._evaluated_step: int | None = None

    def attach(self, algorithm: Algorithm) -> None:
        super().attach(algorithm)
        self._scoring = Scoring(algorithm, self.greedy, self.exact)
        if self.exact and (reason := self._scoring.why_not_exact):
            raise OptionError("exact", f"cannot be true: {reason}. Leave it unset.")
        algorithm.scoring = self._scoring.describe()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.algorithm.iteration == 0:
            self._evaluate()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self.algorithm.finished or (self.every and self.algorithm.iteration % self.every == 0):
            self._evaluate()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # After a signal the run is only paused, and must log nothing that an unbroken one would not.
        if self._evaluated_step != self.algorithm.iteration and not self.algorithm.stop_signal:
            self._evaluate()
            self.algorithm.send_report()

    def _evaluate(self) -> None:
        algorithm, trainer = self.algorithm, self.algorithm.trainer
        shown = trainer.is_global_zero and trainer.progress_bar_callback is not None
        metrics = self._scoring.metrics(self.episodes, algorithm.iteration, shown)
        if not isinstance(algorithm.game, ExternalGame):  # which has no fixed start to ask a policy about
            metrics |= algorithm.policy_metrics()
        algorithm.report(metrics)
        self._evaluated_step = algorithm.iteration
