"""IPPO on JaxMARL's `simple_spread`, with the work of its `ippo_ff_mpe.py` baseline and without logging.

The baselines are not in JaxMARL's package. As there, all agents share an actor and a critic, one optimiser steps both
on shuffled minibatches, and a whole iteration is one compiled program.
"""

from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import jaxmarl
import optax
from jax import Array

from benchmarks.turns import Pacer

ENVS, STEPS, EPOCHS, MINIBATCHES, HIDDEN = 40, 25, 2, 4, (64, 64)
GAMMA, GAE_LAMBDA, CLIP, ENTROPY_COEF, VALUE_COEF = 0.99, 0.95, 0.2, 0.01, 0.5
GAME = jaxmarl.make("MPE_simple_spread_v3")
OPTIMIZER = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(2.5e-4, eps=1e-5))
Layers = list[tuple[Array, Array]]


def layers(key: Array, sizes: tuple[int, ...]) -> Layers:
    keys = jax.random.split(key, len(sizes) - 1)
    return [
        (jax.nn.initializers.orthogonal()(keys[k], shape), jnp.zeros(shape[1]))
        for k, shape in enumerate(pairwise(sizes))
    ]


def run(network: Layers, x: Array) -> Array:
    for matrix, bias in network[:-1]:
        x = jax.nn.relu(x @ matrix + bias)
    return x @ network[-1][0] + network[-1][1]


def joined(by_agent: dict[str, Array]) -> Array:
    return jnp.concatenate([by_agent[agent] for agent in GAME.agents])


def play(weights: dict[str, Layers], now: tuple[Any, Array], key: Array) -> tuple[Any, dict[str, Array]]:
    (state, seen), (for_actions, for_game) = now, jax.random.split(key)
    log_policy = jax.nn.log_softmax(run(weights["actor"], seen))
    action = jax.random.categorical(for_actions, log_policy)
    actions = dict(zip(GAME.agents, action.reshape(-1, ENVS), strict=True))
    observation, state, reward, done, _ = jax.vmap(GAME.step)(jax.random.split(for_game, ENVS), state, actions)
    step = {"seen": seen, "action": action, "log_prob": jnp.take_along_axis(log_policy, action[:, None], 1)[:, 0]}
    step |= {"value": run(weights["critic"], seen)[:, 0], "reward": joined(reward), "done": joined(done)}
    return (state, joined(observation)), step


def look_back(later: tuple[Array, Array], step: dict[str, Array]) -> tuple[Any, Array]:
    discount = GAMMA * (1 - step["done"])
    advantage = step["reward"] + discount * (later[1] + GAE_LAMBDA * later[0]) - step["value"]
    return (advantage, step["value"]), advantage


def loss(weights: dict[str, Layers], part: dict[str, Array]) -> Array:
    log_policy, value = jax.nn.log_softmax(run(weights["actor"], part["seen"])), run(weights["critic"], part["seen"])
    ratio = jnp.exp(jnp.take_along_axis(log_policy, part["action"][:, None], 1)[:, 0] - part["log_prob"])
    advantage = jax.nn.standardize(part["advantage"])
    gain = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage)
    moved = value[:, 0] - part["value"]
    error = jnp.maximum((moved - part["advantage"]) ** 2, (moved.clip(-CLIP, CLIP) - part["advantage"]) ** 2)
    return (VALUE_COEF * error / 2 - gain + ENTROPY_COEF * (jnp.exp(log_policy) * log_policy).sum(1)).mean()


def descend(batch: dict[str, Array], learner: tuple[Any, Any], rows: Array) -> tuple[Any, None]:
    gradient = jax.grad(loss)(learner[0], {name: column[rows] for name, column in batch.items()})
    step, moments = OPTIMIZER.update(gradient, learner[1])
    return (optax.apply_updates(learner[0], step), moments), None


def iterate(learner: tuple[Any, Any], now: tuple[Any, Array], key: Array) -> tuple[Any, Any, Array]:
    key, for_play, for_order = jax.random.split(key, 3)
    now, batch = jax.lax.scan(partial(play, learner[0]), now, jax.random.split(for_play, STEPS))
    last = run(learner[0]["critic"], now[1])[:, 0]
    _, batch["advantage"] = jax.lax.scan(look_back, (jnp.zeros_like(last), last), batch, reverse=True, unroll=8)
    batch = {name: column.reshape(-1, *column.shape[2:]) for name, column in batch.items()}
    order = [jax.random.permutation(each, len(batch["value"])) for each in jax.random.split(for_order, EPOCHS)]
    learner, _ = jax.lax.scan(partial(descend, batch), learner, jnp.stack(order).reshape(EPOCHS * MINIBATCHES, -1))
    return learner, now, key


if __name__ == "__main__":
    key, for_game, for_actor, for_critic = jax.random.split(jax.random.key(0), 4)
    observation, state = jax.vmap(GAME.reset)(jax.random.split(for_game, ENVS))
    sizes = joined(observation).shape[1], *HIDDEN
    weights = {"actor": layers(for_actor, (*sizes, 5)), "critic": layers(for_critic, (*sizes, 1))}
    carried, pacer = ((weights, OPTIMIZER.init(weights)), (state, joined(observation)), key), Pacer(warm_up=3)
    compiled = jax.jit(iterate)
    while True:
        carried = jax.block_until_ready(compiled(*carried))
        pacer.tick(ENVS * STEPS)
