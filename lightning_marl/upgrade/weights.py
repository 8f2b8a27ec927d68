"""Rearranges the tensors of format 1 for today's model. A plain Trainer's checkpoint does not record its options."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from lightning_marl.networks.steps import Step
from lightning_marl.upgrade import CHECKPOINT_KEY, OLD_WEIGHTS

State = dict[str, Tensor]
# Format 1 worked in raw units, which these statistics leave as they are. No batch moves a standardiser with so high a
# count. The high curvature decays, so a critic's recentring sets in gradually.
STANDARDISER = {"count": 1e30, "limit": 1e30, "mean": 0.0, "std": 1.0}
CRITIC = {"mean": 0.0, "std": 1.0, "curvature": 1e6}
RENAMED = {"mean_square": "scale.mean_square", "last_solution": "solver.last_solution"}
# Format 1 listed the optimisers in the order in which each method made them.
OPTIMIZERS = {
    "PolicyGradient": ("critic_optimizer", "optimizer"),
    "EpisodeLearner": ("critic_optimizer", "gift_optimizer", "cost_optimizer", "model_optimizer"),
    "ROMMEO": ("curiosity_optimizer", "prior_optimizer", "model_optimizer", "actor_optimizer", "critic_optimizer"),
    "GR2": ("curiosity_optimizer", "actor_optimizer", "model_optimizer", "critic_optimizer"),
    "OffPolicy": ("curiosity_optimizer", "optimizer", "actor_optimizer", "critic_optimizer", "model_optimizer"),
}


def upgrade_training_state(model: Any, checkpoint: dict[str, Any]) -> None:
    """Name the states of the built-in optimisers, and convert what each process saved."""
    state, listed = checkpoint["state_dict"], checkpoint.get("optimizer_states")
    if OLD_WEIGHTS not in state or not listed or checkpoint.setdefault(OLD_WEIGHTS, False):
        return
    checkpoint[OLD_WEIGHTS] = True
    curious = "Lineup" in _kinds(model) and model.members[0].curiosity_optimizer is not None
    common = listed.pop(1)["state"].values() if curious and len(listed) > 1 else ()
    for prefix, learner in _learners(model):
        for name in _old_optimizers(learner):
            if len(listed) == 1:  # The model has other options than the checkpoint, as loading its weights will say.
                break
            if prefix and name == "curiosity_optimizer":
                saved = [{key: _own_modules(model, learner, x) for key, x in each.items()} for each in common]
            else:
                saved = list(listed.pop(1)["state"].values())  # The first only counts iterations.
            for old, new in (("exp_avg", "mean"), ("exp_avg_sq", "mean_square"), ("square_avg", "mean_square")):
                if saved and old in saved[0]:
                    state[f"{prefix}{name}.{new}"] = torch.cat([each[old] for each in saved], -1)
            if saved and "exp_avg" in saved[0]:
                state[f"{prefix}{name}.steps"] = saved[0]["step"].expand(len(model.seeds), 1, 1)
                if name == "optimizer" and "PolicyGradient" in _kinds(learner):  # It descended, and now ascends.
                    state[f"{prefix}{name}.mean"].neg_()
    for rank in checkpoint[CHECKPOINT_KEY]["ranks"]:
        for memory in (rank["collector"]["copies"] or {}).get("memories", ()):
            if "lstm" in memory:
                memory["actor"] = memory.pop("lstm")
        if _kinds(model) & {"OffPolicy", "Lineup"}:
            rank["algorithm"]["buffer"] = _buffer(rank["algorithm"]["buffer"], model.game)
        if "Lineup" in _kinds(model):
            rank["algorithm"] = {f"seat_{member.seats[0]}": rank["algorithm"] for member in model.members}


def upgrade_weights(model: Any, saved: State, prefix: str, *_: object) -> None:
    """A hook of `load_state_dict`."""
    if saved.pop(prefix + OLD_WEIGHTS, None) is None:
        return
    for name in [name for name in saved if name.startswith(f"{prefix}novelty.") and "Lineup" in _kinds(model)]:
        value = saved.pop(name)
        for member in model.members:
            saved[f"{prefix}seat_{member.seats[0]}.{name.removeprefix(prefix)}"] = _own_modules(model, member, value)
    for own, learner in _learners(model):
        base = prefix + own
        if _kinds(learner) & OPTIMIZERS.keys():
            state = {name.removeprefix(base): saved.pop(name) for name in list(saved) if name.startswith(base)}
            saved.update({base + name: value for name, value in _upgraded(learner, state).items()})


def _own_modules(lineup: Any, member: Any, x: Tensor) -> Tensor:
    """Format 1's line-up had the modules of curiosity: one for each seat, or a joint one that each member now has."""
    if x.ndim < 2 or x.shape[1] == 1:
        return x
    return x[:, [lineup.seats.index(seat) for seat in member.seats]]


