from functools import partial

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import OneHot
from torchrl.modules import QValueActor
from torchrl.objectives import DQNLoss

import lightning_marl as lm
from tests.algorithms.replay_parts import (
    SMALL,
    Scramble,
    Wage,
    advance,
    assert_refused,
    assert_unused,
    fixed_steps,
    learner,
    set_outputs,
)
from tests.algorithms.replay_reference import (
    ROUNDS,
    PlainIQL,
    as_sequential,
    assert_same_networks,
    assert_same_units,
    by_agent,
    in_raw_units,
    observe,
    rescale_often,
)

RULES = ["simple", "double", "our-double", "our-clipped"]
DEFAULTS = {"tau": 0.01, "grad_clip": 0.5, "input_norm": "none", "shared_experience": False}


@pytest.fixture(autouse=True)
def _rescale_often(monkeypatch):
    rescale_often(monkeypatch)


def plain_networks(model, seed, name="q"):
    game, widths = model.game, (*model.game.observation_shape, *SMALL["hidden"], model.game.action_size)
    rows = zip(getattr(model, name).network.weights[seed], game.seen, game.action_spaces, strict=True)
    return [as_sequential(row, widths, inputs=seen, outputs=space.size) for row, seen, space in rows]


def compare_with_plain(game, targets, **options):
    has_targets = not targets.startswith("our-")
    options |= {"targets": targets, "lr": 0.05, "gamma": 0.8} | ({"tau": 0.3} if has_targets else {})
    model = learner(lm.IQL, game, seeds=2, updates_per_step=1, **options)
    plain = PlainIQL(plain_networks(model, seed=1), DEFAULTS | options)
    for _ in range(ROUNDS):
        batch, metrics = advance(model)
        observe(plain, game, batch, seed=1)
        losses = plain.round(by_agent(game, *model.rounds[-1], seed=1))
        assert metrics["loss/q"][1].tolist() == pytest.approx(losses, rel=1e-9)
    for name, which in [("q", "online"), ("target_q", "target")][: 1 + has_targets]:
        assert_same_networks(plain_networks(model, 1, name), [getattr(q.twins[0], which) for q in plain.qs])
        assert_same_units(getattr(model, name), 1, plain.qs, which)


@pytest.mark.parametrize("input_norm", ["none", "batch"])
@pytest.mark.parametrize("targets", RULES)
def test_rounds_of_iql_equal_a_plain_implementation(targets, input_norm):
    compare_with_plain(Scramble(), targets, input_norm=input_norm)


@pytest.mark.parametrize("targets", RULES[:2])
def test_so_do_those_of_unequal_agents(targets):
    compare_with_plain(Scramble((2, 4, 3), (3, 2, 4)), targets, grad_clip=None)


@pytest.mark.parametrize(("batch_size", "input_norm"), [(12, "none"), (14, "batch")])
@pytest.mark.parametrize("targets", RULES)
def test_rounds_of_seql_equal_a_plain_implementation(targets, batch_size, input_norm):
    options = {"shared_experience": True, "shared_coef": 0.4, "batch_size": batch_size, "input_norm": input_norm}
    compare_with_plain(Scramble(), targets, **options)


@pytest.mark.parametrize("terminated", [False, True])
@pytest.mark.parametrize(("targets", "expected"), list(zip(RULES, [5.5, 1.0, 2.35, 2.8], strict=True)))
def test_known_targets(targets, expected, terminated):
    model = learner(lm.IQL, Wage(), targets=targets)
    set_outputs(model.q, [[1, 3, 2], [2, 1.5, 0.5]])
    if model.target_q is not None:
        set_outputs(model.target_q, [4, 0, 5])
    # Q is 1 for the action that is played, and no target is below that.
    loss = model.learn(fixed_steps(model, [[1], [1]], [1, 0, 0], terminated), model.stream("test"), 1)["loss/q"]
    assert 1 + loss[0, 0].sqrt().item() == pytest.approx(1 if terminated else expected)


