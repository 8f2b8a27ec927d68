"""Small external environments, and a way to play any."""

import os
import signal
from functools import partial

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

import lightning_marl as lm
from lightning_marl.adapters.pettingzoo import PettingZooGame
from lightning_marl.data.collector import Collector
from lightning_marl.policies.fixed import scripted
from lightning_marl.settings import catalogue
from tests.toys import algorithm_class, toy_sizes

RELAY = f"{__name__}:Relay"


class Relay(ParallelEnv):
    """Each agent sees the time and the episode's luck, and is paid the time. `late` stays until step 4.

    Args:
        early: the step after which `early` leaves; 0 if it never comes.
        how: the flags with which they leave: "terminated", "truncated", or "silently" with no entry at all.
        fault: (what goes wrong, on which step of this environment's life).
    """

    def __init__(self, early=2, how=("terminated", "truncated"), continuous=False, fault=None, steps=4):
        self.possible_agents = ["early", "late"]
        self._leaves = dict(zip(self.possible_agents, zip((early, steps), how, strict=True), strict=True))
        self._continuous, self._fault, self._age, self.closed = continuous, fault, 0, False

    def observation_space(self, agent):
        return spaces.Box(0, 1000, (2,))

    def action_space(self, agent):
        return spaces.Box(0, 4, (2,)) if self._continuous else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = [agent for agent, (last, _) in self._leaves.items() if last]
        self._time, self._luck = 0, np.random.default_rng(seed).random()
        return dict.fromkeys(self.agents, (0, self._luck)), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents != [], "exactly the living must act"
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self._time, self._age = self._time + 1, self._age + 1
        ends = {agent: how for agent, (last, how) in self._leaves.items() if last == self._time}
        told = [agent for agent in self.agents if ends.get(agent) != "silently"]
        self.agents = [agent for agent in self.agents if agent not in ends]
        observations = {agent: np.array([self._time, self._luck]) for agent in told}
        rewards = dict.fromkeys(told, float(self._time))
        flags = [{agent: ends.get(agent) == how for agent in told} for how in ("terminated", "truncated")]
        if self._fault and self._age == self._fault[1]:
            FAULTS[self._fault[0]](observations, rewards)
        return observations, rewards, *flags, {agent: {} for agent in told}

    def close(self):
        self.closed = True


FAULTS = {
    "raises": lambda observations, rewards: 1 / 0,
    "nan": lambda observations, rewards: observations.update(late=[0, np.nan]),
    "infinite": lambda observations, rewards: rewards.update(late=np.inf),
    "shape": lambda observations, rewards: observations.update(late=np.zeros(3)),
    "rewards": lambda observations, rewards: rewards.update(late=[1, 2]),
    "unseen": lambda observations, rewards: observations.pop("late"),
    "unpaid": lambda observations, rewards: rewards.pop("late"),
    "stranger": lambda observations, rewards: rewards.update(guest=1),
    "dies": lambda observations, rewards: os.kill(os.getpid(), signal.SIGKILL),
}


class Signals(ParallelEnv):
    """Each agent earns 1 for naming the cue that it sees. One wrong answer is always forbidden."""

    max_cycles = 8

    def __init__(self):
        self.possible_agents, self._sizes = ["few", "many"], {"few": 3, "many": 5}

    def observation_space(self, agent):
        size = self._sizes[agent]
        return spaces.Dict(observation=spaces.Discrete(size), action_mask=spaces.MultiBinary(size))

    def action_space(self, agent):
        return spaces.Discrete(self._sizes[agent])

    def reset(self, seed=None, options=None):
        self.agents, self._random = list(self.possible_agents), np.random.default_rng(seed)
        return self._deal(), {}

    def step(self, actions):
        assert all(self._shown[agent]["action_mask"][action] for agent, action in actions.items()), "forbidden"
        rewards = {agent: float(action == self._shown[agent]["observation"]) for agent, action in actions.items()}
        return self._deal(), rewards, {}, {}, {}

    def _deal(self):
        cues = {agent: self._random.integers(size) for agent, size in self._sizes.items()}
        self._shown = {
            agent: {"observation": cues[agent], "action_mask": np.arange(size) != (cues[agent] + 1) % size}
            for agent, size in self._sizes.items()
        }
        return self._shown


def relay(**arguments):
    return PettingZooGame(Relay, arguments)


def uniform_collector(game, steps=None, seeds=(0,), num_envs=2):
    policies = [scripted(game, "uniform", seat) for seat in range(game.num_agents)]
    return Collector(game, lambda: policies, seeds, num_envs, steps)


def played(game, *arguments, **options):
    with game.kept_open():
        return uniform_collector(game, *arguments, **options).collect()


def learner(algorithm, game, **changes):
    """The shipped algorithm at toy size."""
    sizes = toy_sizes(algorithm, "pettingzoo")
    sizes |= dict.fromkeys(sizes.keys() & {"model.batch_size", "model.warmup_frames"}, 4)
    options = catalogue.nest(catalogue.algorithm(algorithm).settings | sizes)["model"] | changes
    kind = algorithm_class(algorithm)
    unused = kind(game, **options).unused_options().keys() - changes.keys()
    return kind(game, **{name: value for name, value in options.items() if name not in unused})


def _vmas_in_torchrl(horizon, actions, num_envs):
    from torchrl.envs import StepCounter, VmasEnv

    env = VmasEnv("simple_speaker_listener", num_envs=num_envs, continuous_actions=actions == "continuous")
    return env.append_transform(StepCounter(horizon))


def real(name, horizon, actions="discrete"):
    """A task of the real package with that time limit, stated in the package's own way where it has one."""
    from lightning_marl.adapters.torchrl import TorchRLGame

    if name == "torchrl":
        return TorchRLGame(partial(_vmas_in_torchrl, horizon, actions))
    if name == "vmas":
        return lm.make_game(name, task="simple_speaker_listener", horizon=horizon, actions=actions)
    adapter, task, arguments = {
        "pettingzoo": (
            name,
            "mpe2.simple_speaker_listener_v4",
            {"max_cycles": horizon, "continuous_actions": actions == "continuous"},
        ),
        "openspiel": (name, "markov_soccer", {"horizon": horizon + 1}),
        "gymnasium": (name, "rware-tiny-2ag-v2", {"max_steps": horizon}),
        "foraging": ("gymnasium", "Foraging-8x8-2p-2f-v3", {"max_episode_steps": horizon}),
    }[name]
    return lm.make_game(adapter, task=task, arguments=arguments)


ADAPTERS = ("pettingzoo", "torchrl", "vmas", "openspiel", "gymnasium")
