"""Reading a run back."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from lightning_marl import checks
from lightning_marl.algorithms.base import CHECKPOINT_KEY, Algorithm
from lightning_marl.analysis.evaluation import MAX_EPISODES, exact_metrics, metrics_by_episode, sampled_metrics
from lightning_marl.api import catalogue
from lightning_marl.api.environments import saved_game
from lightning_marl.api.samplers import gather_sampler
from lightning_marl.api.values import read_config
from lightning_marl.data.policy import Seating
from lightning_marl.data.tabulation import why_not_tabulated
from lightning_marl.errors import ConfigError, RunError
from lightning_marl.runtime.checkpoints import read_checkpoint
from lightning_marl.runtime.files import expanded
from lightning_marl.runtime.run_folder import RunFolder
from lightning_marl.runtime.saved_policy import SavedPolicy

MAX_EPISODE_ROWS = 10**6


class Run:
    """A run folder, or one checkpoint.

    Attributes:
        path: the folder or the checkpoint file.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = expanded(path)
        if not self.path.exists():
            raise ConfigError(f"there is no run at {self.path}.")
        self._folder = _folder_of(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def config(self) -> dict[str, Any]:
        """Every resolved setting."""
        if self.path.is_dir():
            return catalogue.nest(gather_sampler(read_config(self._whole_folder.config), self.path))
        return self._saved_settings

    @property
    def metrics(self) -> pd.DataFrame:
        """A row per logged step and seed."""
        return self._whole_folder.metrics.table()

    @property
    def summary(self) -> dict[str, Any]:
        return self._whole_folder.read_summary()

    def policy(self, seed: int | None = None, greedy: bool | None = None) -> SavedPolicy:
        """The policy of one seed, named by its value; by default the first."""
        algorithm = self._algorithm(seed)
        return SavedPolicy(algorithm.policy(self._greedy(greedy)), algorithm.game, algorithm.seeds[0])

    def evaluate(
        self, episodes: int = 1024, greedy: bool | None = None, overrides: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """A row per seed with its `status` and metrics, on episodes that training never saw.

        Args:
            overrides: changes to the game, such as {"env.horizon": 50} or {"sampler": None}.
        """
        checks.count("episodes", episodes, high=MAX_EPISODES)
        algorithm = self._algorithm(overrides=overrides, every_seed=True)
        game, seeds, policies = algorithm.game, algorithm.seeds, [algorithm.policy(self._greedy(greedy))]
        metrics = sampled_metrics(game, policies, seeds, episodes, step=-1)
        if why_not_tabulated(game, Seating(policies, game.num_agents)) is None:
            metrics |= exact_metrics(game, policies, len(seeds))
        columns = {name: x.tolist() for name, x in metrics.items()}
        table = pd.DataFrame({"seed": seeds, "status": _statuses(algorithm), **columns})
        table.attrs["step"] = self._required_checkpoint[CHECKPOINT_KEY]["iteration"]
        return table

    def episodes(
        self, episodes: int = 1024, greedy: bool | None = None, overrides: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """A row per seed and episode, with the seed's `status`, of the same episodes that `evaluate` would average."""
        algorithm = self._algorithm(overrides=overrides, every_seed=True)
        checks.count("episodes", episodes, high=MAX_EPISODE_ROWS // len(algorithm.seeds))
        policies = [algorithm.policy(self._greedy(greedy))]
        metrics = metrics_by_episode(algorithm.game, policies, algorithm.seeds, episodes, step=-1)
        rows = pd.MultiIndex.from_product([algorithm.seeds, range(episodes)], names=["seed", "episode"])
        columns = {name: x.flatten().numpy() for name, x in metrics.items()}
        return pd.DataFrame({"status": np.repeat(_statuses(algorithm), episodes), **columns}, rows).reset_index()

    def _greedy(self, wanted: bool | None) -> bool | None:
        saved: bool | None = self._saved_settings["evaluation"]["greedy"]
        return saved if wanted is None else wanted

    def _algorithm(
        self, seed: int | None = None, overrides: Mapping[str, Any] | None = None, every_seed: bool = False
    ) -> Algorithm:
        """The algorithm with its saved state, on the CPU: for one seed, by default the first, or for all."""
        checkpoint, settings = self._required_checkpoint, self._saved_settings
        seeds = checkpoint[CHECKPOINT_KEY]["seeds"]
        if seed is not None and seed not in seeds:
            held = f"seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"only seed {seeds[0]}"
            raise ConfigError(f"this run has {held}, not {seed!r}.")
        first, count = 0 if seed is None else seeds.index(seed), len(seeds) if every_seed else 1
        kind = catalogue.import_class(catalogue.algorithm(settings["algorithm"]).class_path)
        # Whether training was tabulated has no bearing on a policy, and a changed game might forbid it.
        options = {name: value for name, value in settings["model"].items() if name != "tabulate"}
        if "env.discount" in (overrides or {}) and options.get("gamma", 0) is None:  # a policy may depend on it
            options["gamma"] = settings["env"].get("discount")
        algorithm: Algorithm = kind(saved_game(settings, overrides or {}), seed=seeds[first], seeds=count, **options)
        if settings["trainer"]["precision"] == 64:
            algorithm.to(torch.float64)
        algorithm.load_state_dict(
            {name: value[first : first + count] for name, value in checkpoint["state_dict"].items()}
        )
        return algorithm

    @cached_property
    def _checkpoint(self) -> tuple[Path, dict[str, Any]] | None:
        """The checkpoint's file and content; for a folder, the newest whole one."""
        return self._whole_folder.latest_checkpoint() if self.path.is_dir() else (self.path, read_checkpoint(self.path))

    @property
    def _saved_settings(self) -> dict[str, Any]:
        """The settings that the checkpoint was trained with."""
        settings = self._required_checkpoint[CHECKPOINT_KEY]["settings"]
        if settings is None:
            raise RunError(
                f"{self.path} has no settings, as it came from a plain Trainer. Pass it to that as ckpt_path."
            )
        return dict(settings)

    @property
    def _required_checkpoint(self) -> dict[str, Any]:
        if self._checkpoint is None:
            raise RunError(f"{self.path} has no checkpoint.")
        return self._checkpoint[1]

    @property
    def _whole_folder(self) -> RunFolder:
        if self._folder is None:
            raise RunError(f"{self.path} is not in its run folder, which holds the metrics and the summary.")
        return self._folder


def load(path: str | Path) -> Run:
    """Open a run folder or a checkpoint."""
    return Run(path)


def _statuses(algorithm: Algorithm) -> list[str]:
    return ["diverged" if flag else "ok" for flag in algorithm.diverged.tolist()]


def _folder_of(path: Path) -> RunFolder | None:
    if not path.is_dir():
        folder = RunFolder(path.resolve().parent.parent)
        return folder if folder.checkpoints == path.resolve().parent and folder.config.is_file() else None
    if not RunFolder(path).config.is_file():
        inside = sorted(path.glob("*/config.yaml"))
        guess = f" Did you mean {inside[-1].parent}?" if inside else ""
        raise ConfigError(f"{path} is not a run folder: it has no config.yaml.{guess}")
    return RunFolder(path)
