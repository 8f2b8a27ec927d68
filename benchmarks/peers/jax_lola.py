"""`fit lola coin_two --model.hidden [64,64]` in JAX: one jitted iteration. Runs in the environment of jax.txt.

benchmarks/same_update.py checks that it gives our weights from our noise. Written for one core: the derivatives
share one forward pass, the critics judge each observation once, and seeds run one after another, to stay in cache.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.turns import Pacer

Array = Any
SIDE, CELLS, AGENTS, ACTIONS, HORIZON = 3, 9, 2, 5, 50
INPUTS, HIDDEN = 4 * CELLS, (64, 64)
GAMMA, GAE_LAMBDA, ENTROPY_COEF, LR, CRITIC_LR, RMS_DECAY = 0.96, 0.95, 0.01, 0.003, 0.01, 0.99
MOMENTUM, MAX_HEAD_WEIGHT, MAX_CORRECTION = 0.05, 10.0, 0.5
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1), (0, 0)])
TARGETS = ((np.stack(divmod(np.arange(CELLS), SIDE), -1)[:, None] + MOVES) % SIDE) @ np.array([SIDE, 1])
# A state is four cells: both players', then both coins'. Each agent sees its own of each pair first.
VIEWS = ((0, 1, 2, 3), (1, 0, 3, 2))
EVERY_STATE = np.indices((CELLS,) * 4).reshape(4, -1).T
ROW_STRIDES = CELLS ** np.arange(3, -1, -1)


class Learner(NamedTuple):
    """One seed's state. `units` is `[agent, 3]`, and all others but `step` are `[agent, weight]`."""

    actor: Array
    critic: Array
    mean_square: Array
    critic_mean: Array
    critic_square: Array
    units: Array  # the critic's mean, standard deviation and curvature
    step: Array


class Noise(NamedTuple):
    reset: Array  # [env, 4]
    action: Array  # [time, env, agent]
    respawn: Array  # [time, env, coin]


def layer_shapes(outputs: int) -> list[tuple[int, int]]:
    return list(pairwise((INPUTS, *HIDDEN, outputs)))


def network(weights: Array, states: Array, agent: int, outputs: int) -> Array:
    """One agent's outputs `[sample, outputs]` on `states` `[sample, 4]`."""
    x = jax.nn.one_hot(states[:, VIEWS[agent]], CELLS, dtype=weights.dtype).reshape(-1, INPUTS)
    for layer, (rows, columns) in enumerate(layer_shapes(outputs)):
        matrix, bias, weights = jnp.split(weights, [rows * columns, (rows + 1) * columns])
        x = (jax.nn.relu(x) if layer else x) @ matrix.reshape(rows, columns) + bias
    return x


def reader(weights: Array, agent: int, outputs: int, tabulate: bool, then: Callable[[Array], Any]) -> Any:
    """A function from states to `then(outputs)`, which runs the network on them or looks them up."""
    if not tabulate:
        return lambda states: then(network(weights, states, agent, outputs))
    table = then(network(weights, jnp.asarray(EVERY_STATE), agent, outputs))
    return lambda states: jax.tree.map(lambda column: column[states @ ROW_STRIDES], table)


def rollout(actor: Array, noise: Noise, tabulate: bool) -> tuple[Array, Array, Array]:
    """States `[time + 1, env, 4]`, and actions and rewards `[time, env, agent]`."""

    def thresholds(logits: Array) -> Array:
        return jax.nn.softmax(logits).cumsum(-1)[:, :-1]

    policies = [reader(actor[agent], agent, ACTIONS, tabulate, thresholds) for agent in range(AGENTS)]

    def step(state: Array, chance: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array, Array]]:
        action = jnp.stack([(policy(state) <= chance[0][:, [i]]).sum(-1) for i, policy in enumerate(policies)], -1)
        players, coins = jnp.asarray(TARGETS)[state[:, :2], action], state[:, 2:]
        own, other = players == coins, players == coins[:, ::-1]
        reward = own.astype(actor.dtype) + other - 2 * other[:, ::-1]
        coins = jnp.where(own | other[:, ::-1], (chance[1] * CELLS).astype(int), coins)
        following = jnp.concatenate([players, coins], -1)
        return following, (following, action, reward)

    start = (noise.reset * CELLS).astype(int)
    _, (states, actions, rewards) = jax.lax.scan(step, start, (noise.action, noise.respawn))
    return jnp.concatenate([start[None], states]), actions, rewards


