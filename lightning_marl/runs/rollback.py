"""Going back to the last whole iteration, and saving it, when an error or a stop has cut the next one short."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.parts.copying import copied
from lightning_marl.files import PARTIAL_SUFFIX
from lightning_marl.runs.checkpoints import read_checkpoint
from lightning_marl.upgrade import CHECKPOINT_KEY


class WholeIteration:
    """A copy of all that the next iteration can change. Every process must make one at the same step.

    Attributes:
        frames: each seed's frames so far, over all processes.
    """

    def __init__(self, trainer: Trainer, algorithm: Algorithm, restore_algorithm: Callable[[], None]) -> None:
        self._trainer, self._restore_algorithm = trainer, restore_algorithm
        self.frames = algorithm.processes.sum(algorithm._played[0].clone())
        self._optimizers = [(each, copied(each.state_dict())) for each in trainer.optimizers]
        self._callbacks = {each.state_key: copied(state) for each in trainer.callbacks if (state := each.state_dict())}  # type: ignore[attr-defined]
        loop = trainer.fit_loop.epoch_loop
        counters = trainer.fit_loop.epoch_progress, loop.batch_progress, loop.manual_optimization.optim_step_progress
        parts = [part for each in counters for part in (each, each.total, each.current)]
        self._counters = [(part, dict(vars(part))) for part in parts]

    def restore(self) -> None:
        self._restore_algorithm()
        for optimizer, state in self._optimizers:
            optimizer.load_state_dict(state)
        for part, counts in self._counters:
            vars(part).update(counts)

    def save(self, path: Path) -> None:
        """After `restore`. The ranks cannot talk any more, so each writes its part, and the last joins them."""
        trainer = self._trainer
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False) | {"callbacks": self._callbacks}
        write = trainer.strategy.checkpoint_io.save_checkpoint
        if trainer.world_size == 1:
            write(checkpoint, path)
            return
        names = (f"step_{trainer.global_step}.rank_{rank}{PARTIAL_SUFFIX}" for rank in range(trainer.world_size))
        parts = [path.with_name(name) for name in names]
        write(checkpoint, parts[trainer.global_rank])
        del checkpoint
        if (joined := _joined(parts)) is not None:
            write(joined, path)


def _joined(parts: list[Path]) -> dict[str, Any] | None:
    """None if a part is missing, or another rank is joining them. The parts are used up."""
    if not all(map(Path.exists, parts)):
        return None
    try:
        claimed = parts[0].rename(parts[0].with_name(f"joining{PARTIAL_SUFFIX}"))
    except FileNotFoundError:
        return None
    checkpoint = read_checkpoint(claimed)
    for rank, part in enumerate(parts[1:], 1):
        checkpoint[CHECKPOINT_KEY]["ranks"][rank] = read_checkpoint(part)[CHECKPOINT_KEY]["ranks"][rank]
    for part in (claimed, *parts[1:]):
        part.unlink()
    return checkpoint
