"""Times BenchMARL on VMAS's simple_spread and prints one line of JSON. Runs in the environment of benchmarl.txt."""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from typing import Any

import torch
from benchmarl.algorithms import IqlConfig, MaddpgConfig  # type: ignore[import-not-found]
from benchmarl.environments import VmasTask  # type: ignore[import-not-found]
from benchmarl.experiment import Callback, Experiment, ExperimentConfig  # type: ignore[import-not-found]
from benchmarl.models import MlpConfig  # type: ignore[import-not-found]

WARM_UP = 3


class Stopwatch(Callback):  # type: ignore[misc]
    """Notes the time and the work done so far at the end of each iteration's training."""

    def __init__(self) -> None:
        super().__init__()
        self.updates = 0
        self.marks: list[tuple[float, int, int]] = []

    def on_train_step(self, batch: Any, group: str) -> None:
        self.updates += 1

    def on_train_end(self, training_td: Any, group: str) -> None:
        self.marks.append((time.perf_counter(), self.experiment.total_frames, self.updates))


def build(algorithm: str, iterations: int, folder: str, stopwatch: Stopwatch) -> Any:
    task = VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config.update(n_agents=3, max_steps=25)
    config = replace(
        ExperimentConfig.get_from_yaml(),
        share_policy_params=False,
        # MADDPG has no discrete form here, and falls back to continuous actions.
        prefer_continuous_actions=False,
        off_policy_n_envs_per_worker=40,
        off_policy_collected_frames_per_batch=1000,
        # Counted per group, and the three agents form one. Each step runs all of the group's optimizers.
        off_policy_n_optimizer_steps=10,
        off_policy_train_batch_size=256,
        off_policy_memory_size=100_000,
        off_policy_init_random_frames=0,
        # Both do slightly less work than the defaults.
        clip_grad_val=None,
        adam_extra_kwargs={"fused": True},
        max_n_iters=iterations,
        max_n_frames=None,
        evaluation=False,
        render=False,
        loggers=[],
        create_json=False,
        checkpoint_interval=0,
        checkpoint_at_end=False,
        save_folder=folder,
    )
    if algorithm == "maddpg":
        algorithm_config = replace(MaddpgConfig.get_from_yaml(), share_param_critic=False)
    else:
        algorithm_config = IqlConfig.get_from_yaml()
    return Experiment(
        task=task,
        algorithm_config=algorithm_config,
        # The critics get a copy of this.
        model_config=MlpConfig(num_cells=[64, 64], layer_class=torch.nn.Linear, activation_class=torch.nn.ReLU),
        seed=0,
        config=config,
        callbacks=[stopwatch],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=["maddpg", "iql"])
    parser.add_argument("iterations", type=int, help=f"how many to time, after {WARM_UP} that are not timed")
    args = parser.parse_args()
    if args.iterations < 1:
        parser.error("iterations must be at least 1")

    torch.set_num_threads(1)
    stopwatch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        experiment = build(args.algorithm, WARM_UP + args.iterations, folder, stopwatch)
        experiment.run()
    first, last = stopwatch.marks[WARM_UP - 1], stopwatch.marks[-1]
    seconds, frames, updates = (end - start for start, end in zip(first, last, strict=True))
    result = {
        "frames_per_second": frames / seconds,
        "actions": "continuous" if experiment.continuous_actions else "discrete",
        "updates_per_iteration": updates / args.iterations,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
