"""Environments that state no time limit."""

import pytest

import lightning_marl as lm
from lightning_marl.adapters.pettingzoo import PettingZooGame
from lightning_marl.evaluation.metrics import sampled_metrics
from tests.adapters.parts import Relay, played, uniform_collector
from tests.adapters.unity.builds import Build


class Patient(Relay):
    """Pays 1 as it ends, after 1,200 steps."""

    def __init__(self):
        super().__init__(early=0, steps=1200)

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, {"late": float(not self.agents)}, *rest


def test_an_episode_is_played_to_its_end():
    game = PettingZooGame(Patient)
    found = sampled_metrics(game, uniform_collector(game).policies(), [0], 1)
    assert (found["eval/return/late"], found["eval/episode_length"]) == (1, 1200)


@pytest.mark.parametrize("segment", [None, 5])
def test_an_endless_episode_stops_the_run_and_asks_for_a_horizon(segment, monkeypatch):
    monkeypatch.setattr("lightning_marl.adapters.external.ENDLESS_STEPS", 3)
    with pytest.raises(lm.RunError, match=r"--env\.horizon"):
        played(PettingZooGame(Relay), segment)
    assert played(PettingZooGame(Relay, horizon=3), segment)["next", "truncated"][0, 0, 2]


@pytest.mark.system
def test_a_unity_scene_is_not_cut_either(tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_marl.adapters.external.ENDLESS_STEPS", 1)
    game = lm.make_game("unity", task=str(Build(tmp_path).path), timeout=120)
    with pytest.raises(lm.RunError, match=r"--env\.horizon"):
        played(game, num_envs=game.default_num_envs)
