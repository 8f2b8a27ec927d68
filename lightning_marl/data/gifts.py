"""Gifts of reward between agents. Games never see them: they belong to policies, and are read from batches."""

from collections.abc import Mapping, Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_marl.data.batches import memory_key
from lightning_marl.data.tabulation import observations
from lightning_marl.envs.game import Game
from lightning_marl.envs.table import StateTable
from lightning_marl.functional.seats import take_seats
from lightning_marl.policies.categorical import GIFT_TOTALS
from lightning_marl.policies.policy import Giver, Policy

MAX_PAIRED_AGENTS = 8  # with more, only each agent's totals are reported
# How the names of `gift_metrics` begin.
GIFT_METRICS = ["given", "received", "return_with_gifts", "given_per_step", "received_per_step"]
GIFT_METRICS += ["reward_with_gifts_per_step", "received_for", "given_at", "paid_for"]


def deed_names(game: Game) -> tuple[str, ...]:
    return game.deeds or game.action_names or tuple(f"action_{k}" for k in range(game.action_size))


@torch.no_grad()
def gifts_paid(batch: TensorDictBase, game: Game, giver: Giver, table: StateTable | None) -> Tensor:
    """`[seed, env, time, giver, recipient]`, over all agents."""
    action, observed = batch["agents", "action"], observations(batch, table)
    gifts = observed.new_zeros(*action.shape, game.num_agents, dtype=game.dtype)
    before, after = (dict(step.get(memory_key(giver.seats), {})) for step in (batch, batch["next"]))
    memory = after | {name: value for name, value in before.items() if name.rpartition("/")[2] == GIFT_TOTALS}
    seats = torch.tensor(giver.seats, device=action.device)
    for t in range(batch.shape[2]):  # all steps at once could take gigabytes of convolution patches
        now = {name: value[:, :, t] for name, value in memory.items()}
        paid = giver.pay(game.unpack(take_seats(observed[:, :, t], giver.seats)), now, action[:, :, t])
        gifts[:, :, t, seats[:, None], seats] = paid
    gifts *= batch["collector", "mask"][..., None, None]
    if (observes := batch.get(("agents", "observes"), None)) is not None:
        gifts *= observes[..., None]
    return gifts


def add_gift_events(batch: TensorDictBase, game: Game, policies: Sequence[Policy], table: StateTable | None) -> None:
    """If any policy gives, add to the batch's events who paid whom, and what each of the two was doing."""
    paid = [gifts_paid(batch, game, policy, table) for policy in policies if isinstance(policy, Giver)]
    if not paid:
        return
    gifts, action = torch.stack(paid).sum(0), batch["agents", "action"]
    if game.deeds:
        deeds = torch.stack([batch["next", "events", deed] for deed in game.deeds], -1)
    else:
        deeds = one_hot(action, game.action_size)
    batch["next", "events", "gifts"] = gifts
    batch["next", "events", "gifts_for"] = gifts[..., None] * deeds[..., None, :, :]
    batch["next", "events", "gifts_at"] = gifts.sum(-1, keepdim=True) * deeds


def gift_metrics(game: Game, totals: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Sums over an episode unless named per step, each `[seed]`; none without `add_gift_events`."""
    if "gifts_for" not in totals:  # a game's own event may well be called "gifts"
        return {}
    episodes, steps = totals["episodes"][:, None], totals["steps"][:, None]
    given, received = totals["gifts"].sum(2), totals["gifts"].sum(1)
    kept = totals["reward"] + received - given
    by_agent = {"given": given / episodes, "received": received / episodes, "return_with_gifts": kept / episodes}
    by_agent |= {"given_per_step": given / steps, "received_per_step": received / steps}
    by_agent |= {"reward_with_gifts_per_step": kept / steps}
    paired = game.agents if game.num_agents <= MAX_PAIRED_AGENTS else ()
    payers = {}
    for k, deed in enumerate(deed_names(game)):
        by_agent[f"received_for/{deed}"] = totals["gifts_for"][..., k].sum(1) / episodes
        by_agent[f"given_at/{deed}"] = totals["gifts_at"][..., k] / episodes
        for i, giver in enumerate(paired):
            by_agent[f"paid_for/{deed}/{giver}"] = totals["gifts_for"][:, i, :, k] / episodes
            payers[f"paid_for/{deed}/{giver}"] = i
    return {
        f"{name}/{agent}": values[:, seat]
        for name, values in by_agent.items()
        for seat, agent in enumerate(game.agents)
        if payers.get(name) != seat
    }
