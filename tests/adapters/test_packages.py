"""Each adapter against its real package."""

import sys
from functools import partial

import gymnasium
import numpy as np
import pyspiel
import pytest
import torch
import vmas
from gymnasium.envs.registration import EnvSpec
from mpe2 import simple_adversary_v3, simple_tag_v4
from torch.testing import assert_close
from torchrl.envs import PettingZooWrapper, SerialEnv, StepCounter, VmasEnv
from vmas.scenarios.mpe.simple import Scenario

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.adapters.openspiel import TIME_LIMITED
from lightning_marl.adapters.pettingzoo import PettingZooGame
from lightning_marl.adapters.simulator import SimulatorRequest
from lightning_marl.adapters.torchrl import TorchRLGame
from lightning_marl.adapters.vmas import VMASGame
from tests.adapters.parts import ADAPTERS, Relay, Signals, played, real, relay
from tests.adapters.torchrl_parts import Countdown
from tests.toys import OUTSIDE

pytestmark = pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL")
ONE = np.ones(1, bool)


def started(game, seed):
    simulator = game.borrow(1, SimulatorRequest(1, "test"))
    return simulator, simulator.reset(ONE, np.array([seed]), {})


def assert_shows(frame, observations):
    for seen, expected in zip(frame.observation[0], observations, strict=True):
        np.testing.assert_allclose(
            seen, np.pad(np.ravel(expected), (0, len(seen) - len(np.ravel(expected)))), rtol=1e-6
        )


def test_every_shipped_adapter_is_tested():
    assert {*ADAPTERS, "unity"} == set(OUTSIDE)


@pytest.mark.parametrize("name", [*ADAPTERS, "foraging"])
def test_a_time_limit_truncates_and_keeps_the_true_final_observation(name):
    longer, whole, segment = played(real(name, 3)), played(real(name, 2)), played(real(name, 2), 3)
    for batch in (whole, segment):
        assert batch["next", "truncated"][0, :, :2, 0].tolist() == [[False, True]] * 2
        assert not batch["next", "terminated"].any()
        assert not batch["next", "agents", "terminated"].any()
        assert_close(batch["next", "agents", "observation"][:, :, 1], longer["agents", "observation"][:, :, 2])
    assert segment["step_count"][0, 0, :, 0].tolist() == [0, 1, 0]
    assert not torch.equal(segment["agents", "observation"][:, :, 2], longer["agents", "observation"][:, :, 2])


@pytest.mark.parametrize("name", [*ADAPTERS, "foraging"])
def test_a_seed_plays_alone_as_in_company_and_on_used_envs(name):
    game = real(name, 2)
    company = played(game, 5, seeds=(3, 4))
    assert (played(game, 5, seeds=(4,))[0] == company[1]).all()
    assert not torch.equal(*company["next", "agents", "observation"])
    simulator, first = started(game, 7)
    assert np.array_equal(simulator.reset(ONE, np.array([7]), {}).observation, first.observation)


@pytest.mark.parametrize("name", ADAPTERS)
def test_the_checker_finds_nothing(name):
    assert not [text for status, text in lm.check_game(real(name, 2)) if status == "warning"]


@pytest.mark.parametrize("continuous", [False, True])
def test_pettingzoo_plays_as_mpe2_does(continuous):
    arguments = {"N": 2, "continuous_actions": continuous}
    game, env = PettingZooGame("mpe2.simple_adversary_v3", arguments), simple_adversary_v3.parallel_env(**arguments)
    assert (game.agents, game.observation_shapes) == (("adversary_0", "agent_0", "agent_1"), [(8,), (10,), (10,)])
    assert (game.horizon, game.action_spaces[0]) == (25, lm.Box(5, 0, 1) if continuous else lm.Discrete(5))
    (simulator, frame), random = started(game, 5), np.random.default_rng(0)
    assert_shows(frame, env.reset(seed=5)[0].values())
    for _ in range(5):
        action = random.random((3, 5), np.float32) if continuous else random.integers(5, size=3)
        frame = simulator.step(ONE, action[None])
        observations, rewards, *_ = env.step(dict(zip(env.agents, action, strict=True)))
        assert_shows(frame, observations.values())
        assert frame.reward[0].tolist() == list(rewards.values())


@pytest.mark.parametrize(("task", "width", "limit"), [("rware-tiny-2ag-v2", 71, 500), ("Foraging-5x5-2p-1f-v3", 9, 50)])
def test_gymnasium_plays_as_its_package_does(task, width, limit):
    game = lm.make_game("gymnasium", task=task)
    assert (game.observation_shapes, game.horizon) == ([(width,)] * 2, limit)
    (simulator, frame), env = started(game, 5), gymnasium.make(task, disable_env_checker=True)
    assert_shows(frame, env.reset(seed=5)[0])
    for action in np.random.default_rng(0).integers(game.action_size, size=(20, 2)):
        frame, (observations, rewards, *_) = simulator.step(ONE, action[None]), env.step(tuple(action))
        assert_shows(frame, observations)
        assert frame.reward[0].tolist() == rewards
        if frame.ended[0]:
            break


