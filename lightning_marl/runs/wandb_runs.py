"""Which W&B run a run folder logs to."""

import os
import secrets

from lightning_marl.files import write_atomically
from lightning_marl.runs.folder import RunFolder

_trials_taken: set[str] = set()


def agent_trial() -> str | None:
    """The id of the W&B run that a `wandb agent` has started this process for."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def saved_run_id(folder: RunFolder) -> str | None:
    path = folder.wandb / "run_id"
    return path.read_text().strip() if path.exists() else None


def claim_run_id(folder: RunFolder) -> str:
    """The folder's id, for all its resumptions. A trial's id goes to the first run that the trial trains."""
    if (run_id := saved_run_id(folder)) is None:
        trial = agent_trial()
        run_id = trial if trial and trial not in _trials_taken else secrets.token_hex(6)
        write_atomically(folder.wandb / "run_id", run_id.encode())
    _trials_taken.add(run_id)
    return run_id
