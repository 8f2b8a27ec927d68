"""Speed beside the peers, through the Trainer and callbacks that `fit` uses. Exits with 1 if a target is missed."""

import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import torch

from benchmarks import peers
from benchmarks.buffer_cost import buffer_cost
from benchmarks.evaluation_cost import crowded_room, long_episodes, many_seeds
from benchmarks.memory import flat_memory
from benchmarks.report_scaling import report_scaling
from benchmarks.same_update import same_update
from benchmarks.side_by_side import side_by_side
from benchmarks.turns import Program, Timing, in_turn
from lightning_marl.errors import suggestion

Row = tuple[str, bool]
HIDDEN = {"model.hidden": [64, 64]}
SPREAD = HIDDEN | {"model.num_envs": 40, "model.rollout_steps": 25}
REPLAY = SPREAD | {"model.updates_per_step": 10, "model.batch_size": 256, "model.buffer_size": 100_000}
REPLAY |= {"model.warmup_frames": 0, "model.standardize_rewards": False}
AS_BENCHMARL: dict[str, dict[str, Any]] = {
    "maddpg": REPLAY | {"env.actions": "force"},  # BenchMARL's pushes along two axes
    "iql": REPLAY,
    "mappo": SPREAD | {"model.updates_per_step": 8, "model.minibatches": 4, "model.share_weights": False},
}


def training(algorithm: str, game: str, overrides: dict[str, Any], cores: int = 1, **more: object) -> Program:
    arguments = {"work": "train", "algorithm": algorithm, "game": game, "overrides": overrides}
    return Program("benchmarks.ours", arguments | more, cores=cores)


def lola(seeds: int, episodes: int, tabulate: bool) -> Program:
    return training(
        "lola", "coin_two", HIDDEN | {"seeds": seeds, "model.num_envs": episodes, "model.tabulate": tabulate}
    )


def described(name: str, timing: Timing) -> str:
    return f"{name} {timing.rate:,.0f} frames/s (start-up {timing.start_up:.1f} s)"


def versus(work: str, ours: Timing, peer: str, theirs: Timing, target: float) -> Row:
    ratio = ours.over(theirs)
    return (
        f"{work}: {ratio:.2f}x (target: {target:g}x); {described('ours', ours)}, {described(peer, theirs)}",
        ratio >= target,
    )


def beside_jax(seeds: int, episodes: int, tabulate: bool, target: float) -> Row:
    """The target is against JAX without tabulation, as such code is usually written."""
    arguments = {"seeds": seeds, "episodes": episodes}
    theirs = [
        Program("benchmarks.peers.jax_lola", {**arguments, "tabulate": flag}, peers.python_of("jax"))
        for flag in (False, True)[: 1 + tabulate]
    ]
    ours, plain, *tabulated = in_turn([lola(seeds, episodes, tabulate), *theirs], rounds=5)
    work = f"LOLA on coin_two, {seeds} x {episodes} episodes, {'' if tabulate else 'not '}tabulated"
    line, met = versus(work, ours, "JAX", plain, target)
    return line + "".join(f"; {ours.over(each):.2f}x {described('tabulated JAX', each)}" for each in tabulated), met


def beside_benchmarl(algorithm: str) -> Row:
    work = AS_BENCHMARL[algorithm]
    arguments = {"algorithm": algorithm, "updates": work["model.updates_per_step"]}
    peer = Program("benchmarks.peers.benchmarl_spread", arguments, peers.python_of("benchmarl"))
    ours, theirs = in_turn([training(algorithm, "spread", work), peer])
    return versus(f"{algorithm} on spread", ours, "BenchMARL", theirs, 5)


def stepping(game: str, package: str, target: float, finite: bool = False) -> Row:
    """A finite game is judged on its state table, which is what training steps."""
    own = [
        Program("benchmarks.ours", {"work": "step", "game": game, "copies": 1024, "tabulate": flag})
        for flag in ((True, False) if finite else (False,))
    ]
    peer = Program("benchmarks.peers.games", {"game": game}, peers.python_of("games"))
    theirs, ours, *by_rules = in_turn([peer, *own], seconds=0.5)
    line, met = versus(f"Stepping {game}{', tabulated' * finite}", ours, package, theirs, target)
    return line + "".join(f"; {each.over(theirs):.2f}x {described('by its rules', each)}" for each in by_rules), met


