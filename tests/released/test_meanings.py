"""What the numbers of format 1 meant, where today's would mean something else."""

import json

import pytest
import torch
import yaml

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.upgrade import CHECKPOINT_KEY
from tests.adapters.parts import Relay
from tests.released.test_released import RELEASES, unpack
from tests.toys import toy_fit

FIRST, NASH_CONV = RELEASES[0], "exact/nash_conv"


@pytest.mark.parametrize("name", json.loads((FIRST / "folders.json").read_text()))
def test_a_summary_says_what_todays_evaluation_says(name, monkeypatch):
    monkeypatch.syspath_prepend(FIRST)
    monkeypatch.setenv(imports.VARIABLE, "own_code")
    run = lm.load(unpack(FIRST, name))
    summary, today = run.summary, run.evaluate(1)
    assert summary["format"] == 2
    assert summary["agents"] == list(run.policy().agents)
    assert summary["modes"]["returns"] == today.attrs["modes"]["returns"]
    assert set(summary["modes"].values()) == {summary["modes"]["returns"]}
    written = json.loads((run.path / "summary.json").read_text())
    if name in ("gda_conv", "from_classes"):  # only their rules could tell that the time limit cuts much off
        assert "without any time limit" in summary["labels"][NASH_CONV]
        return
    expected = set() if "opponents" in run.config else today.attrs["labels"].keys() & written["headline"]
    assert {name for name in summary["headline"] if name.startswith("exact/")} == summary["labels"].keys() == expected
    assert len(summary["notes"]) - len(written["notes"]) == len(written["headline"]) - len(summary["headline"])


@pytest.mark.parametrize(
    ("changes", "mode", "cause"),
    [
        ({}, "sampled", None),
        ({"evaluation": {"greedy": True}}, "greedy", None),
        ({"opponents": {"agent_1": "uniform"}}, "sampled", "fixed seats"),
        ({"model": {"gamma": 0.5}}, "sampled", "gamma"),
        ({"env": {"horizon": 2}}, "sampled", "time limit"),
    ],
)
def test_nash_conv_stays_in_a_headline_only_where_it_described_the_learned_game(changes, mode, cause):
    folder = unpack(FIRST, "lola_table")
    config = yaml.safe_load((folder / "config.yaml").read_text())
    config["env"]["horizon"] = 50
    config |= {section: config.get(section, {}) | values for section, values in changes.items()}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    summary = lm.load(folder).summary
    assert summary["modes"] == {"returns": mode, "exploitability": mode}
    assert (NASH_CONV in summary["headline"]) == (NASH_CONV in summary["labels"]) == (cause is None)
    assert [cause in note for note in summary["notes"] if "NashConv" in note] == [True] * (cause is not None)


class Endless(Relay):
    def __init__(self):
        super().__init__(early=0, steps=10**9)


def test_an_endless_environment_keeps_its_cut_at_1000_steps():
    options = {"env.task": Endless, "env.horizon": 1000, "model.rollout_steps": 2, "evaluation.episodes": 1}
    folder = toy_fit("iql", "pettingzoo", options | {"trainer.max_steps": 1, "seeds": 1}).path
    # Format 1 saved this run with no horizon, and with its own layout of the weights, the optimiser and the buffer.
    checkpoint = torch.load(folder / "checkpoints/last.ckpt", weights_only=True)
    saved = checkpoint[CHECKPOINT_KEY]
    saved["format"] = saved["settings"]["format"] = 1
    saved["settings"]["env"]["horizon"] = None
    state = checkpoint["state_dict"]
    weights = {f"{name}.weights": state[f"{name}.network.weights"] for name in ("q", "target_q")}
    checkpoint["state_dict"] = weights | {"diverged": state["diverged"]}
    checkpoint["optimizer_states"].append({"state": {}})
    saved["ranks"][0]["algorithm"]["buffer"] = {"written": 0, "filled": None, "reward_sums": None}
    torch.save(checkpoint, folder / "checkpoints/last.ckpt")
    (folder / "config.yaml").write_text(yaml.safe_dump(saved["settings"]))

    assert lm.load(folder / "checkpoints/last.ckpt").evaluate()["eval/episode_length"].tolist() == [1000]
    with pytest.warns(UserWarning, match="new episodes"):
        run = lm.resume(folder, overrides={"trainer.max_steps": 2})
    assert (run.config["env"]["horizon"], run.summary["seeds"][0]["metrics"]["eval/episode_length"]) == (1000, 1000)


def test_an_environment_with_a_limit_of_its_own_keeps_that():
    run = lm.load(unpack(FIRST, "external"))
    assert run.config["env"]["horizon"] is None
    assert run.evaluate(1)["eval/episode_length"].tolist() == [4]
