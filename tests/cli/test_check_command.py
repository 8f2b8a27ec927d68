from pathlib import Path

import pytest

from lightning_marl.cli import main

PARALLEL_ENV = """
import gymnasium, numpy as np, pettingzoo

class Env(pettingzoo.ParallelEnv):
    possible_agents, max_cycles = ["left", "right"], 4

    def __init__(self, width=2, seeded=True):
        self.width, self.seeded = width, seeded

    def observation_space(self, agent):
        return gymnasium.spaces.Box(0, 1, (2,))

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.random = list(self.possible_agents), np.random.default_rng(seed if self.seeded else None)
        return {agent: self.random.random(2, np.float32) for agent in self.agents}, self.each({})

    def step(self, actions):
        seen = {agent: self.random.random(self.width, np.float32) for agent in self.agents}
        return seen, self.each(1.0), self.each(False), self.each(False), self.each({})

    def each(self, value):
        return dict.fromkeys(self.agents, value)
"""


def test_a_built_in_game_is_checked_with_its_options(capsys):
    assert main(["check", "escape_room", "--env.num_agents", "3"]) == 0
    assert "escape_room keeps the contract: 3 agents" in capsys.readouterr().out
    assert main(["check", "ipd", "--help"]) == 0
    out = capsys.readouterr().out
    assert "--env.horizon  (default: 50)" in out
    assert "--allow TARGET" in out


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ([], 0, ["2 were truncated", "ok       equal seeds", "2 agents with observations (2,)"]),
        (["--env.arguments.seeded", "false"], 0, ["warning  equal seeds give different episodes"]),
        (["--env.arguments", "{seeded: true}", "--env.arguments.width=3"], 1, ["observation", "left", "(3,)", "(2,)"]),
    ],
)
def test_an_external_environment_is_played(flags, status, words, capsys):
    Path("outside.py").write_text(PARALLEL_ENV)
    assert main(["check", "pettingzoo", "--env.task", "outside.py:Env", *flags]) == status
    printed = "".join(capsys.readouterr())
    assert all(word in printed for word in words), printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("check", "check needs a game"),
        ("check coins", "Did you mean 'coin'"),
        ("check coin --seeds 2", "check has no flag --seeds"),
        ("check coin --env.grid 2", "Did you mean env.grid_size"),
        ("check coin --env.grid_size big", "env.grid_size takes a whole number"),
        ("check pettingzoo --env.arguments 3", "takes a mapping"),
        ("check coin --allow", "--allow needs a file"),
    ],
)
def test_mistakes(words, message, capsys):
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err
