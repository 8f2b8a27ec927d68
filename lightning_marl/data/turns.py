"""Turns in replay. A turn is an agent's action and the steps that it then waits, and is replayed as one transition.

Each stored step says how long the turn has lasted and what it has earned, so no row changes once it is written.
"""

import math
from collections.abc import Callable

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from lightning_marl.envs.episodes import align

GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def turns_so_far(batch: TensorDictBase, reward: Tensor, gamma: float, earlier: TensorDictBase | None) -> TensorDict:
    """Each agent's turn after each step, `[seed, env, time, agent]`.

    Args:
        earlier: the result for the step before the batch, `[seed, env, agent]`.

    Returns:
        Its "steps", which are 0 where the agent has no turn, and their discounted "reward" and "team_reward". It
        is "open" if it goes on, and "cut" if the episode was truncated while the agent waited.
    """
    acted, following = batch["agents", "mask"], batch["next", "agents"]
    waiting, done = following["waiting"], following["done"][..., 0]
    rewards = torch.stack([reward, reward.sum(-1, keepdim=True).expand_as(reward)])
    goes_on, steps, total = waiting & ~done, acted.long(), rewards * acted
    last = None
    if earlier is not None:  # Episodes may have been restarted between two batches.
        earned = torch.stack([earlier["reward"], earlier["team_reward"]])
        last = earlier["open"] & (batch["step_count"][:, :, 0] > 0), earlier["steps"], earned
    for t in range(acted.shape[2]):
        if last is not None:
            waits, length, earned = last
            steps[:, :, t] += waits * (length + 1)
            total[..., t, :] += waits * (earned + gamma ** length.to(reward.dtype) * rewards[..., t, :])
        goes_on[:, :, t] &= steps[:, :, t] > 0
        last = goes_on[:, :, t], steps[:, :, t], total[..., t, :]
    turns = {"steps": steps, "reward": total[0], "team_reward": total[1], "open": goes_on, "cut": waiting & done}
    return TensorDict(turns, batch.shape)


def whole_turns(
    rows: TensorDictBase, held: Tensor, earlier: Callable[[Tensor], TensorDictBase], offset: int
) -> TensorDictBase:
    """Turn steps `[seed, sequence, time]` into joint transitions over the turns that end with them.

    Turns that end together may have begun at different steps. A transition takes those of one beginning, and its
    "mask" weighs them up so that every turn counts the same on average. The agents that it leaves out share the rest of
    the team's reward over that span, for the methods that read the others' rewards.

    Args:
        held: how many steps the buffer holds up to each row.
        earlier: gives the rows that lie so many steps before these.
        offset: varies the choice among beginnings.
    """
    turn = rows["turn"]
    ends = (turn["steps"] > 0) & ~turn["open"] & (turn["steps"] <= held[..., None])
    count, kind = ends.sum(-1, keepdim=True), 2 * turn["steps"] + turn["cut"]
    # The rows are random already, so an evenly spread sequence serves as noise.
    spread = ((torch.arange(rows[0].numel(), dtype=torch.float64, device="cpu") + offset) * GOLDEN_RATIO).frac()
    place = (spread.to(turn["reward"]).view(*rows.shape[1:], 1) * count).long().minimum(count - 1)
    chosen = (kind * (ends & (ends.cumsum(-1) == place + 1))).sum(-1, keepdim=True)
    taken, steps, cut = ends & (kind == chosen), (chosen // 2).clamp_min(1), chosen % 2 == 1

    spanned, following = earlier(steps[..., 0] - 1).exclude("next", "turn"), rows["next"].copy()
    for key in set(spanned.keys(True, True)) & set(following.keys(True, True)):
        # No next turn is known after a cut, so the last one stands in for it.
        following[key] = torch.where(align(cut[..., 0], spanned[key]), spanned[key], following[key])
    share = taken.to(turn["reward"].dtype) / taken.sum(-1, keepdim=True).clamp_min(1)
    rest = (share * turn["team_reward"] - taken * turn["reward"]).sum(-1, keepdim=True)
    reward = turn["reward"].where(taken, rest / (~taken).sum(-1, keepdim=True).clamp_min(1))
    spanned["next"], spanned["agents", "mask"] = following.set(("agents", "reward"), reward[..., None]), share * count
    spanned["turn", "steps"], spanned["turn", "cut"] = steps, cut
    if "step_count" in rows:  # Recurrent networks still run over consecutive steps.
        spanned["step_count"], spanned["history"] = rows["step_count"], rows["agents"]
        if "global_state" in rows:
            spanned["history_state"] = rows["global_state"]
    return spanned