def _upgraded(learner: Any, state: State) -> State:
    wanted = {name: value for name, value in learner.state_dict().items() if not name.startswith("seat_")}
    for name in list(state):
        moved = RENAMED.get(name, name.replace(".weights", ".network.weights"))
        if moved in wanted or name in ("direction", *RENAMED):
            state[moved] = state.pop(name)
            if moved not in wanted:
                del state[moved]
    mean, variance = (state.pop(f"normaliser.{name}", None) for name in ("mean", "variance"))
    state = {name: value for name, value in state.items() if not name.startswith("target_normaliser.")}
    for name, module in learner.named_modules():
        if name.startswith("seat_"):
            continue
        if "Network" in _kinds(module):
            _rearrange(learner, name, module, state)
            if mean is not None and variance is not None and module.standardiser is not None:
                for key, value in (("mean", mean), ("std", (variance + 1e-5).sqrt())):
                    seen = module.view(Step(value, learner.seats))
                    state[f"{name}.standardiser.{key}"] = seen if key == "mean" else seen.where(seen > 0, 1)
        starts = {"Standardiser": STANDARDISER, "Critic": CRITIC}
        for kind in _kinds(module) & starts.keys():
            for key, start in starts[kind].items():
                state.setdefault(f"{name}.{key}", torch.full_like(getattr(module, key), start))
    for name, value in wanted.items():
        if name.startswith("target_") and ".standardiser." in name:
            state[name] = state[name.removeprefix("target_")]
        elif "optimizer." in name or name == "scale.mean_square":
            state.setdefault(name, torch.zeros_like(value))
        elif name == "reward_unit.unit":
            state[name] = torch.ones_like(value)
        elif name.endswith("others_critic.network.weights"):  # A plain Trainer's GR2 gains this critic.
            state[name] = value
    return state


def _rearrange(learner: Any, name: str, network: Any, state: State) -> None:
    """Rearrange a network's weights, and all that is laid out as they are."""
    convert, keys = _converter(learner, network), [f"{name}.weights"]
    for owner, child in learner.named_children():
        if "Optimizer" in _kinds(child) and len(child.weights) == 1 and child.weights[0] is network.weights:
            keys += [f"{owner}.mean", f"{owner}.mean_square"]
    if name == "actor":
        keys += ["scale.mean_square", "solver.last_solution"]
    for key in keys:
        if key in state and state[key].numel():
            old = state[key].reshape(*network.weights.shape[:2], -1)
            state[key] = convert(old).reshape(*state[key].shape[:-1], -1)


def _converter(learner: Any, network: Any) -> Callable[[Tensor], Tensor]:
    """Format 1 kept every matrix as `[input, output]`, and listed the agents in the order of their seats."""
    is_module = "Stacked" in _kinds(network)
    shapes = [(math.prod(each[1:]), each[0]) if is_module and len(each) > 1 else tuple(each) for each in network.shapes]
    shapes += [(size,) for size in network.sizes[len(shapes) :]]
    orders = _orders(learner, network, shapes)

    def convert(old: Tensor) -> Tensor:
        old_shapes = [list(shape) for shape in shapes]
        for (place, axis), (size, _) in orders.items():
            old_shapes[place][axis] = size
        if sum(map(math.prod, old_shapes)) != old.shape[-1]:  # These are another network's, as loading will say.
            return old
        sizes = [math.prod(shape) for shape in old_shapes]
        parts = [part.unflatten(-1, shape) for part, shape in zip(old.split(sizes, -1), old_shapes, strict=True)]
        for (place, axis), (_, by_seat) in orders.items():
            rows = zip(parts[place].unbind(1), by_seat * network.copies, strict=True)
            parts[place] = torch.stack([row.index_select(1 + axis, torch.tensor(order)) for row, order in rows], 1)
        return torch.cat([(part.mT if is_module and part.ndim == 4 else part).flatten(2) for part in parts], -1)

    return convert