def tabulation() -> Row:
    listed, plain = in_turn([lola(1, 512, True), lola(1, 512, False)], rounds=3)
    return versus("Tabulating LOLA on coin_two", listed, "without it", plain, 2.5)


def frame_cost() -> Row:
    """Lightning, the base class, logging, W&B and checkpoints: an iteration with no update, less its rollout."""
    work = "gda", "pennies", {"model.num_envs": 1, "trainer.log_every_n_steps": 10}
    whole, rollout = in_turn([training(*work, learn=False), training(*work, work="collect")], seconds=1)
    cost = statistics.median(1000 / one - 1000 / other for one, other in zip(whole.rates, rollout.rates, strict=True))
    line = f"The frame's own cost: {cost:.2f} ms per iteration (target: under 1.5)"
    return f"{line}; {1000 / whole.rate:.2f} ms with the rollout", cost < 1.5


def seed_axis() -> Row:
    one, many = in_turn([training("lio", "escape_room", {"seeds": seeds}) for seeds in (1, 16)], rounds=3)
    return versus("16 seeds of LIO on escape_room", many, "one seed", one, 4)


def second_core(algorithm: str, game: str) -> Row:
    """It must help, or do no harm beyond the noise of such a timing."""
    two, one = in_turn([training(algorithm, game, {}, cores) for cores in (2, 1)], seconds=1)
    return versus(f"Two cores for {algorithm} on {game}", two, "one core", one, 0.95)


def throughput() -> Row:
    """Frames per second against seeds and copies, on a GPU if there is one. More of both must not be slower."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    seeds, copies = ((1, 8, 64), (128, 2048, 8192)) if device == "cuda" else ((1, 8), (128, 2048))
    rates = {}
    for size in product(seeds, copies):  # one at a time, as they would share the GPU's memory
        work = HIDDEN | {"seeds": size[0], "model.num_envs": size[1], "trainer.accelerator": device}
        rates[size] = in_turn([training("lola", "coin_two", work)], rounds=3, seconds=1)[0].rate
    listed = ", ".join(f"{size[0]} x {size[1]}: {rate:,.0f}" for size, rate in rates.items())
    return f"LOLA on coin_two on {device}, frames/s by seeds x copies: {listed}", rates[max(rates)] > rates[min(rates)]


BENCHMARKS: dict[str, Callable[[], Row]] = {
    "same_update": same_update,
    "jax": partial(beside_jax, 1, 512, True, 2),
    "jax_large": partial(beside_jax, 4, 2048, True, 8),
    "jax_untabulated": partial(beside_jax, 1, 512, False, 0.6),
    **{algorithm: partial(beside_benchmarl, algorithm) for algorithm in AS_BENCHMARL},
    "spread": partial(stepping, "spread", "mpe2", 100),
    "foraging": partial(stepping, "foraging", "lbforaging", 100),
    "soccer": partial(stepping, "soccer", "open_spiel", 20, finite=True),
    "tabulation": tabulation,
    "frame": frame_cost,
    "buffer": partial(buffer_cost, REPLAY),
    "seeds": seed_axis,
    "side_by_side": side_by_side,
    "cores_mavpg": partial(second_core, "mavpg", "coin"),
    "cores_maddpg": partial(second_core, "maddpg", "spread"),
    "throughput": throughput,
    "memory": flat_memory,
    "long_episodes": long_episodes,
    "many_seeds": many_seeds,
    "crowded_room": crowded_room,
    "report": report_scaling,
}


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in BENCHMARKS]:
        hint = suggestion(unknown[0], BENCHMARKS)
        print(f"error: there is no benchmark {unknown[0]!r}. {hint}", file=sys.stderr)
        return 2
    os.environ["WANDB_MODE"] = "offline"
    torch.set_num_threads(1)
    missed = False
    for name in names or BENCHMARKS:
        line, met = BENCHMARKS[name]()
        print("ok    " if met else "MISSED", line, flush=True)
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
