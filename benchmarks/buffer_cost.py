"""Our replay buffer beside TorchRL's."""

import logging
import statistics
from timeit import repeat
from typing import Any

from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.training.quiet import quiet_lightning
from lightning_marl.training.setups import setup_from


def buffer_cost(work: dict[str, Any]) -> tuple[str, bool]:
    """Our own buffer is justified only while TorchRL's would cost over a tenth of an update."""
    with quiet_lightning():
        model = setup_from("iql", "spread", (), work).model
    assert isinstance(model, OffPolicy)
    batch = model.collector.collect()
    frames, stream = batch.reshape(-1), model.stream("benchmark")
    kept: list[tuple[str, ...]] = [("agents", "observation"), ("agents", "action"), ("next", "terminated")]
    kept += [("next", "agents", name) for name in ("observation", "reward")]
    logging.getLogger("torchrl").setLevel(logging.WARNING)
    library = TensorDictReplayBuffer(storage=LazyTensorStorage(model.buffer_size), batch_size=model.batch_size)

    def with_library() -> None:
        library.extend(frames.select(*kept))
        for _ in range(model.updates_per_step):
            library.sample()

    def with_ours() -> None:
        model.buffer.add(model.buffer.rows.pack(batch, model.stored_rewards(batch)))
        for _ in range(model.updates_per_step):
            model.draw(stream)

    theirs, ours, update = (
        1000 * statistics.median(repeat(timed, number=1, repeat=100))
        for timed in (with_library, with_ours, lambda: model.iterate(batch))
    )
    line = f"Storing and sampling for an IQL update of {update:.1f} ms: {ours:.1f} ms, with TorchRL {theirs:.1f} ms"
    return f"{line} (ours is kept if that is over a tenth)", theirs > update / 10
