import lightning
import pytest
import torch

import lightning_marl as lm
from lightning_marl.callbacks import Schedule
from lightning_marl.settings.flags import Flag
from lightning_marl.training.setups import setup_from
from tests.algorithms.replay_parts import SMALL, Scramble, Wage, set_outputs, small_fit
from tests.toys import plain_trainer, toy_fit


@pytest.mark.parametrize(
    ("shape", "values"),
    [("linear", [16, 12.25, 8.5, 1, 1]), ("exponential", [16, 8, 4, 1, 1]), ("cosine", [16, 13.8033, 8.5, 1, 1])],
)
def test_shapes(shape, values):
    schedule = Schedule("lr", end=1, steps=4, shape=shape)
    assert [schedule.value(16, iteration) for iteration in (0, 1, 2, 4, 9)] == pytest.approx(values, abs=1e-4)


def test_the_logged_value_is_the_one_that_acted():
    overrides = {"model.lr": [0.4, 0.8], "lr.end": 0, "lr.steps": 4, "trainer.log_every_n_steps": 1}
    rows = toy_fit("gda", "pennies", overrides | {"model.num_envs": 100}).metrics.query("step > 0")
    assert rows["schedule/lr/agent_1"].tolist() == pytest.approx([0.8, 0.6, 0.4, 0.2, 0, 0])
    ratio = rows["optim/step_norm/agent_1"] / rows["optim/grad_norm/agent_1"]
    assert ratio.tolist() == pytest.approx(rows["schedule/lr/agent_1"].tolist(), abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "rate", "network"),
    [
        (lm.GDA, "critic_lr", "critic.network"),
        (lm.IQL, "lr", "q.network"),
        (lm.MADDPG, "lr", "actor"),
        (lm.MADDPG, "critic_lr", "critic.network"),
    ],
)
def test_a_rate_reaches_its_weights(kind, rate, network):
    def first_layer(steps):  # A critic's last layer also changes with its unit.
        model = kind(Scramble(), **{rate: 0.02} | ({} if kind is lm.GDA else SMALL | {"updates_per_step": 1}))
        plain_trainer(steps, callbacks=[Schedule(rate, 0, steps=2)]).fit(model)
        return model.get_submodule(network).weights[..., :18]

    # Adam's second step is at most about its rate, which is 0.01. The third has rate 0.
    first, second, third = map(first_layer, (1, 2, 3))
    assert 0.005 < (second - first).abs().max() < 0.0101
    assert torch.equal(third, second)


@pytest.mark.parametrize(("lr", "end"), [(0.1, [0.3]), ([0.1, 0], [0.3, 0])])
def test_a_schedule_writes_into_the_hyperparameters_tensor_without_rounding(lr, end):
    model = lm.GDA(lm.make_game("pennies"), policy="table", lr=lr, seeds=2, num_envs=4).double()
    tensor, address = model.lr, model.lr.data_ptr()
    assert (tensor[:, 0, 0].tolist(), model.option("lr")) == ([0.1, 0.1], lr)
    plain_trainer(2, precision=64, callbacks=[Schedule("lr", 0.3)]).fit(model)
    assert model.lr is tensor
    assert (tensor.data_ptr(), tensor[..., 0].tolist()) == (address, [end, end])
    assert "lr" not in model.state_dict()


@pytest.mark.parametrize(
    ("shape", "values"), [("exponential", [1, 0.1, 0.01, 0.01, 0.01]), ("slow", [1, 0.78377, 0.1, 0.01107, 0.01])]
)
def test_epsilon_has_its_known_values_and_a_floor(shape, values):
    schedule = Schedule("epsilon", end=0.01, steps=1000, shape=shape)
    assert [schedule.value(1, step) for step in (0, 500, 1000, 1037, 1038)] == pytest.approx(values, abs=1e-5)


@pytest.mark.parametrize("decay", [1.001, 100, 1e38])
def test_slow_falls_from_the_start_to_the_end_at_any_decay(decay):
    schedule = Schedule("epsilon", end=0.01, steps=10, shape="slow", decay=decay)
    values = [schedule.value(0.5, step) for step in (*range(20), 10**9)]
    assert values == sorted(values, reverse=True)
    assert (min(values), values[10]) == pytest.approx((0.01, 0.05))
    assert max(values) <= 0.5