def advantages(
    critic: Array, units: Array, states: Array, reward: Array, agent: int, tabulate: bool
) -> tuple[Array, Array, Array, Array]:
    """One agent's advantages `[time, env]`, its rescaled critic with the new units, and that critic's gradient."""

    def outputs(weights: Array) -> Array:
        return reader(weights, agent, 1, tabulate, jnp.ravel)(states.reshape(-1, 4)).reshape(states.shape[:2])

    def accumulate(later: Array, error: Array) -> tuple[Array, Array]:
        advantage = error + GAMMA * GAE_LAMBDA * later
        return advantage, advantage

    def gae(errors: Array) -> Array:
        return jax.lax.scan(accumulate, jnp.zeros_like(errors[0]), errors, reverse=True)[1]

    (mean, old_std, curvature), (output, pull_back) = units, jax.vjp(outputs, critic)
    value = mean + old_std * output
    advantage = gae(reward + GAMMA * value[1:] - value[:-1])
    slope = gae(jnp.full((HORIZON, 1), 1 - GAMMA, value.dtype))
    curvature += MOMENTUM * (slope.mean() ** 2 - curvature)
    shift = advantage.mean() * slope.mean() / jnp.maximum(curvature, slope.mean() ** 2)
    advantage -= shift * slope

    variance, in_head = (value[:-1] + advantage).var(), np.arange(len(critic)) >= len(critic) - HIDDEN[-1] - 1
    std = jnp.sqrt(jnp.where(old_std > 0, old_std**2 + MOMENTUM * (variance - old_std**2), variance))
    std = jnp.maximum(std, old_std * jnp.abs(critic[in_head]).max() / MAX_HEAD_WEIGHT)
    # Rescaling the last layer scales the earlier layers' gradients alike, so the forward pass serves again.
    gradient = pull_back(jnp.pad(-2 * advantage / advantage.size / std, ((0, 1), (0, 0))))[0]
    rescaled, units = critic * jnp.where(in_head, old_std / std, 1), jnp.stack([mean + shift, std, curvature])
    return advantage, rescaled, units, gradient * jnp.where(in_head, 1, old_std / std)


def scores(weights: Array, states: Array, action: Array, agent: int, tabulate: bool) -> tuple[Array, Array]:
    """One agent's log-probabilities of its actions `[time, env]`, and its mean entropy."""

    def with_entropy(logits: Array) -> tuple[Array, Array]:
        log_policy = jax.nn.log_softmax(logits)
        return log_policy, -(jnp.exp(log_policy) * log_policy).sum(-1)

    log_policy, entropy = reader(weights, agent, ACTIONS, tabulate, with_entropy)(states.reshape(-1, 4))
    played = (log_policy * jax.nn.one_hot(action.ravel(), ACTIONS, dtype=weights.dtype)).sum(-1)
    return played.reshape(action.shape), entropy.mean()


