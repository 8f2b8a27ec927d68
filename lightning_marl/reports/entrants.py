"""Saved methods and scripts, made ready to take any seat of one game."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.algorithms.base import Algorithm
from lightning_marl.envs.game import Game
from lightning_marl.errors import RunError
from lightning_marl.evaluation.crossplay import Entrant
from lightning_marl.evaluation.scoring import mode_of
from lightning_marl.policies.combined import acts_together, excerpt
from lightning_marl.policies.fixed import scripted
from lightning_marl.policies.policy import Policy
from lightning_marl.reports.study import Method
from lightning_marl.runs.run import Run
from lightning_marl.settings import catalogue
from lightning_marl.settings.games import saved_game
from lightning_marl.settings.opponents import OPPONENTS, fixed_seats, rebuild
from lightning_marl.settings.origin import changed_code
from lightning_marl.upgrade import CHECKPOINT_KEY


class EditedError(RunError):
    """A run's game or algorithm is no longer the code that it was trained with."""


def require_unedited(run: Run) -> None:
    """Today's code would give new results under the old code's name. Callbacks take no part in play."""
    changed = changed_code(catalogue.flatten(run._saved_settings))
    if edited := [key for key in changed if not key.startswith("callbacks.")]:
        raise EditedError(
            f"the code of its {' and '.join(edited)} was edited since {run.path} trained. Restore it, or train again."
        )


class SavedMethod:
    """The weights of a method's first `max_seeds` seeds, less the diverged, from all its runs, along one seed axis."""

    def __init__(self, method: Method, max_seeds: int | None) -> None:
        self.label, self.seeds, self.notes = method.label, list[int](), list[str]()
        self._caveat, runs, states = method.caveat, [], []
        first = sorted([*method.scored, *method.diverged])[:max_seeds]
        self._diverged = [seed for seed in first if seed in method.diverged]
        if len(self._diverged) == len(first):
            raise RunError(f"its first {len(first)} seeds all diverged.")
        for record, seeds in method.by_run(seed for seed in first if seed not in self._diverged).items():
            require_unedited(run := Run(record.path))
            runs.append(run)
            snapshot, step = run._snapshot, run._required_checkpoint[CHECKPOINT_KEY]["iteration"]
            if not set(seeds) <= set(snapshot["seeds"]):
                raise RunError(f"the checkpoint of {record.path} has other seeds than its config.yaml.")
            if step < record.finals["step"].max():
                self.notes.append(f"{record.path} plays as it was at step {step}, which is its newest checkpoint.")
            rows = [snapshot["seeds"].index(seed) for seed in seeds]
            states.append({name: value[rows] for name, value in snapshot["state"].items()})
            self.seeds += seeds
        self.settings, self._find_opponent = runs[0]._saved_settings, runs[0]._held_opponent
        self.layout = runs[0]._snapshot["layout"]
        self._state = {name: torch.cat([state[name] for state in states]) for name in states[0]}

    @property
    def is_external(self) -> bool:
        """Whether building its game would start another library's environment."""
        return issubclass(catalogue.import_class(catalogue.game(self.settings["game"]).class_path), ExternalGame)

    def entrant(self, game: Game, greedy: bool | None) -> Entrant:
        """In the game's precision."""
        trainer = self.settings["trainer"] | {"precision": 8 * game.dtype.itemsize}
        snapshot = {"settings": self.settings | {"trainer": trainer}, "seeds": self.seeds, "state": self._state}
        greedy = self.settings["evaluation"]["greedy"] if greedy is None else greedy

        @lru_cache(maxsize=4)
        def built(rows: tuple[int, ...]) -> Algorithm:
            names, seeds = self.settings.get(OPPONENTS, {}), [self.seeds[row] for row in rows]
            return rebuild(snapshot, game, list(rows), fixed_seats(game, names, seeds, game.dtype, self._find_opponent))

        def policies(rows: tuple[int, ...], seats: tuple[int, ...]) -> list[Policy]:
            algorithm = built(rows)
            return _in_seats([algorithm.policy(greedy), *algorithm.opponents], seats, algorithm)

        first = built((0,))
        splits = not any(map(acts_together, (first.policy(greedy), *first.opponents)))
        mode = "greedy" if greedy else mode_of(first.policy(greedy))
        return Entrant(self.label, self.seeds, first.seats, policies, splits, self._caveat, mode, self._diverged)


def shared_game(methods: Sequence[SavedMethod], overrides: Mapping[str, Any]) -> Game:
    """The game that all can play, in the highest of their precisions."""
    trained = {repr(method.settings["env"]): method for method in methods}
    # Building each one checks the overrides against it.
    games = [saved_game(each.settings, overrides, each.layout) for each in trained.values()]
    wide = any(method.settings["trainer"]["precision"] == 64 for method in methods)
    return games[0].to(torch.float64 if wide else torch.float32)


def script_entrant(game: Game, name: str, label: str) -> Entrant:
    def policies(rows: tuple[int, ...], seats: tuple[int, ...]) -> list[Policy]:
        return [scripted(game, name, seat) for seat in seats]

    return Entrant(label, [None], tuple(range(game.num_agents)), policies)


def _in_seats(policies: Sequence[Policy], seats: Sequence[int], owner: Algorithm) -> list[Policy]:
    """What those policies play of these seats. Gifts go unpaid: they are no part of a return, and nobody learns."""
    parts: list[Policy] = []
    for policy in policies:
        if kept := [seat for seat in policy.seats if seat in seats]:
            parts.append(excerpt(policy, kept, owner))
    return parts
