"""Which W&B run a run folder logs to."""

import os
import secrets

from lightning_marl.files import write_atomically
from lightning_marl.runs.folder import RunFolder

_ids_taken: set[str] = set()


def agent_trial() -> str | None:
    """The id of the W&B run that a `wandb agent` has started this process for."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def saved_run_id(folder: RunFolder) -> str | None:
    path = folder.wandb / "run_id"
    return path.read_text().strip() if path.exists() else None


def claim_run_id(folder: RunFolder, wanted: str | None) -> str:
    """The folder's id, for all its resumptions. A `wanted` id goes to the first run of this process that asks."""
    if (run_id := saved_run_id(folder)) is None:
        run_id = wanted if wanted and wanted not in _ids_taken else secrets.token_hex(6)
        write_atomically(folder.wandb / "run_id", run_id.encode())
    _ids_taken.add(run_id)
    return run_id