def iterate(learner: Learner, noise: Noise, tabulate: bool) -> Learner:
    states, actions, rewards = rollout(learner.actor, noise, tabulate)
    step, seats = learner.step + 1, range(AGENTS)
    judged = [advantages(learner.critic[i], learner.units[i], states, rewards[..., i], i, tabulate) for i in seats]
    advantage, critic, units, critic_gradient = map(jnp.stack, zip(*judged, strict=True))
    weighted = [(each - each.mean()) / each.std() / each.size for each in advantage]

    mean = 0.9 * learner.critic_mean + 0.1 * critic_gradient
    square = 0.999 * learner.critic_square + 0.001 * critic_gradient**2
    critic = critic - CRITIC_LR * mean / (1 - 0.9**step) / (jnp.sqrt(square / (1 - 0.999**step)) + 1e-5)

    played = [partial(scores, states=states[:-1], action=actions[..., i], agent=i, tabulate=tabulate) for i in seats]
    push_forward = [jax.linearize(played[i], learner.actor[i])[1] for i in seats]

    def pull_back(agent: int, coefficients: Array, entropy_coef: float = 0.0) -> Array:
        cotangent = coefficients, jnp.asarray(entropy_coef, coefficients.dtype)
        return jax.linear_transpose(push_forward[agent], learner.actor[agent])(cotangent)[0]

    gradient = jnp.stack([pull_back(i, weighted[i], ENTROPY_COEF) for i in seats])
    mean_square = RMS_DECAY * learner.mean_square + (1 - RMS_DECAY) * gradient**2
    rate = LR * jnp.sqrt(1 - RMS_DECAY**step) / (jnp.sqrt(mean_square) + 1e-8)

    def shaping(i: int, j: int) -> Array:
        change = push_forward[j](rate[j] * pull_back(j, weighted[i]))[0]
        later = weighted[j] * change
        return pull_back(i, weighted[j] * change.cumsum(0) + later.sum(0) - later.cumsum(0))

    own, shaped = rate * gradient, rate * jnp.stack([shaping(0, 1), shaping(1, 0)])
    kept = jnp.minimum(1, MAX_CORRECTION * jnp.linalg.norm(own, axis=1) / jnp.linalg.norm(shaped, axis=1))
    return Learner(learner.actor + own + kept[:, None] * shaped, critic, mean_square, mean, square, units, step)


def fresh(actor: Array, critic: Array) -> Learner:
    """From weights `[seed, agent, weight]`."""
    steps = jnp.zeros(len(actor), actor.dtype)
    return Learner(*map(jnp.array, (actor, critic, 0 * actor, 0 * critic, 0 * critic, 0 * critic[..., :3], steps)))


def replay(given: str, out: str, tabulate: bool) -> None:
    """Train from the weights in `given` on its noise, `[iteration, seed, ...]`, in float64."""
    jax.config.update("jax_enable_x64", True)
    data = np.load(given)
    learners = fresh(data["actor"], data["critic"])
    every_seed = jax.jit(jax.vmap(partial(iterate, tabulate=tabulate)))
    for noise in zip(*(data[name] for name in Noise._fields), strict=True):
        learners = every_seed(learners, Noise(*noise))
    np.savez(out, actor=learners.actor, critic=learners.critic)


def train(seeds: int, episodes: int, tabulate: bool) -> None:
    def one_seed(learner_and_key: tuple[Learner, Array]) -> Learner:
        learner, key = learner_and_key
        first, second = jax.random.split(jax.random.fold_in(key, learner.step.astype(int)))
        noise = Noise(jax.random.uniform(first, (episodes, 4)), *jax.random.uniform(second, (2, HORIZON, episodes, 2)))
        return iterate(learner, noise, tabulate)

    def initial(outputs: int) -> Array:
        rng, shapes = np.random.default_rng(outputs), layer_shapes(outputs)
        layers = [rng.uniform(-1, 1, (seeds, AGENTS, (rows + 1) * columns)) / rows**0.5 for rows, columns in shapes]
        return np.concatenate(layers, -1, dtype=np.float32)

    learners, keys = fresh(initial(ACTIONS), initial(1)), jax.random.split(jax.random.key(0, impl="rbg"), seeds)
    every_seed = jax.jit(lambda learners: jax.lax.map(one_seed, (learners, keys)), donate_argnums=0)
    pacer = Pacer(warm_up=2)
    while True:
        learners = jax.block_until_ready(every_seed(learners))
        pacer.tick(seeds * episodes * HORIZON)


if __name__ == "__main__":
    arguments = json.loads(sys.argv[1])
    (replay if "given" in arguments else train)(**arguments)
