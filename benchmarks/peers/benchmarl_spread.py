"""BenchMARL on VMAS's simple_spread. Runs in the environment of benchmarl.txt."""

import json
import sys
import tempfile
from dataclasses import replace
from typing import Any

import torch
from benchmarl.algorithms import IqlConfig, MaddpgConfig, MappoConfig  # type: ignore[import-not-found]
from benchmarl.environments import VmasTask  # type: ignore[import-not-found]
from benchmarl.experiment import Callback, Experiment, ExperimentConfig  # type: ignore[import-not-found]
from benchmarl.models import MlpConfig  # type: ignore[import-not-found]

from benchmarks.turns import Pacer

COPIES, FRAMES = 40, 1000


class Paced(Callback):  # type: ignore[misc]
    """Also makes sure that each iteration has as many updates as ours."""

    def __init__(self, updates: int) -> None:
        super().__init__()
        self.pacer, self.expected, self.updates = Pacer(warm_up=3), updates, 0

    def on_train_step(self, batch: Any, group: str) -> None:
        self.updates += 1

    def on_train_end(self, training_td: Any, group: str) -> None:
        if self.updates != self.expected:
            raise RuntimeError(f"an iteration had {self.updates} updates, not {self.expected}.")
        self.updates = 0
        self.pacer.tick(FRAMES)


def build(algorithm: str, updates: int, folder: str) -> Any:
    task = VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config.update(n_agents=3, max_steps=25)
    config = replace(
        ExperimentConfig.get_from_yaml(),
        share_policy_params=False,
        # MADDPG has no discrete form here, and falls back to continuous actions.
        prefer_continuous_actions=False,
        off_policy_n_envs_per_worker=COPIES,
        off_policy_collected_frames_per_batch=FRAMES,
        # Counted per group, and the three agents form one. Each step runs all of the group's optimizers.
        off_policy_n_optimizer_steps=10,
        off_policy_train_batch_size=256,
        off_policy_memory_size=100_000,
        off_policy_init_random_frames=0,
        on_policy_n_envs_per_worker=COPIES,
        on_policy_collected_frames_per_batch=FRAMES,
        on_policy_n_minibatch_iters=2,
        on_policy_minibatch_size=250,
        # Both do slightly less work than the defaults.
        clip_grad_val=None,
        adam_extra_kwargs={"fused": True},
        max_n_iters=10**6,
        max_n_frames=None,
        evaluation=False,
        render=False,
        loggers=[],
        create_json=False,
        checkpoint_interval=0,
        checkpoint_at_end=False,
        save_folder=folder,
    )
    algorithms = {
        "maddpg": replace(MaddpgConfig.get_from_yaml(), share_param_critic=False),
        "mappo": replace(MappoConfig.get_from_yaml(), share_param_critic=False),
        "iql": IqlConfig.get_from_yaml(),
    }
    return Experiment(
        task=task,
        algorithm_config=algorithms[algorithm],
        # The critics get a copy of this.
        model_config=MlpConfig(num_cells=[64, 64], layer_class=torch.nn.Linear, activation_class=torch.nn.ReLU),
        seed=0,
        config=config,
        callbacks=[Paced(updates)],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        build(**json.loads(sys.argv[1]), folder=folder).run()
