"""What every game must satisfy. A game joins by having a file in conf/env."""

import numpy as np
import pytest
import torch
from pettingzoo.test import parallel_api_test, parallel_seed_test
from torch.testing import assert_close
from torchrl.envs.utils import check_env_specs

import lightning_marl as lm
from lightning_marl.envs.cleanup import Cleanup
from lightning_marl.envs.escape_room import AsymmetricEscapeRoom, EscapeRoom
from lightning_marl.envs.foraging import Foraging
from lightning_marl.envs.particles import SpeakerListener, Tag
from lightning_marl.envs.table import state_table, why_no_table
from tests.toys import GAMES, Painters, Uniform

VARIANTS = {
    "three players": lambda: lm.CoinGame(num_agents=3, grid_size=2, respawn="alternate", view="own"),
    "last actions": lambda: lm.CoinGame(grid_size=2, respawn="alternate", view="own", last_actions=True),
    "soccer in planes": lambda: lm.Soccer("planes", horizon=20),
    "half of soccer": lambda: lm.Soccer("partial", horizon=20),
    "many coins": lambda: lm.CoinGame(num_agents=4, num_coins=3, respawn="alternate"),
    "unequal moves": lambda: lm.MatrixGame(payoffs=np.arange(12.0).reshape(2, 2, 3).tolist(), horizon=3),
    "mixed strategies": lambda: lm.MatrixGame("rock_paper_scissors", actions="mixed"),
    "unequal mixes": lambda: lm.MatrixGame(
        payoffs=np.arange(12.0).reshape(2, 2, 3).tolist(), horizon=3, actions="mixed"
    ),
    "no memory": lambda: lm.MatrixGame(horizon=3, memory=0),
    "one prize": lambda: lm.BeautyContest(3, reward_type="one"),
    "continuous speech": lambda: SpeakerListener(actions="continuous"),
    "speech and force": lambda: SpeakerListener(actions="force"),
    "tag by force": lambda: Tag(2, 2, 0, actions="force"),
    "short-sighted foragers": lambda: Foraging(num_agents=4, num_foods=4, grid_size=6, sight=2, penalty=0.1),
    "crowded escape room": lambda: EscapeRoom(num_agents=3, min_at_lever=2, randomize=True),
    "escape room that goes on": lambda: AsymmetricEscapeRoom(end_when_solved=False),
    "cleanup with turns": lambda: Cleanup("10x10", 3, rotation=True, random_orientation=True, shuffle_spawn=True),
    "pixels and boxes": Painters,
}


@pytest.fixture(params=[*GAMES, *VARIANTS])
def game(request):
    return VARIANTS[request.param]() if request.param in VARIANTS else lm.make_game(request.param)


def test_torchrl_specs(game):
    check_env_specs(lm.make_env(game, num_envs=3), break_when_any_done="both")


@pytest.mark.filterwarnings("error::UserWarning")
def test_pettingzoo_api(game):
    parallel_api_test(lm.pettingzoo_env(game), num_cycles=200)
    parallel_seed_test(lambda: lm.pettingzoo_env(game))
    env = lm.pettingzoo_env(game)
    observations, _ = env.reset(seed=0)
    assert all(env.observation_space(agent).contains(observations[agent]) for agent in game.agents)


def test_batched_equals_single_and_inputs_stay_untouched(game):
    generator, policy = torch.Generator().manual_seed(0), Uniform(game)
    noise = torch.rand(2, 3, game.reset_noise, generator=generator)
    state = game.reset(noise)
    assert_close(game.reset(noise[1, 2]), {name: value[1, 2] for name, value in state.items()})
    for _ in range(8):
        action_noise = torch.rand(2, 3, game.num_agents, game.action_size, generator=generator)
        action, _ = policy.act(None, game.action_mask(state), {}, action_noise)
        noise, before = (
            torch.rand(2, 3, game.step_noise, generator=generator),
            {k: v.clone() for k, v in state.items()},
        )
        many = game.step(state, action, noise)
        assert_close(state, before)
        one = game.step({name: value[1, 2] for name, value in state.items()}, action[1, 2], noise[1, 2])
        assert_close(one.state, {name: value[1, 2] for name, value in many.state.items()})
        assert_close(one.events, {name: value[1, 2] for name, value in many.events.items()})
        assert_close((one.reward, one.terminated), (many.reward[1, 2], many.terminated[1, 2]))
        assert_close(game.observe(one.state), game.observe(many.state)[1, 2])
        state = many.state


def test_renders_without_a_display(game, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    env = lm.pettingzoo_env(game, render_mode="rgb_array")
    env.reset(seed=0)
    image = env.render()
    assert (image.dtype, image.ndim, image.shape[2]) == (np.uint8, 3, 3)
    assert isinstance(game, Painters) or image.std() > 0


def test_follows_the_device_and_precision(game):
    game.to("meta", torch.float64)
    state = game.reset(torch.empty(3, game.reset_noise, device="meta", dtype=torch.float64))
    shape, dtype = ((), torch.long) if game.discrete else ((game.action_size,), torch.float64)
    action = torch.empty(3, game.num_agents, *shape, device="meta", dtype=dtype)
    outcome = game.step(state, action, torch.empty(3, game.step_noise, device="meta", dtype=torch.float64))
    for tensor in (outcome.reward, game.observe(outcome.state)):
        assert (tensor.device.type, tensor.dtype) == ("meta", torch.float64)


def test_the_table_plays_as_the_game_does(game):
    if reason := why_no_table(game):
        pytest.skip(reason)
    table, generator = state_table(game), torch.Generator().manual_seed(0)
    noise = torch.rand(500, game.reset_noise, generator=generator)
    state, row, alive = game.reset(noise), table.reset(noise), torch.ones(500, dtype=torch.bool)
    for _ in range(min(game.horizon, 12)):
        action = torch.randint(game.action_size, (500, game.num_agents), generator=generator)
        noise = torch.rand(500, game.step_noise, generator=generator)
        real, listed = game.step(state, action, noise), table.step(row, action, noise)
        state, row = real.state, listed.state
        assert torch.equal(game.observe(state)[alive], table.observations[row["row"]][alive])
        assert torch.equal(real.reward[alive], listed.reward[alive])
        assert torch.equal(real.terminated[alive], listed.terminated[alive])
        assert all(torch.equal(real.events[name][alive], listed.events[name][alive]) for name in real.events)
        alive &= ~real.terminated