def _orders(learner: Any, network: Any, shapes: list[Any]) -> dict[tuple[int, int], tuple[int, list[list[int]]]]:
    """For each parameter and axis that lists agents: its old size, and each seat's picks from it."""
    kinds, name, game = _kinds(learner), network.name, learner.game
    agents, features, actions = game.num_agents, math.prod(game.observation_shape), game.action_size

    def order(*segments: tuple[str, int]) -> tuple[int, list[list[int]]]:
        """A segment is `same` numbers, or blocks of `all` agents, of the `others`, or of all that `lose` the own."""
        start, by_seat = 0, [list[int]() for _ in learner.seats]
        for kind, size in segments:
            for seat, picks in zip(learner.seats, by_seat, strict=True):
                circle = [(seat + k) % agents for k in range(agents)]
                others = [each - (each > seat) for each in circle[1:]]
                blocks = {"same": [0], "all": circle, "others": others, "lose": circle[1:]}[kind]
                picks += [start + block * size + k for block in blocks for k in range(size)]
            start += size * {"same": 1, "others": agents - 1}.get(kind, agents)
        return start, by_seat

    if "InequityAversion" in kinds:  # A convolutional network takes the traces after its first hidden layer.
        place = 0 if "Stacked" not in _kinds(network) else min(4, len(shapes) - 2)
        return {(place, 0): order(("same", shapes[place][0] - agents), ("all", 1))}
    own, others, observed = ("same", actions), ("others", actions), ("same", features)
    inputs: list[tuple[str, int]] = []
    outputs: list[tuple[str, int]] = []
    if name == "critic" and kinds & {"MADDPG", "DDPGOM", "MASAC", "MASQL", "GR2", "ROMMEO"} and network.extra > actions:
        inputs = [("all", features) if shapes[0][0] - network.extra > features else observed]
        inputs += [("all", actions)] if kinds & {"MADDPG", "DDPGOM"} else [own, others]
    elif name == "actor" and network.extra and kinds & {"DDPGOM", "GR2", "ROMMEO"}:
        inputs = [observed, ("lose", actions) if "DDPGOM" in kinds else others]
    elif name == "actor" and "MASQL" in kinds:
        inputs, outputs = [observed, own, others], [own, others]
    elif name == "opponent_model" and "GR2" in kinds:
        inputs, outputs = [observed, own, others], [others]
    elif name in ("opponent_model", "prior"):
        outputs = [("lose", actions)] if "DDPGOM" in kinds else [others, others]
    orders = {(0, 0): order(*inputs)} if inputs else {}
    if outputs:
        orders |= dict.fromkeys([(len(shapes) - 2, 1), (len(shapes) - 1, 0)], order(*outputs))
    return orders


def _buffer(state: dict[str, Any], game: Any) -> dict[str, Any]:
    """Format 1 kept one matrix `[seed, row, number]`."""
    upgraded = {"written": state["written"], "envs": 1, "rows": None, "reward_sums": state["reward_sums"]}
    upgraded["has_waits"] = False
    if (filled := state["filled"]) is None:
        return upgraded
    agents, features, actions = game.num_agents, math.prod(game.observation_shape), game.action_size
    masks = actions * game.masks_actions
    sizes = [agents * size for size in (1, features, actions, features, masks, masks)]
    *fields, terminated, present = filled.transpose(0, 1).split(
        sizes + ([agents] * 2 if game.is_external else [1, 0]), -1
    )
    reward, observation, action, following, legal, next_legal = (
        x.unflatten(-1, (agents, x.shape[-1] // agents)) for x in fields
    )
    now = {"observation": observation.unflatten(-1, game.observation_shape)}
    after = {"observation": following.unflatten(-1, game.observation_shape), "reward": reward}
    now["action"] = action.argmax(-1) if game.discrete else action
    if masks:
        now["action_mask"], after["action_mask"] = legal > 0, next_legal > 0
    rows = {"agents": now, "next": {"agents": after, "terminated": (terminated > 0).all(-1, keepdim=True)}}
    if game.agents_leave:
        acted = present > 0 if game.is_external else now["action_mask"].any(-1)
        now["mask"], after["terminated"] = acted, terminated.expand_as(acted)[..., None] > 0
        never, team = torch.zeros_like(acted), reward.sum(2).expand_as(acted)
        rows["turn"] = {
            "steps": acted.long(),
            "reward": reward[..., 0],
            "team_reward": team,
            "open": never,
            "cut": never,
        }
    return upgraded | {"rows": rows}


def _old_optimizers(learner: Any) -> list[str]:
    kinds = _kinds(learner)
    names = next((names for kind, names in OPTIMIZERS.items() if kind in kinds), ())
    # These took their steps without an optimiser.
    absent = "optimizer" if kinds & {"MAVPG", "CoPG"} else "gift_optimizer" if "ContinuousGifts" in kinds else None
    return [name for name in names if name != absent and getattr(learner, name, None) is not None]


def _learners(model: Any) -> Iterator[tuple[str, Any]]:
    """The algorithm and the members of a line-up, each with the prefix of its keys."""
    yield "", model
    if "Lineup" in _kinds(model):
        yield from ((f"seat_{member.seats[0]}.", member) for member in model.members)


def _kinds(instance: object) -> set[str]:
    """The names of its built-in classes. They lie in the layers above, so they cannot be imported here."""
    return {kind.__name__ for kind in type(instance).__mro__ if kind.__module__.startswith("lightning_marl.")}
