"""Games without a horizon: how they are played, and how they are scored."""

import pytest
import torch

import lightning_marl as lm
from tests.toys import TOY, toy_fit


class Counter(lm.Game):
    """Agent 0 is paid the number of steps so far, and agent 1 its action."""

    def __init__(self, horizon: int | None = None):
        super().__init__(2, (1,), lm.Discrete(2), horizon, discount=0.5)

    def reset(self, noise):
        return {"count": noise.new_zeros(*noise.shape[:-1], 1)}

    def step(self, state, action, noise):
        reward = torch.cat([state["count"], action[..., 1:]], -1)
        return lm.Outcome({"count": state["count"] + 1}, reward, action[..., 0] < 0, {"ticks": reward[..., 0] * 0 + 2})

    def observe(self, state):
        return state["count"][..., None, :].expand(*state["count"].shape[:-1], 2, 1)

    def metrics(self, totals):
        return {"ticks": totals["ticks"] / totals["episodes"]}


def test_play_never_restarts_and_is_scored_per_step_after_the_burn_in():
    window = {"evaluation.steps": 5, "evaluation.burn_in": 103}
    run = toy_fit("ippo", Counter, {"model.rollout_steps": 4, "trainer.max_steps": 4} | window)
    logged = run.metrics.set_index("step")
    assert logged["train/return/agent_0"].dropna().tolist() == [3.5, 11.5]
    assert logged["eval/return/agent_0"].dropna().tolist() == [105] * 3
    assert {*logged["train/ticks"].dropna(), *logged["eval/ticks"].dropna()} == {2}
    assert run.evaluate(2)["eval/return/agent_0"].item() == 105
    assert run.episodes(2, overrides={"evaluation.burn_in": 0})["eval/return/agent_0"].tolist() == [2, 2]
    assert run.evaluate(2, overrides={"env.horizon": 4})["eval/return/agent_0"].item() == 6
    with pytest.raises(lm.ConfigError, match=r"evaluation\.steps"):
        run.evaluate(overrides={"env.horizon": 4, "evaluation.steps": 9})


@pytest.mark.parametrize(
    ("algorithm", "overrides", "option"),
    [
        ("ippo", {}, "rollout_steps"),
        ("lio", {}, "env.horizon"),
        ("gda", {"model.rollout_steps": 4, "model.reduction": "episodes"}, "model.reduction"),
        ("gda", {"model.rollout_steps": 4, "model.critic_clock": True}, "model.critic_clock"),
        ("gda", {"env.horizon": 4, "evaluation.burn_in": 0}, "evaluation.burn_in"),
    ],
)
def test_refusals(algorithm, overrides, option):
    with pytest.raises(lm.ConfigError, match=option):
        lm.fit(algorithm, Counter, overrides=TOY | overrides)
