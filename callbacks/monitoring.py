"""Makes Lightning's monitoring callbacks work in a run, which is one epoch without a validation loop."""

import warnings
from collections.abc import Iterator
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.utilities import rank_zero_warn
from torch.optim import Optimizer

from lightning_marl.errors import require_choice
from lightning_marl.training.checks import EVALUATED, monitors

from .base import find
from .reporting import Reporting


class Monitoring(Callback):
    """Treats each new value of a metric as the end of a validation, for the callbacks that watch it.

    Lightning runs a model's own callbacks after the user's and before those that save, so the report is complete.
    """

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        self._reported: set[str] = set()
        self._reporting = find(trainer, Reporting)
        self._report = self._reporting.last
        # Lightning warns that it saves the weights after the update. Those are the ones that were evaluated.
        warnings.filterwarnings("ignore", "Using ModelCheckpoint with manual optimization")
        for each in monitors(trainer):
            each._check_on_train_epoch_end = each._save_on_train_epoch_end = False
            each.stopping_reason_message = None  # A checkpoint may hold that of an earlier stop.

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self._notify(trainer, model)

    def on_train_batch_end(self, trainer: Trainer, model: Any, *_: Any) -> None:
        self._notify(trainer, model)

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        self._notify(trainer, model)
        for name in {each.monitor for each in monitors(trainer)} - _available(trainer):
            rank_zero_warn(f"The monitored metric {name} was never reported.")

    def _notify(self, trainer: Trainer, model: Any) -> None:
        self._reporting.send()
        report = self._reporting.last
        if report is None or report is self._report:
            return
        self._report, means, available = report, report.over_seeds()[0], _available(trainer)
        self._reported.update(means)
        for each in monitors(trainer):
            name = each.monitor
            # As in Lightning's sanity check, the evaluation before training does not count.
            if report.step and (name in means or name in available - self._reported):
                each.on_validation_end(trainer, model)
                continue
            # A training metric may first appear after a warm-up. An evaluation's, or the user's own, is due by now.
            is_due = name.startswith(EVALUATED) or (report.step and "/" not in name)
            if is_due and "eval/team_return" in means and getattr(each, "strict", True):
                require_choice(f"{type(each).__name__}.monitor", name, sorted(available | {*report.metrics}))


class LearningRates(LearningRateMonitor):
    """Replaces Lightning's monitor, which reads optimisers, as most algorithms apply their learning rates directly."""

    def __init__(self, replaced: LearningRateMonitor) -> None:
        super().__init__()
        self.lrs = replaced.lrs

    def on_train_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.lrs.clear()

    def on_train_epoch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        pass

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        for name, value in _learning_rates(trainer.lightning_module):
            find(trainer, Reporting).window.add_scalar(f"lr-{name}", value)
            self.lrs.setdefault(f"lr-{name}", []).append(value)


def _available(trainer: Trainer) -> set[str]:
    return {"step", "epoch", *trainer.callback_metrics}


def _learning_rates(model: Any) -> Iterator[tuple[str, float]]:
    """The options `lr` and `NAME_lr` as they stand. An algorithm that cannot schedule `lr` keeps it in optimisers."""
    for member in getattr(model, "members", ()):
        yield from ((f"{name}/seat_{member.own_seats[0]}", value) for name, value in _learning_rates(member))
    if "lr" not in model.schedulable:
        for name, optimizer in vars(model).items():
            if isinstance(optimizer, Optimizer):
                yield name.removesuffix("_optimizer"), float(optimizer.param_groups[0]["lr"])
        return
    unused = model.unused_options()
    for option in dict.fromkeys([*model.schedulable, *model.hparams]):
        value = model.option(option) if hasattr(model, option) else model.hparams.get(option)
        name = option.removesuffix("_lr")
        if not (option == "lr" or option.endswith("_lr")) or option in unused or value is None:
            continue
        name = "policy" if name == "lr" else name
        if isinstance(value, list | tuple):
            yield from ((f"{name}/{model.game.agents[seat]}", x) for seat, x in zip(model.seats, value, strict=True))
        else:
            yield name, value
