"""A game, learners and settings for the tests of the replay methods."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.algorithms.parts.critic import Critic
from lightning_marl.algorithms.parts.transitions import Transitions
from lightning_marl.errors import OptionError
from lightning_marl.signatures import refuse_unused
from tests.toys import TOY

SMALL = {"hidden": (6, 5), "num_envs": 4, "rollout_steps": 5, "updates_per_step": 2, "batch_size": 12}
SMALL_RUN = TOY | {f"model.{name}": value for name, value in SMALL.items()}
RAW = {"input_norm": "none", "reward_scale": 1}  # Observations and rewards are learned as the game gives them.


class Scramble(lm.Game):
    """All is noise: observations, rewards, legal moves and terminations. So no two steps are alike."""

    def __init__(self, widths=(3, 3, 3), actions=(4, 4, 4), discrete=True, horizon=3):
        spaces = [(lm.Discrete if discrete else lm.Box)(size) for size in actions]
        size = 8 * len(widths)
        super().__init__(len(widths), [(w,) for w in widths], spaces, horizon, 0.9, reset_noise=size, step_noise=size)
        self.seen = torch.arange(max(widths)) < torch.tensor(widths)[:, None]

    def reset(self, noise):
        return {"noise": noise.unflatten(-1, (self.num_agents, 8))}

    def step(self, state, action, noise):
        following = self.reset(noise)
        return lm.Outcome(following, 4 * following["noise"][..., 7] - 1, noise[..., 6] < 0.25)

    def observe(self, state):
        return (4 * state["noise"][..., : self.seen.shape[1]] - 1) * self.seen

    def action_mask(self, state):
        if not self.discrete:
            return super().action_mask(state)
        barred = (state["noise"][..., 5:6] * self.existing_actions.sum(1, keepdim=True)).long()
        return self.existing_actions & (torch.arange(self.action_size) != barred)


class Wage(lm.Game):
    """Nothing is ever seen to change, and every step pays the same."""

    def __init__(self, wage=1.0, horizon=12, actions=None, terminal=False):
        super().__init__(2, (1,), actions or lm.Discrete(3), horizon, 0.9, terminal_horizon=terminal)
        self.wage = wage

    def reset(self, noise):
        return {"one": noise.new_ones(noise.shape[:-1])}

    def step(self, state, action, noise):
        return lm.Outcome(state, self.wage * self.observe(state)[..., 0], state["one"] < 0)

    def observe(self, state):
        return state["one"][..., None, None].expand(*state["one"].shape, 2, 1)


def record(model):
    """Returns a list that gains, for each round, its transitions and its noise `[seed, seat, ...]` use by use."""
    rounds, draws, learn, make_stream = [], [], model.learn, model.stream

    def recorded_stream(purpose):
        stream = make_stream(purpose)
        uniform = stream.uniform

        def recorded_uniform(*shape):
            noise = uniform(*shape)
            if len(shape) == 3:  # The other draws pick rows or drop units.
                draws.append(noise.clone())
            return noise

        stream.uniform = recorded_uniform
        return stream

    def recorded_learn(steps, stream, update):
        kept = replace(steps, **{name: x.clone() for name, x in vars(steps).items() if torch.is_tensor(x)})
        metrics = learn(steps, stream, update)
        rounds.append((kept, draws.copy()))
        draws.clear()
        return metrics

    model.learn, model.stream = recorded_learn, recorded_stream
    return rounds


def learner(kind, game=None, **options):
    """A small learner in float64, which records its `rounds`."""
    model = kind(game or Scramble(), **SMALL | RAW | options).double()
    model.rounds = record(model)
    return model


def advance(model, iterations=1):
    """Train, and return the batches joined in time and the last update's metrics."""
    batches = []
    for _ in range(iterations):
        batches.append(model.collector.collect())
        metrics = model.update(batches[-1])
        model.iteration += 1
    return torch.cat(batches, 2), metrics


def sources(batch, steps):
    """For each sample of seed 0, the collected step with its observations."""
    collected = batch[0].flatten()
    matches = (collected["agents", "observation"] == steps.observations[0].transpose(0, 1)[:, None]).flatten(2).all(-1)
    assert (matches.sum(1) == 1).all()
    return collected[matches.long().argmax(1)]


def set_outputs(network, outputs):
    """Make each of a seed's networks give fixed outputs, whatever it sees."""
    if isinstance(network, Critic):
        network.mean.zero_()
        network.std.fill_(1)
        network = network.network
    outputs = torch.tensor(outputs, dtype=network.weights.dtype)
    network.weights.data.zero_()[..., -outputs.shape[-1] :] = outputs


def fixed_steps(model, reward, action, terminated=False):
    """Transitions of one seed from rewards `[agent, sample]`; every agent's action is that one vector."""
    reward = torch.tensor(reward, dtype=torch.float64)[None]
    seen = reward.new_ones(*reward.shape, *model.game.observation_shape)
    action = reward.new_tensor(action).expand(*reward.shape, -1)
    ended = torch.full_like(reward, terminated).bool()
    return Transitions(model.seats, model.processes, seen, action, reward, seen, ended, next_actions=action)


def small_fit(algorithm="iql", game="spread", overrides=None, **arguments):
    return lm.fit(algorithm, game, overrides=SMALL_RUN | (overrides or {}), **arguments)


def assert_refused(option, build):
    with pytest.raises(OptionError) as refusal:
        build()
    assert refusal.value.option == option


def assert_unused(build, option, value):
    """The learner names the option as unused, and trains exactly as it does without it."""
    plain, changed = build(), build(**{option: value})
    assert_refused(option, lambda: refuse_unused(changed))
    advance(plain, 2), advance(changed, 2)
    assert_close(changed.state_dict(), plain.state_dict(), rtol=0, atol=0)