@pytest.mark.parametrize(("terminal", "target"), [(False, 5.5), (True, 1)])
def test_a_time_limit_bootstraps_and_termination_does_not(terminal, target):
    model = learner(lm.IQL, Wage(horizon=1, terminal=terminal), updates_per_step=1)
    set_outputs(model.q, [0, 0, 0])
    set_outputs(model.target_q, [4, 0, 5])
    assert advance(model)[1]["loss/q"][0].tolist() == pytest.approx([target**2] * 2)


def test_known_shared_loss():
    model = learner(lm.IQL, Wage(), shared_experience=True, shared_coef=0.5)
    set_outputs(model.q, [0, 0, 0])
    steps = fixed_steps(model, [[1, 99, 3, 99], [99, 2, 99, 4]], [1, 0, 0], terminated=True)
    assert model.learn(steps, model.stream("test"), 1)["loss/q"][0].tolist() == pytest.approx(
        [5 + 0.5 * 10, 10 + 0.5 * 5]
    )


@pytest.mark.filterwarnings("ignore:No target network updater")
@pytest.mark.parametrize("targets", RULES[:2])
def test_the_loss_is_torchrls(targets):
    class Unmasked(Scramble):
        def action_mask(self, state):
            return None

    model = learner(lm.IQL, Unmasked(), targets=targets, lr=0.2, updates_per_step=1)
    advance(model, 3)
    online, slow = (
        [in_raw_units(network, getattr(model, name), 0, i) for i, network in enumerate(plain_networks(model, 0, name))]
        for name in ("q", "target_q")
    )
    _, metrics = advance(model)
    for i, agent in enumerate(by_agent(model.game, *model.rounds[-1], seed=0)):
        loss = DQNLoss(QValueActor(online[i], spec=OneHot(4)), double_dqn=targets == "double")
        loss.make_value_estimator(gamma=0.9)
        loss.target_value_network_params.update_(TensorDict.from_module(QValueActor(slow[i], spec=OneHot(4))).data)
        ended = agent.ended[:, None]
        following = {"observation": agent.next_o, "reward": agent.r[:, None], "terminated": ended, "done": ended}
        theirs = loss(TensorDict({"observation": agent.o, "action": agent.a.long(), "next": following}, [12]))["loss"]
        assert metrics["loss/q"][0, i].item() == pytest.approx(theirs.item(), rel=1e-6)


def test_agents_start_with_different_weights():
    first = learner(lm.IQL, seeds=2).q.network.weights[..., 0]
    assert len(first.unique()) == first.numel()


@pytest.mark.parametrize(("eval_epsilon", "greedy", "strays"), [(0, None, 0), (0.3, None, 0.2), (0.3, True, 0)])
def test_evaluation_is_greedy_unless_told_otherwise(eval_epsilon, greedy, strays):
    model = learner(lm.IQL, Wage(), epsilon=1, eval_epsilon=eval_epsilon, num_envs=500)
    set_outputs(model.q, [0, 1, 0])
    actions = model.collector.collect([model.policy(greedy)])["agents", "action"]
    assert (actions != 1).double().mean().item() == pytest.approx(strays, rel=0.1)
    assert model.option("epsilon") == 1


@pytest.mark.parametrize(
    ("game", "options", "option"),
    [
        (Scramble((2, 3, 3)), {"shared_experience": True}, "shared_experience"),
        (Scramble(actions=(4, 4, 3)), {"targets": "our-double"}, "targets"),
        (Scramble((3,), (4,)), {"targets": "our-clipped"}, "targets"),
        (Scramble(), {"targets": "our_double"}, "targets"),
        (Scramble(), {"epsilon": 1.5}, "epsilon"),
        (Scramble(), {"shared_experience": True, "batch_size": 2}, "batch_size"),
    ],
)
def test_refusals(game, options, option):
    assert_refused(option, lambda: lm.IQL(game, **options).check_resources(1, torch.device("cpu")))


def test_continuous_actions_are_refused():
    with pytest.raises(lm.ConfigError, match="continuous"):
        lm.IQL(Scramble(discrete=False))


@pytest.mark.parametrize(("options", "option"), [({"targets": "our-double"}, "tau"), ({}, "shared_coef")])
def test_unused_options(options, option):
    assert_unused(partial(learner, lm.IQL, **options), option, 0.5)
