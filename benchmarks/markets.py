"""The costs of a study of pricing: tabular Q-learning beside plain NumPy, exact values, and a buffer's memory."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import lightning_marl as lm
from benchmarks.memory import peaks
from benchmarks.turns import Program, in_turn
from lightning_marl.evaluation.metrics import exact_metrics

SEEDS, MAX_SECONDS, MAX_MIB = 32, 20, 1024


def beside_numpy() -> tuple[str, bool]:
    """Ours runs through the Trainer, with its logging and checkpoints."""
    work: dict[str, object] = {"work": "train", "algorithm": "q_learning", "game": "pricing"}
    work["overrides"] = {"seeds": SEEDS}
    programs = Program("benchmarks.ours", work), Program("benchmarks.peers.numpy_q_learning", {"seeds": SEEDS})
    ours, plain = in_turn(programs, rounds=3)
    rates = f"ours {ours.rate / SEEDS:,.0f} steps/s, plain NumPy {plain.rate / SEEDS:,.0f}"
    return f"Q-learning on pricing, {SEEDS} seeds: {ours.over(plain):.2f}x (target: 1x); {rates}", ours.over(plain) >= 1


def four_firms() -> tuple[str, bool]:
    """A greedy policy has few possible transitions, and a sampling one has them all."""
    game, seconds = lm.Pricing(4), {}
    for name, model in (("greedy", lm.QLearning(game, initial_q="uniform")), ("sampling", lm.PPO(game))):
        began = time.perf_counter()
        exact_metrics(game, [model.policy()], 1, show_progress=False)
        seconds[name] = time.perf_counter() - began
    times = ", ".join(f"{name} policies {each:.1f} s" for name, each in seconds.items())
    return f"NashConv of four firms: {times} (target: under {MAX_SECONDS} s)", max(seconds.values()) < MAX_SECONDS


def indexed_buffer() -> tuple[str, bool]:
    """The buffer is full after 100 iterations. A new process is used, as a peak never falls."""
    options = {"seeds": 4, "trainer.max_steps": 110, "trainer.accelerator": "cpu", "trainer.enable_progress_bar": False}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        _, peak = pool.submit(peaks, "iql", "pricing", options).result()
    return f"Peak memory of iql on pricing, 4 seeds: {peak:.0f} MiB (target: under {MAX_MIB:,})", peak < MAX_MIB
