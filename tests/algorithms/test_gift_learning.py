"""Short runs that must end in cooperation. A single seed fails too often, so each test counts several."""

from pathlib import Path

import pandas as pd

import lightning_marl as lm

QUICK = Path(__file__).parents[2] / "examples" / "lio-crowded_room-quick.yaml"
QUIET = {"recording.plots": False, "trainer.enable_progress_bar": False, "trainer.accelerator": "cpu"}


def final(*names, seeds, overrides, config=()):
    run = lm.fit(*names, seeds=seeds, config=config, overrides=QUIET | {"evaluation.every": 0} | overrides)
    return pd.DataFrame([seed["metrics"] for seed in run.summary["seeds"]])


def test_in_the_dilemma_lio_pays_for_cooperation_alone_and_gets_it():
    median = final("lio", "ipd_lio", seeds=5, overrides={"trainer.max_steps": 200}).median()
    assert median["eval/team_return"] / 5 > -2.2
    for agent in ("agent_0", "agent_1"):
        assert median[f"eval/received_for/cooperate/{agent}"] / 5 > 2.5
        assert median[f"eval/received_for/defect/{agent}"] / 5 < 0.05


def test_one_giver_buys_only_the_others_cooperation():
    median = final("lio", "ipd_lio", seeds=3, overrides={"trainer.max_steps": 200, "model.givers": [0]}).median()
    assert median["eval/action_rate/agent_0/cooperate"] < 0.1 < 0.9 < median["eval/action_rate/agent_1/cooperate"]


def test_the_quick_example_gets_two_of_three_agents_to_pull():
    returns = final(seeds=5, config=QUICK, overrides={"trainer.max_steps": 150})["eval/team_return"]
    assert returns.median() > 6  # the best is 8, and without gifts it stays below 0
