"""One process of a run on several devices: python -m lightning_marl.training.rank FOLDER CHECKPOINT WINDOW."""

import sys
from pathlib import Path

from lightning_marl.errors import ConfigError, DivergedError, Interrupted, RunError
from lightning_marl.runs.folder import RunFolder
from lightning_marl.training.fit import start_from_weights, train_here
from lightning_marl.training.launcher import join_ranks
from lightning_marl.training.quiet import ready_to_train
from lightning_marl.training.resuming import prepared_setup
from lightning_marl.training.startup import claim_process
from lightning_marl.training.strategy import among_ranks


def main(path: str, checkpoint: str, window: str) -> int:
    folder = RunFolder(path)
    start, scenes = (Path(each) if each else None for each in (checkpoint, window))
    with ready_to_train():
        setup = prepared_setup(folder, checkpoint)
        if not checkpoint:
            start_from_weights(setup)
        join_ranks(setup.device_type)
        try:
            with among_ranks():
                train_here(setup, folder, start, window=scenes)
        except Interrupted as stop:
            return 128 + stop.signal_number
        except DivergedError:
            return 1  # the parent reads it from the summary
        except (ConfigError, RunError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    claim_process()
    sys.exit(main(*sys.argv[1:]))
