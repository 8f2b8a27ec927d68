"""One Weights & Biases run per training run."""

import os
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, cast, get_args

import wandb
from lightning.pytorch import LightningModule, Trainer
from wandb.sdk.mailbox import HandleAbandonedError, MailboxClosedError

from lightning_marl import checks, imports
from lightning_marl.algorithms.reporting import Report
from lightning_marl.errors import OptionError, RunError
from lightning_marl.runtime.files import write_atomically
from lightning_marl.runtime.run_folder import RunFolder

from .base import AlgorithmCallback

Mode = Literal["offline", "online", "disabled"]


class WeightsAndBiases(AlgorithmCallback):
    """Logs the settings, each metric's mean and standard deviation over seeds, and the figures.

    Args:
        mode: by default `WANDB_MODE`, or else offline.
        project: by default `WANDB_PROJECT`, or else lightning-marl.
        entity: the user or team that owns the project.
        name: the run's name; by default ALG-ENV.
        group: a group of runs.
        tags: labels for the run.
    """

    def __init__(
        self,
        mode: Mode | None = None,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        tags: list[str] | None = None,
    ) -> None:
        wanted = mode or os.environ.get("WANDB_MODE", "").replace("dryrun", "offline") or "offline"
        self.mode = cast(Mode, checks.choice("mode" if mode else "mode (from WANDB_MODE)", wanted, get_args(Mode)))
        self.project = project or os.environ.get("WANDB_PROJECT") or "lightning-marl"
        self.entity, self.name, self.group, self.tags = entity, name, group, tags
        for option, value in (("project", self.project), ("run_tags", tags)):
            try:
                wandb.Settings(**{option: value})  # type: ignore[arg-type]
            except (ValueError, wandb.Error) as error:
                raise OptionError(option.removeprefix("run_"), f"is refused by W&B: {error}") from error
        self._run: wandb.Run | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.mode == "disabled" or not trainer.is_global_zero:
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # it would use the network even offline
        folder, settings = RunFolder(trainer.default_root_dir), self.algorithm.settings
        pair = "-".join(imports.label(settings[key]) for key in ("algorithm", "game")) if settings else None
        online = self.mode == "online"
        try:
            self._run = wandb.init(
                id=_run_id(folder),
                resume="allow" if online else None,
                mode=self.mode,
                dir=folder.path,
                project=self.project,
                entity=self.entity,
                name=self.name or pair,
                group=self.group,
                tags=self.tags,
                config=settings,
                allow_val_change=True,
                reinit="create_new",
                settings=wandb.Settings(console="off", silent=not online),
            )
        except wandb.Error as error:
            raise RunError(f"W&B did not start: {error} Resume with --wandb.mode offline to go without.") from error
        # W&B's own step restarts with every resumption, so curves are drawn against ours.
        self._run.define_metric("*", step_metric="step")

    def on_report(self, report: Report) -> None:
        if self._run is not None:
            means, spreads = report.over_seeds()
            place = {"step": report.step, "frames": report.frames.mean(), "seconds": report.seconds}
            with self._outliving_service():
                self._run.log(place | means | {f"{name}_std": spread for name, spread in spreads.items()})

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._run is not None:
            plots = sorted(RunFolder(trainer.default_root_dir).plots.glob("*.png"))
            images = {f"plots/{path.stem}": wandb.Image(str(path)) for path in plots}
            with self._outliving_service():
                self._run.log({"step": self.algorithm.iteration, **images})
        self._finish(0)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._finish(1)

    def _finish(self, exit_code: int) -> None:
        run, self._run = self._run, None
        if run is not None:
            with self._outliving_service():
                run.finish(exit_code)

    @contextmanager
    def _outliving_service(self) -> Iterator[None]:
        """Slurm's SIGTERM reaches W&B's own process too, which must not cost the run its checkpoint."""
        try:
            yield
        except (ConnectionError, HandleAbandonedError, MailboxClosedError) as error:
            self._run = None
            warnings.warn(f"W&B's process has ended ({error!r}). Only metrics.jsonl has the rest.", stacklevel=3)


def _run_id(folder: RunFolder) -> str:
    path = folder.wandb / "run_id"
    if not path.exists():
        write_atomically(path, secrets.token_hex(6).encode())
    return path.read_text().strip()
