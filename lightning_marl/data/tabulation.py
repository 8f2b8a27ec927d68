"""Running a network once per state of a finite game, instead of once per sample."""

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.envs.game import Game
from lightning_marl.envs.table import StateTable, state_bound, why_no_table, why_table_is_costly
from lightning_marl.errors import OptionError
from lightning_marl.functional.streams import sample, thresholds
from lightning_marl.policies.policy import Memory, Policy, Seating

INPUTS_PER_CALL = 2**19


def why_not_tabulated(game: Game, seating: Seating) -> str | None:
    """The reason that these policies cannot be listed state by state, if there is one."""
    return why_no_table(game) or (None if seating.memoryless else "a policy has memory or states no probabilities")


def decide_tabulation(wanted: bool | None, game: Game, seating: Seating, samples: int) -> bool:
    """Follow `wanted`; if it is None, tabulate when the table is cheap, and has fewer states than a batch samples."""
    reason = why_not_tabulated(game, seating)
    if wanted is not None:
        if wanted and reason:
            raise OptionError("tabulate", f"cannot be true: {reason}. Leave it unset.")
        return wanted
    if reason or game.finite is None or why_table_is_costly(game):
        return False
    return samples > state_bound(game.finite)


def probability_table(table: StateTable, seating: Seating, seeds: int) -> Tensor:
    """`[seed, row, agent, action]`."""
    parts, size = [], max(1, INPUTS_PER_CALL // seeds)  # with many seeds, the hidden layers would take gigabytes
    for start in range(0, len(table.observations), size):
        rows = slice(start, start + size)
        legal = None if table.legal is None else _per_seed(table.legal[rows], seeds)
        parts.append(seating.probabilities(_per_seed(table.observations[rows], seeds), legal))
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class TabulatedPolicy(Policy):
    """Plays every seat of a state table as `seating` plays the game itself."""

    def __init__(self, table: StateTable, seating: Seating, seeds: int) -> None:
        super().__init__(range(table.num_agents))
        cumulative = thresholds(probability_table(table, seating, seeds))
        self._first_row = torch.arange(seeds, device=table.device)[:, None] * cumulative.shape[1]
        self._cumulative = cumulative.flatten(0, 1).contiguous()

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        rows = (observation[..., 0] + self._first_row).flatten()
        return sample(self._cumulative.index_select(0, rows).unflatten(0, noise.shape[:2]), noise), memory


def observations(step: TensorDictBase, table: StateTable | None) -> Tensor:
    """`[seed, env, time, agent, ...]` of a batch, or of its "next" part."""
    observed: Tensor = step["agents", "observation"] if table is None else table.observations[step["table_row"][..., 0]]
    return observed


def with_observations(batch: TensorDictBase, table: StateTable) -> TensorDictBase:
    """A tabulated batch, as if it had been played on the game itself."""
    batch = batch.copy()
    for step in (batch, batch["next"]):
        step["agents", "observation"] = observations(step, table)
        del step["table_row"]
    return batch


def _per_seed(tensor: Tensor, seeds: int) -> Tensor:
    return tensor.expand(seeds, *tensor.shape)