def test_foraging_terminates_when_the_food_is_gone_and_a_warehouse_when_it_is_idle():
    batch = played(lm.make_game("gymnasium", task="Foraging-5x5-2p-1f-v3"), num_envs=8)
    terminated = batch["next", "terminated"][0].sum((1, 2))
    assert 0 < terminated.sum() < 8
    assert_close(batch["next", "agents", "reward"][0].sum((1, 2, 3)), terminated.float())
    idle = lm.make_game("gymnasium", task="rware-tiny-2ag-v2", arguments={"max_steps": 3, "max_inactivity_steps": 3})
    assert played(idle)["next", "terminated"][:, :, 2].all()


class Pair(gymnasium.Env):
    """One reward for both, and a flag and a mask for each. The first agent terminates at once."""

    observation_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(2), gymnasium.spaces.Box(0, 1, (3,))])
    action_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(2, start=5), gymnasium.spaces.Discrete(3)])

    def reset(self, seed=None, options=None):
        return (1, np.ones(3)), {"action_mask": ([1, 1], [0, 0, 1])}

    def step(self, action):
        assert self.action_space.contains(action)
        observations, info = self.reset()
        return observations, float(action[1]), [True, False], False, info


def test_gymnasium_takes_an_id_that_a_module_registers(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Pair-v0", EnvSpec("Pair-v0", Pair, max_episode_steps=3))
    with imports.consent_scope():
        batch = played(lm.make_game("gymnasium", task=f"{Relay.__module__}:Pair-v0"))[0, 0]
    assert batch["agents", "mask"].T.tolist() == [[True, False, False], [True] * 3]
    assert batch["agents", "observation"][0].tolist() == [[0, 1, 0], [1, 1, 1]]
    assert batch["next", "agents", "reward"][:, 1, 0].tolist() == [2] * 3
    assert batch["next", "truncated"][:, 0].tolist() == [False, False, True]


@pytest.mark.parametrize("name", ["vmas", "torchrl"])
def test_vmas_plays_as_its_package_does(name):
    game = real(name, 9, "continuous")
    assert (game.agents, game.observation_shapes) == (("speaker_0", "listener_0"), [(3,), (11,)])
    simulator, frame = started(game, 5)
    env = vmas.make_env("simple_speaker_listener", 1)
    assert_shows(frame, env.reset(seed=5 if name == "torchrl" else int(np.random.default_rng([5]).integers(2**31))))
    for action in np.random.default_rng(0).uniform(-1, 1, (4, 2, 5)).astype(np.float32):
        frame = simulator.step(ONE, action[None])
        speech = np.concatenate([action[0, :2], (action[0, 2:] + 1) / 2])  # forces are in [−1, 1], and words in [0, 1]
        observations, rewards, *_ = env.step([torch.tensor(own[None]) for own in (speech, action[1, :2])])
        assert_shows(frame, [own.numpy() for own in observations])
        assert frame.reward[0] == pytest.approx(torch.cat(rewards).numpy())


class Eastwards(Scenario):
    def done(self):
        return self.world.agents[0].state.vel[:, 0] > 0


@pytest.mark.parametrize("name", ["vmas", "torchrl"])
def test_one_copy_of_a_batch_terminates_and_restarts_alone(name):
    def in_torchrl(num_envs):
        return VmasEnv(Eastwards(), num_envs=num_envs).append_transform(StepCounter(99))

    game = VMASGame(Eastwards) if name == "vmas" else TorchRLGame(in_torchrl)
    whole = played(game, num_envs=6)[0]
    assert torch.equal(whole["next", "terminated"].sum((1, 2)), whole["next", "done"].sum((1, 2)))
    assert len(whole["collector", "mask"].sum(1).unique()) > 1
    batch = played(game, 5, num_envs=6)[0]
    now, following = (step["agents", "observation"][:, :, 0] for step in (batch, batch["next"]))
    ended = batch["next", "terminated"][:, :, 0]
    assert torch.equal(ended, following[..., 0] > 0)
    assert 0 < ended[:, 0].sum() < 6
    assert torch.equal(now[:, 1:][~ended[:, :-1]], following[:, :-1][~ended[:, :-1]])
    assert not now[:, 1:, :2][ended[:, :-1]].any()  # a new episode starts at rest


def test_openspiel_masks_moves_and_pays_each_steps_own_reward():
    cards = played(lm.make_game("openspiel", task="goofspiel(num_cards=4)", arguments={"returns_type": "total_points"}))
    assert cards["agents", "action_mask"][0, 0, :, 0].sum(-1).tolist() == [4, 3, 2]
    assert cards["agents", "action_mask"].gather(-1, cards["agents", "action"][..., None]).all()
    assert cards["next", "terminated"][0, :, :, 0].tolist() == [[False, False, True]] * 2

    rounds = played(lm.make_game("openspiel", task="repeated_game(stage_game=matrix_pd(),num_repetitions=6)"))
    stage = pyspiel.load_matrix_game("matrix_pd")
    payoffs = torch.tensor(np.stack([stage.row_utilities(), stage.col_utilities()], -1), dtype=torch.float32)
    assert_close(rounds["next", "agents", "reward"][..., 0], payoffs[rounds["agents", "action"].unbind(-1)])


def test_openspiel_soccer_moves_and_ends_with_a_goal():
    game = lm.make_game("openspiel", task="markov_soccer")
    assert (game.observation_shapes, game.action_spaces) == ([(120,)] * 2, [lm.Discrete(5)] * 2)
    batch = played(game, 60, num_envs=16)
    goals = batch["next", "agents", "reward"][batch["next", "terminated"][..., 0]]
    assert goals.flatten(1).sort().values.unique(dim=0).tolist() == [[-1, 1]]
    assert batch["next", "agents", "reward"].abs().sum() == goals.numel()


@pytest.mark.parametrize("task", TIME_LIMITED)
def test_openspiel_episodes_are_as_long_as_the_games_own(task):
    horizon = 1 if task == "snake" else 3  # A snake can hit a wall at its second move.
    state, moves = pyspiel.load_game(task, {"horizon": horizon}).new_initial_state(), 0
    while not state.is_terminal():
        if state.is_chance_node():
            state.apply_action(state.chance_outcomes()[0][0])
        else:
            state.apply_actions([state.legal_actions(player)[-1] for player in range(state.num_players())])
            moves += 1
    batch = played(lm.make_game("openspiel", task=task, arguments={"horizon": horizon}))
    assert batch.shape[2] == moves
    assert batch["next", "truncated"][:, :, -1].all()


@pytest.mark.parametrize("categorical", [True, False])
def test_torchrl_reads_several_groups_of_single_envs(categorical):
    def wrapped():
        return PettingZooWrapper(simple_tag_v4.parallel_env(max_cycles=3), categorical_actions=categorical)

    game, env = TorchRLGame(wrapped), simple_tag_v4.parallel_env(max_cycles=3)
    assert game.agents == tuple(env.possible_agents)
    simulator, frame = started(game, 5)
    env.reset(seed=5)
    assert_shows(frame, env.reset()[0].values())
    for action in np.random.default_rng(0).integers(5, size=(3, 4)):
        frame = simulator.step(ONE, action[None])
        assert_shows(frame, env.step(dict(zip(env.agents, action, strict=True)))[0].values())
    assert (frame.ended.all(), frame.terminated.any()) == (True, False)


def test_torchrl_follows_an_agent_that_leaves():
    class Lenient(Relay):
        def step(self, actions):  # TorchRL's wrapper also sends actions for those who have left
            return super().step({agent: actions[agent] for agent in self.agents})

    theirs = played(TorchRLGame(lambda: PettingZooWrapper(Lenient(), use_mask=True, done_on_any=False)), 6)
    ours = played(relay(), 6)
    for key in (("agents", "mask"), *(("next", "agents", name) for name in ("reward", "terminated", "done"))):
        assert torch.equal(theirs[key], ours[key]), key
    assert torch.equal(theirs["next", "truncated"], ours["next", "truncated"])


def test_torchrl_reads_unequal_agents_in_one_group():
    def adversary(num_envs, **options):
        return VmasEnv("simple_adversary", num_envs=num_envs, **options)

    together = TorchRLGame(adversary, {"group_map": {"agents": ["adversary_0", "agent_0", "agent_1"]}}, horizon=2)
    assert together.observation_shapes == [(8,), (10,), (10,)]
    assert (played(together, 3) == played(TorchRLGame(adversary, horizon=2), 3)).all()


@pytest.mark.parametrize("root_done", [True, False])
def test_torchrl_restarts_only_the_copy_that_has_ended_wherever_its_flags_are(root_done):
    batch = played(TorchRLGame(lambda num_envs: Countdown([2, 3][:num_envs], root_done)), 5)[0]
    assert batch["agents", "observation"][:, :, 0, 0].tolist() == [[2, 1, 2, 1, 2], [3, 2, 1, 3, 2]]
    assert torch.equal(batch["next", "terminated"], batch["agents", "observation"][:, :, 0] == 1)


@pytest.mark.parametrize("counted", [False, True])
def test_torchrl_steps_no_ended_copy_of_a_serial_env(counted):
    def make(num_envs):
        env = SerialEnv(num_envs, [partial(Countdown, 1 + 2 * k, declared=True) for k in range(num_envs)])
        return env.append_transform(StepCounter(9)) if counted else env

    assert played(TorchRLGame(make))["next", "agents", "reward"][0, :, :, 0, 0].tolist() == [[1, 0, 0], [1, 1, 1]]
    assert played(TorchRLGame(make), 4)["agents", "observation"][0, :, :, 0, 0].tolist() == [[1] * 4, [3, 2, 1, 3]]


def test_torchrl_names_both_shapes_of_a_group_that_lacks_its_agent_axis():
    class Flat(Countdown):
        def _shown(self):
            shown = super()._shown()
            shown["agents"].batch_size = ()
            return shown

    with pytest.raises(lm.RunError, match=r"group 'agents' has batch shape \(\), but its spec has \(2,\)"):
        played(TorchRLGame(Flat))


def test_foraging_takes_a_longer_limit():
    game = lm.make_game("gymnasium", task="Foraging-8x8-2p-2f-coop-v3", arguments={"max_episode_steps": 55})
    assert played(game, num_envs=1)["next", "truncated"].flatten().nonzero().tolist() == [[54]]


def test_torchrl_reads_action_masks():
    batch = played(TorchRLGame(lambda num_envs: lm.make_env("speaker_listener", num_envs, horizon=6)))
    assert batch["agents", "action_mask"][0, 0, 0].sum(-1).tolist() == [3, 5]


def test_masks_in_observations_bind_every_action():
    batch = played(PettingZooGame(Signals))
    cue, legal = batch["agents", "observation"].argmax(-1), batch["agents", "action_mask"]
    assert (legal.sum(-1) == torch.tensor([2, 4])).all()
    assert not legal.gather(-1, ((cue + 1) % torch.tensor([3, 5]))[..., None]).any()
    assert torch.equal(batch["next", "agents", "reward"][..., 0] == 1, batch["agents", "action"] == cue)


@pytest.mark.parametrize(
    ("name", "module"),
    [("pettingzoo", "pettingzoo"), ("vmas", "vmas"), ("openspiel", "pyspiel"), ("gymnasium", "rware")],
)
def test_a_missing_package_names_its_extra(name, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(lm.ConfigError, match=rf"{module} is not installed.*lightning-marl\[{name}\]"):
        real(name, 2)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        *((name, {}, "task must name the environment") for name in ADAPTERS),
        ("pettingzoo", {"task": "mpe2.simple_v3", "arguments": {"colour": 1}}, "unexpected keyword argument 'colour'"),
        ("pettingzoo", {"task": "mpe2.simple_v3", "arguments": [1]}, "arguments takes a mapping"),
        ("pettingzoo", {"task": "mpe2.simple_v3", "arguments": {"N:3": None}}, "a space after each colon"),
        ("pettingzoo", {"task": "mpe2.simple_v3", "horizon": 26}, "own limit of 25 steps"),
        ("pettingzoo", {"task": "mpe2.simple_v3", "workers": -1}, "workers"),
        ("vmas", {"task": "navigaton"}, "Did you mean 'navigation'"),
        ("vmas", {"task": "navigation", "arguments": {"max_steps": 5}}, "cannot hold max_steps"),
        ("openspiel", {"task": "mfg_crowd_modelling"}, "mean-field"),
        ("openspiel", {"task": "markov_socer"}, "Did you mean 'markov_soccer'"),
        ("gymnasium", {"task": "rware-tiny-2ag-v9"}, "v9"),
        ("gymnasium", {"task": "CartPole-v1"}, "tuples with an entry per agent"),
        ("torchrl", {"task": "torchrl.envs:PendulumEnv"}, "actions in groups"),
        ("torchrl", {"task": "torchrl.envs:VmasEnv", "arguments": {"scenario": "simple", "num_envs": 2}}, "num_envs"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(name, options, words):
    with imports.consent_scope(), pytest.raises(lm.ConfigError, match=words):
        lm.make_game(name, **options)


@pytest.mark.parametrize(
    ("name", "task"),
    [
        *((name, "trap.py:make") for name in ("pettingzoo", "torchrl", "vmas", "gymnasium")),
        ("gymnasium", "trap:Trap-v0"),
    ],
)
def test_a_config_file_alone_imports_no_task(name, task, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "trap.py").write_text("open('sprung', 'w').close()")
    (tmp_path / "config.yaml").write_text(f"env.task: {task}")
    with pytest.raises(lm.ConfigError, match="--allow"):
        lm.fit("ippo", name, config="config.yaml")
    assert not (tmp_path / "sprung").exists()
