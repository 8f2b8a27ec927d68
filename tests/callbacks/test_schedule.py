import lightning
import pytest
from lightning_marl.callbacks import Schedule

from tests.toys import toy_fit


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


def test_the_critics_rate_reaches_its_optimiser():
    class Rates(lightning.Callback):
        def on_train_end(self, trainer, module):
            self.last = module.critic_optimizer.param_groups[0]["lr"]

    rates = Rates()
    toy_fit("gda", "pennies", {"model.policy": "mlp", "critic_lr.end": 0.004}, callbacks=[rates])
    assert rates.last == pytest.approx(0.005)
