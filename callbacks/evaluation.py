"""Evaluating during training."""

from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_marl import checks
from lightning_marl.algorithms.base import Algorithm
from lightning_marl.analysis.evaluation import (
    MAX_EPISODES,
    exact_metrics,
    require_evaluation_fits,
    sampled_metrics,
    why_not_exact,
)
from lightning_marl.analysis.probe import why_no_probe
from lightning_marl.data.policy import Policy
from lightning_marl.envs.adapters.outside import OutsideGame
from lightning_marl.errors import OptionError

from .base import AlgorithmCallback


class Evaluation(AlgorithmCallback):
    """Evaluates at step 0, periodically and at the end.

    Args:
        every: iterations between evaluations; 0 leaves only the first and the last.
        episodes: episodes per seed and evaluation.
        greedy: play the likeliest action, or sample; by default as suits the algorithm.
        exact: add exact values and NashConv; by default wherever they can be computed.
    """

    def __init__(
        self, every: int = 50, episodes: int = 1024, greedy: bool | None = None, exact: bool | None = None
    ) -> None:
        self.every = checks.count("every", every, low=0)
        self.episodes = checks.count("episodes", episodes, high=MAX_EPISODES)
        self.greedy, self.exact = greedy, exact
        self._evaluated_step: int | None = None

    def attach(self, algorithm: Algorithm) -> None:
        super().attach(algorithm)
        reason = why_not_exact(algorithm.game, self._policies())
        if reason and self.exact:
            raise OptionError("exact", f"cannot be true: {reason}. Leave it unset.")
        self._exact = reason is None and self.exact is not False
        missing = {
            "exact metrics": self.exact is None and reason,
            "probe": why_no_probe(algorithm.game, self._policies()),
        }
        notes = [f"No {what}: {why}." for what, why in missing.items() if why]
        algorithm.notes = list(dict.fromkeys([*algorithm.notes, *notes]))

    def check_resources(self, device: torch.device) -> None:
        algorithm = self.algorithm
        require_evaluation_fits(algorithm.game, self._policies(), len(algorithm.seeds), self.episodes, device)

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

    def _policies(self) -> list[Policy]:
        return [self.algorithm.policy(self.greedy), *self.algorithm.opponents]

    def _evaluate(self) -> None:
        algorithm, policies = self.algorithm, self._policies()
        metrics = sampled_metrics(algorithm.game, policies, algorithm.seeds, self.episodes, algorithm.iteration)
        if self._exact:
            metrics |= exact_metrics(algorithm.game, policies, len(algorithm.seeds))
        if not isinstance(algorithm.game, OutsideGame):  # which has no fixed start to ask a policy about
            metrics |= algorithm.policy_metrics()
        algorithm.report(metrics)
        self._evaluated_step = algorithm.iteration
