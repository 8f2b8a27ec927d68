"""What every game must satisfy. A game joins by having a file in conf/env."""

import numpy as np
import pytest
import torch
from pettingzoo.test import parallel_api_test, parallel_seed_test
from torchrl.envs.utils import check_env_specs

import lightning_marl as lm
from lightning_marl.envs.cleanup import Cleanup
from lightning_marl.envs.escape_room import AsymmetricEscapeRoom, EscapeRoom
from lightning_marl.envs.foraging import Foraging
from lightning_marl.envs.particles import SpeakerListener, Tag
from tests.toys import GAMES, Painters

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
    "three players, two rounds": lambda: lm.RepeatedGame(torch.arange(36.0).view(3, 2, 3, 2), memory=2),
    "three mixes, two rounds": lambda: lm.RepeatedGame(torch.arange(36.0).view(3, 2, 3, 2), actions="mixed", memory=2),
    "three firms": lambda: lm.Pricing(3),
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


def test_renders_without_a_display(game, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    env = lm.pettingzoo_env(game, render_mode="rgb_array")
    env.reset(seed=0)
    image = env.render()
    assert (image.dtype, image.ndim, image.shape[2]) == (np.uint8, 3, 3)
    assert isinstance(game, Painters) or image.std() > 0


def test_the_checker_finds_nothing(game):
    assert not [text for status, text in lm.check_game(game) if status == "warning" or text.startswith("pictures")]
