"""Speed on one core, through the Trainer and callbacks that `fit` uses. Exits with 1 if a target is missed."""

import io
import logging
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from timeit import repeat, timeit
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from tensordict import TensorDictBase
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer

from benchmarks import peers
from lightning_marl import checks
from lightning_marl.algorithms.replay.learner import ReplayLearner
from lightning_marl.api.request import setup_from
from lightning_marl.api.training import quiet_lightning

ROUNDS, PEER_ROUNDS = 3, 5
QUIET = {"trainer.accelerator": "cpu", "evaluation.every": 0, "evaluation.exact": False, "recording.plots": False}
REPLAY_WORK = {
    "model.num_envs": 40,
    "model.rollout_steps": 25,
    "model.updates_per_step": 10,
    "model.batch_size": 256,
    "model.buffer_size": 100_000,
    "model.hidden": [64, 64],
    "model.warmup_frames": 0,
    "model.standardize_rewards": False,
}


class Stopwatch(Callback):
    """Times whole iterations, leaving out the first ones and the last, which evaluates."""

    def __init__(self, warm_up: int) -> None:
        self.warm_up = warm_up
        self.marks: list[float] = []

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.marks.append(time.perf_counter())

    def seconds_per_iteration(self) -> float:
        marks = self.marks[self.warm_up :]
        return (marks[-1] - marks[0]) / (len(marks) - 1)


def iteration_seconds(algorithm: str, game: str, steps: int, overrides: Mapping[str, Any], learn: bool = True) -> float:
    def no_update(batch: TensorDictBase) -> dict[str, torch.Tensor]:
        return {}

    stopwatch = Stopwatch(warm_up=steps // 10)
    with tempfile.TemporaryDirectory() as folder, quiet_lightning(), redirect_stderr(io.StringIO()):
        setup = setup_from(algorithm, game, (), {**QUIET, "trainer.max_steps": steps, **overrides})
        if not learn:
            setup.model.update = no_update  # type: ignore[method-assign]
        setup.build_trainer(Path(folder), [stopwatch]).fit(setup.model)
    return stopwatch.seconds_per_iteration()


def tabulation() -> tuple[str, bool]:
    work = {"model.hidden": [64, 64], "model.num_envs": 512}
    rounds = [
        [iteration_seconds("lola", "coin_two", 20, work | {"model.tabulate": flag}) for flag in (True, False)]
        for _ in range(ROUNDS)
    ]
    listed, plain = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(plain / listed for listed, plain in rounds)
    return (
        f"LOLA on coin_two: {listed:.0f} ms tabulated, {plain:.0f} ms not: {ratio:.1f}x (target: 2.5x)",
        ratio >= 2.5,
    )


def frame_cost() -> tuple[str, bool]:
    """Lightning, the base class, logging, W&B and checkpoints: an iteration with no update, less its rollout."""
    work = {"model.num_envs": 1, "trainer.log_every_n_steps": 10}
    with quiet_lightning():
        collector = setup_from("gda", "pennies", (), work).model.collector
    rounds = [
        (iteration_seconds("gda", "pennies", 2000, work, learn=False), timeit(collector.collect, number=1000) / 1000)
        for _ in range(ROUNDS)
    ]
    whole = 1000 * statistics.median(whole for whole, _ in rounds)
    cost = 1000 * statistics.median(whole - rollout for whole, rollout in rounds)
    line = f"The frame's own cost: {cost:.2f} ms per iteration (target: under 1.5); {whole:.2f} ms with the rollout"
    return line, cost < 1.5


def beside_benchmarl(algorithm: str) -> tuple[str, bool]:
    peers.install_benchmarl()
    # BenchMARL's MADDPG pushes along two axes, and its IQL has discrete moves.
    work = REPLAY_WORK | ({"env.actions": "force"} if algorithm == "maddpg" else {})
    rounds = [
        (1000 / iteration_seconds(algorithm, "spread", 100, work), peers.benchmarl_frames_per_second(algorithm, 20))
        for _ in range(PEER_ROUNDS)
    ]
    ours, theirs = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    ratio = statistics.median(ours / theirs for ours, theirs in rounds)
    line = f"{algorithm} on spread: {ours:,.0f} frames/s, BenchMARL {theirs:,.0f}: {ratio:.1f}x (target: 5x)"
    return line, ratio >= 5


def buffer_cost() -> tuple[str, bool]:
    """Our own buffer is justified only while TorchRL's would cost over a tenth of an update."""
    with quiet_lightning():
        model = setup_from("iql", "spread", (), REPLAY_WORK).model
    assert isinstance(model, ReplayLearner)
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
        1000 * statistics.median(repeat(work, number=1, repeat=100))
        for work in (with_library, with_ours, lambda: model.iterate(batch))
    )
    line = f"Storing and sampling for an IQL update of {update:.1f} ms: {ours:.1f} ms, with TorchRL {theirs:.1f} ms"
    return f"{line} (ours is kept if that is over a tenth)", theirs > update / 10


def seed_axis() -> tuple[str, bool]:
    rounds = [[iteration_seconds("lio", "escape_room", 100, {"seeds": n}) for n in (1, 16)] for _ in range(ROUNDS)]
    one, many = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(many / one for one, many in rounds)
    return (
        f"LIO on escape_room: {one:.1f} ms for 1 seed, {many:.1f} ms for 16: {ratio:.1f}x (target: at most 4x)",
        ratio <= 4,
    )


BENCHMARKS: dict[str, Callable[[], tuple[str, bool]]] = {
    "tabulation": tabulation,
    "frame": frame_cost,
    "maddpg": partial(beside_benchmarl, "maddpg"),
    "iql": partial(beside_benchmarl, "iql"),
    "buffer": buffer_cost,
    "seeds": seed_axis,
}


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in BENCHMARKS]:
        hint = checks.suggestion(unknown[0], BENCHMARKS)
        print(f"error: there is no benchmark {unknown[0]!r}. {hint}", file=sys.stderr)
        return 2
    os.environ["WANDB_MODE"] = "offline"
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    missed = False
    for name in names or BENCHMARKS:
        line, met = BENCHMARKS[name]()
        print("ok    " if met else "MISSED", line, flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
