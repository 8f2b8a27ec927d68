"""One Weights & Biases run per training run."""

import os
import shlex
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, cast, get_args

import wandb
from lightning.pytorch import LightningModule, Trainer
from wandb.sdk.mailbox import HandleAbandonedError, MailboxClosedError

from lightning_marl import checks, imports
from lightning_marl.algorithms.reporting import Report
from lightning_marl.errors import OptionError, RunError
from lightning_marl.runs.folder import RunFolder
from lightning_marl.runs.wandb_runs import agent_trial, claim_run_id
from lightning_marl.settings.origin import by_content

from .base import AlgorithmCallback

Mode = Literal["offline", "online", "disabled"]
# Run folders get shared. By default W&B records the git remote with any token in it, the host, the user, absolute
# paths, the command line and Slurm's variables.
PRIVATE = {
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "host": "",
    "symlink": False,
    "use_dot_wandb": False,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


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
        run_id, online = claim_run_id(folder), self.mode == "online"
        place = {"project": self.project, "entity": self.entity}
        if run_id == agent_trial():  # the agent's server knows its trials only in the sweep's project
            place = {key: os.environ.get(f"WANDB_{key.upper()}", value) for key, value in place.items()}
            place["sweep_id"] = os.environ["WANDB_SWEEP_ID"]
        try:
            with _outside_any_sweep():
                self._run = wandb.init(
                    id=run_id,
                    resume="allow",  # offline too, or syncing a later part would replace the earlier ones
                    mode=self.mode,
                    dir=folder.path.absolute(),  # W&B's own process may be in another folder
                    name=self.name or pair,
                    group=self.group,
                    tags=self.tags,
                    config=settings and _shareable(settings),
                    allow_val_change=True,
                    reinit="create_new",
                    settings={**PRIVATE, **place, "git_commit": _commit(), "console": "off", "silent": not online},
                )
        except wandb.Error as error:
            raise RunError(f"W&B did not start: {error} Resume with --wandb.mode offline to go without.") from error
        finally:
            _remove_logs(folder)
        if not online and len(list(folder.wandb.glob("*run-*/"))) > 1:
            print(f"To upload this run's parts as one W&B run: {_sync_command(folder)}", file=sys.stderr)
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
        self._finish(0 if self.algorithm.finished else self._signal_status())

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._run is not None:
            self._finish(self._signal_status() or 1)

    def _signal_status(self) -> int:
        """An agent would take a trial that ends with 0 for complete."""
        return 128 + self.algorithm.stop_signal if self.algorithm.stop_signal else 0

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


@contextmanager
def _outside_any_sweep() -> Iterator[None]:
    """Under an agent, W&B would give every run of this process the id of the first trial that it saw."""
    usual = wandb.setup().settings
    sweep_id, usual.sweep_id = usual.sweep_id, None
    try:
        yield
    finally:
        usual.sweep_id = sweep_id


def _shareable(settings: dict[str, Any]) -> dict[str, Any]:
    """With the user's code and saved runs by content, and without any other absolute path or URL."""

    def short(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: short(each) for key, each in value.items()}
        if isinstance(value, list):
            return [short(each) for each in value]
        if isinstance(value, str) and "://" in value:
            return "URL"
        return Path(value).name if isinstance(value, str) and value.startswith(("/", "~")) else value

    flat = {key: value for key, value in settings.items() if key not in ("origin", "opponents", "env")}
    for section in ("origin", "opponents", "env"):
        flat |= {f"{section}.{key}": value for key, value in settings.get(section, {}).items()}
    shown: dict[str, Any] = {}
    for key, value in by_content(flat).items():
        section, _, name = key.partition(".")
        (shown.setdefault(section, {}) if name else shown)[name or key] = short(value)
    return shown


def _commit() -> str | None:
    """The hash of the commit that the current folder has checked out."""
    if shutil.which("git") is None:
        return None
    found = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True, text=True, check=False)
    return found.stdout.strip() or None


def _remove_logs(folder: RunFolder) -> None:
    """W&B's debug logs hold absolute paths, and no setting turns them off. It writes on to the unlinked files."""
    if os.environ.get("WANDB_DEBUG", "").lower() not in ("true", "1"):
        for log in folder.wandb.glob("*run-*/logs/debug*.log"):
            log.unlink()


def _sync_command(folder: RunFolder) -> str:
    program = "wandb" if shutil.which("wandb") else str(Path(sys.executable).with_name("wandb"))
    return shlex.join([program, "sync", str(folder.wandb)])
