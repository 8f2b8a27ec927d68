"""BenchMARL's MAPPO on VMAS's navigation. Runs in the environment of benchmarl.txt, and prints its mean return."""

import json
import sys
import tempfile
from dataclasses import replace

import torch
from benchmarl.algorithms import MappoConfig  # type: ignore[import-not-found]
from benchmarl.environments import VmasTask  # type: ignore[import-not-found]
from benchmarl.experiment import Experiment, ExperimentConfig  # type: ignore[import-not-found]
from benchmarl.models import MlpConfig  # type: ignore[import-not-found]
from torchrl.envs import ExplorationType, set_exploration_type


def mean_return(seed: int, frames: int, episodes: int, arguments: dict[str, object], folder: str) -> float:
    """Per agent, under the greedy policy. All settings that bear on learning are its defaults."""
    task = VmasTask.NAVIGATION.get_from_yaml()
    task.config.update(arguments)
    config = replace(
        ExperimentConfig.get_from_yaml(),
        on_policy_n_envs_per_worker=60,  # each plays 100 steps of a batch of 6,000 frames
        max_n_frames=frames,
        evaluation=False,
        evaluation_episodes=episodes,
        render=False,
        loggers=[],
        create_json=False,
        save_folder=folder,
    )
    experiment = Experiment(task, MappoConfig.get_from_yaml(), MlpConfig.get_from_yaml(), seed, config)
    experiment.run()
    env = task.get_env_fun(episodes, True, seed, "cpu")()
    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        played = env.rollout(task.max_steps(env), experiment.policy, break_when_any_done=False)["next"]
    first_episode = played["done"].cumsum(1) - played["done"].long() == 0
    return float((played["agents", "reward"].mean(2) * first_episode).sum(1).mean())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(mean_return(**json.loads(sys.argv[1]), folder=folder))
