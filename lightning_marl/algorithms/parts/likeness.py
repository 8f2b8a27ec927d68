"""Whether agents are paid alike, which they must be to learn from each other's experience.

Their rewards may differ at every step. What must agree is the expected reward for one observation and action, given
what the others do. So a step's reward is compared with those of the most similar steps of the same agent and of
another. If the two are paid alike, both predict it equally well.
"""

import math
from collections.abc import Sequence

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.data.collector import Collector
from lightning_marl.envs.game import Game
from lightning_marl.functional.streams import Stream
from lightning_marl.policies.fixed import UNIFORM, scripted

NUM_ENVS, MIN_STEPS, MAX_STEPS = 192, 16, 100
MAX_SAMPLES, NEIGHBOURS = 2048, 8
OWN_ACTION_WEIGHT = 100.0  # It is so large that similar steps always have the same action.
STANDARD_ERRORS = 4.0
Examples = tuple[Tensor, Tensor]  # features `[sample, feature]` and rewards `[sample]`


def sample_play(game: Game, batch: TensorDictBase | None) -> TensorDictBase | None:
    """Steps to judge a game by: `batch`, or else uniform play, unless that would start an external environment."""
    if batch is not None or isinstance(game, ExternalGame):
        return batch
    players = [scripted(game, UNIFORM, seat) for seat in range(game.num_agents)]
    steps = min(max(game.horizon or MAX_STEPS, MIN_STEPS), MAX_STEPS)
    return Collector(game, lambda: players, (0,), NUM_ENVS, steps, key=("likeness",)).collect()


def rewards_cancel(game: Game, seats: Sequence[int], batch: TensorDictBase | None) -> bool:
    """Whether these agents' rewards vary while their sum does not, in `batch` or else in uniform play."""
    if (batch := sample_play(game, batch)) is None:
        return False
    reward = batch["next", "agents", "reward"].reshape(-1, game.num_agents)[:, list(seats)].double()
    return len(reward) > 1 and bool(reward.sum(-1).std() < 1e-5 * reward.std(0).max())


def unlike_agents(game: Game, seats: Sequence[int], batch: TensorDictBase | None) -> tuple[str, str] | None:
    """Two of these agents whose rewards clearly follow different rules, in `batch` or else in uniform play."""
    if (batch := sample_play(game, batch)) is None:
        return None
    envs = batch.flatten(0, 1).cpu()
    if len(envs) < 3:
        return None
    envs = envs.copy().set(("agents", "observation"), game.unpack(envs["agents", "observation"]))
    # In standard units, the whole observation weighs about as much as the others' actions.
    observation = (
        envs["agents", "observation"][:, :, list(seats)].reshape(-1, math.prod(game.observation_shape)).double()
    )
    deviation = observation.std(0)
    scale = torch.where(deviation > 1e-6 * observation.abs().amax(0), 1 / deviation, 0)
    scale /= scale.count_nonzero().clamp_min(1).sqrt()
    for other in seats[1:]:
        (gap, variance), (back, back_variance) = (
            _excess_error(game, envs, scale, *pair) for pair in ((seats[0], other), (other, seats[0]))
        )
        reward = envs["next", "agents", "reward"][:, :, [seats[0], other]].double()
        rounding = MAX_SAMPLES * float(1e-6 * reward.var() + 1e-12 * reward.square().mean())
        if gap + back > STANDARD_ERRORS * math.sqrt(variance + back_variance) + rounding:
            return game.agents[seats[0]], game.agents[other]
    return None


def _excess_error(game: Game, envs: TensorDictBase, scale: Tensor, seat: int, other: int) -> tuple[float, float]:
    """How much worse the other's most similar steps predict the rewards of `seat` than its own do.

    Returns the sum of the differences in squared error, and that sum's variance.
    """
    # Steps of one environment depend on each other, so each of the three sets has environments of its own.
    sets = [_steps(game, envs[part::3], scale, agent) for part, agent in enumerate((seat, seat, other))]
    if any(len(reward) < NEIGHBOURS for _, reward in sets):
        return 0, 0
    (own_distance, own_index), (distance, index) = (_nearest(sets[0], each) for each in sets[1:])
    # Situations that only one of the two agents meets are left out, as a network can tell the agents apart there.
    shared = torch.maximum(own_distance, distance) <= 2 * torch.minimum(own_distance, distance) + 1e-2
    shared &= distance < OWN_ACTION_WEIGHT
    reward, own_reward, their_reward = (each for _, each in sets)
    gaps = ((reward - their_reward[index].mean(1)).square() - (reward - own_reward[own_index].mean(1)).square())[shared]
    # Steps that are compared with the same step share its noise, so they count together.
    per_neighbour = gaps.repeat_interleave(NEIGHBOURS) / NEIGHBOURS
    groups = [
        gaps.new_zeros(MAX_SAMPLES).index_add(0, each[shared].flatten(), per_neighbour) for each in (own_index, index)
    ]
    return float(gaps.sum()), sum(float(each.square().sum()) for each in (gaps, *groups))


def _steps(game: Game, envs: TensorDictBase, scale: Tensor, seat: int) -> Examples:
    observation = envs["agents", "observation"][:, :, seat].reshape(-1, len(scale)).double()
    actions = envs["agents", "action"].flatten(0, 1)
    actions = (one_hot(actions, game.action_size) if game.discrete else actions).double()
    own, reward = actions[:, seat], envs["next", "agents", "reward"][:, :, seat].flatten().double()
    others = (actions.sum(1) - own) / (game.num_agents - 1)
    features = torch.cat([scale * observation, OWN_ACTION_WEIGHT * own, others], 1)
    if "mask" in envs["agents"]:
        present = envs["agents", "mask"][:, :, seat].flatten()
        features, reward = features[present], reward[present]
    kept = Stream((0,), "likeness", "kept").uniform(len(reward))[0].argsort()[:MAX_SAMPLES]
    return features[kept], reward[kept]


def _nearest(steps: Examples, candidates: Examples) -> tuple[Tensor, Tensor]:
    """Each step's distance to the farthest of its neighbours, and their indices `[step, neighbour]`."""
    distances = torch.cdist(steps[0], candidates[0])
    tie_break = 1e-4 * Stream((0,), "likeness", "ties").uniform(*distances.shape)[0]
    distance, index = (distances + tie_break).topk(NEIGHBOURS, largest=False)
    return distance[:, -1], index