def test_stairs_given_as_a_flag_hold_each_value_in_turn():
    settings = {"epsilon.shape": "stepwise", "epsilon.stairs": Flag("[[3, 0.2], [1, 0.5]]"), "epsilon.steps": 5}
    run = small_fit(overrides=settings | {"trainer.log_every_n_steps": 1, "evaluation.every": 1})
    assert run.metrics["schedule/epsilon"].dropna().tolist() == pytest.approx([1, 0.5, 0.5, 0.2, 0.2, 0.01])


def actions_by_iteration(model, schedule):
    class Actions(lightning.Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen.append(batch["agents", "action"])

    seen = []
    plain_trainer(3, callbacks=[schedule, Actions()]).fit(model)
    return seen


def test_epsilon_reaches_the_batch_of_its_own_iteration():
    model = lm.IQL(Wage(), **SMALL | {"num_envs": 400}, lr=0, epsilon=0.9)
    set_outputs(model.q, [1, 0, 0])
    strays = [(each != 0).float().mean() for each in actions_by_iteration(model, Schedule("epsilon", 0, steps=2))]
    assert strays == pytest.approx([0.6, 0.3, 0], abs=0.025)


def test_the_noise_scale_reaches_the_batch_of_its_own_iteration():
    model = lm.MADDPG(Wage(actions=lm.Box(1)), **SMALL | {"num_envs": 400}, lr=0, noise=1, ou_theta=1)
    set_outputs(model.actor, [0])
    spreads = [each.std() for each in actions_by_iteration(model, Schedule("noise", 0, steps=2))]
    assert spreads == pytest.approx([0.2, 0.1, 0], abs=0.01)


def test_the_curiosity_coefficient_reaches_the_bonus():
    settings = {"model.curiosity": "rnd", "curiosity_coef.end": 0, "curiosity_coef.steps": 2}
    bonuses = small_fit(overrides=settings).metrics["train/bonus/agent_0"].dropna()
    assert (bonuses > 0).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("algorithm", "overrides", "scheduled"),
    [
        ("iql", {}, ["epsilon"]),
        ("iql", {"epsilon.end": None}, []),
        ("iql", {"model.epsilon": 0}, []),
        ("maddpg", {}, []),
        ("maddpg", {"env.actions": "force"}, ["noise"]),
    ],
)
def test_a_presets_schedule_runs_only_where_it_acts(algorithm, overrides, scheduled):
    callbacks = setup_from(algorithm, "spread", (), overrides).callbacks
    attributes = [each.attribute for each in callbacks if isinstance(each, Schedule)]
    assert [name for name in attributes if name in ("epsilon", "noise")] == scheduled


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"end": 1.5}, "end"),
        ({"end": 0, "shape": "exponential"}, "shape"),
        ({"end": 0.9, "shape": "slow"}, "shape"),
        ({"shape": "slow", "decay": 1}, "decay"),
        ({"decay": 5}, "decay"),
        ({"burst": 0.99}, "burst"),
        ({"stairs": [[1, 0.5]]}, "stairs"),
        ({"shape": "stepwise", "stairs": [1, 0.5]}, "stairs"),
        ({"shape": "stepwise", "stairs": [[0.5, 1]]}, "stairs"),
        ({"shape": "stepwise", "stairs": [[1, 0.5], [1, 0.2]]}, "stairs"),
        ({"shape": "stepwise", "stairs": [[1, 2]]}, "stairs"),
        ({"shape": "stepwise", "stairs": [[2, 0.5]], "steps": 2}, "stairs"),
        ({"shape": "stepwise", "stairs": [[9, 0.5]]}, "stairs"),
        ({"attribute": "curiosity_coef"}, "attribute"),
    ],
)
def test_refusals(options, option):
    with pytest.raises(lm.ConfigError, match=f"^{option} "):
        actions_by_iteration(lm.IQL(Wage(), **SMALL), Schedule(**{"attribute": "epsilon", "end": 0.01} | options))
