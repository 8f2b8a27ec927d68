"""How a run ends: what is evaluated, saved and recorded when it finishes, is stopped or is interrupted."""

import json
import signal
from pathlib import Path

import lightning
import pytest
import torch

import lightning_marl as lm
from lightning_marl.callbacks import Checkpointing, Evaluation, Recording
from lightning_marl.runs.folder import RunFolder
from tests.toys import StopAt, plain_trainer, toy_fit


def standing(path="run"):
    summary = json.loads(Path(path, "summary.json").read_text())
    return summary["status"], summary["steps"], summary["evaluated_step"]


def saved_step(path="run"):
    return torch.load(Path(path, "checkpoints/last.ckpt"))["global_step"]


def fit_plainly(steps, callbacks, checkpoint=None, **options):
    saves = any(isinstance(callback, Checkpointing) for callback in callbacks)
    trainer = plain_trainer(steps, callbacks=callbacks, default_root_dir="run", enable_checkpointing=saves, **options)
    trainer.fit(lm.GDA(lm.make_game("pennies"), policy="table", num_envs=4), ckpt_path=checkpoint)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_without_evaluating(number):
    with pytest.raises(lm.Interrupted) as stop:
        toy_fit(callbacks=[StopAt(5, lambda: signal.raise_signal(number))], out="run")
    assert stop.value.signal_number == number
    assert (standing(), saved_step()) == (("stopped", 5, 3), 5)


def test_a_second_interrupt_is_recorded_as_such():
    def twice():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(lm.Interrupted):
        toy_fit(overrides={"recording.plots": True}, callbacks=[StopAt(5, twice)], out="run")
    assert standing() == ("interrupted", 4, 3)
    assert not Path("run/plots").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("hook", ["on_train_end", "on_fit_end"])
def test_a_signal_during_the_final_writes_does_not_cut_them_short(hook, number):
    late, reached = lightning.Callback(), []
    setattr(late, hook, lambda *_: signal.raise_signal(number))

    def users_handler(*_):
        reached.append(number)

    before = signal.signal(number, users_handler)
    try:
        toy_fit(callbacks=[late], out="run")
        assert signal.getsignal(number) is users_handler
    finally:
        signal.signal(number, before)
    assert standing() == ("finished", 6, 6)
    assert reached == ([] if hook == "on_train_end" else [number])


def test_a_run_that_a_callback_stops_is_evaluated_where_it_ends():
    class Enough(lightning.Callback):
        def on_report(self, report):
            self.trainer.should_stop = report.step >= 4

        def on_train_start(self, trainer, module):
            self.trainer = trainer

    run = toy_fit(callbacks=[Enough()], out="run")
    assert (standing(), saved_step()) == (("stopped", 4, 4), 4)
    last = run.metrics.dropna(subset="exact/nash_conv").iloc[-1]
    assert run.summary["seeds"][0]["metrics"]["exact/nash_conv"] == last["exact/nash_conv"]
    assert run.metrics["step"].tolist() == [0, 2, 3, 4]
    assert last[["step", "train/episodes"]].tolist() == [4, 32]
    assert last["loss/critic/agent_0"] > 0


def test_a_run_that_ends_on_epochs_is_evaluated_and_saved():
    callbacks = [Evaluation(every=0, episodes=4), Recording(plots=False), Checkpointing(every=0)]
    fit_plainly(-1, callbacks, max_epochs=1, limit_train_batches=7)
    assert (standing(), saved_step()) == (("finished", 7, 7), 7)


def test_a_run_without_evaluation_has_no_evaluated_step():
    fit_plainly(2, [Recording(plots=False)])
    assert standing() == ("finished", 2, None)


@pytest.mark.parametrize("build", [Checkpointing, lambda: Recording(plots=False)])
def test_a_plain_trainer_does_not_overwrite_a_run(build):
    def files():
        return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}

    fit_plainly(2, [Checkpointing(), Recording(plots=False)])
    before = files()
    with pytest.raises(lm.ConfigError, match="belongs to an earlier run"):
        fit_plainly(4, [build()])
    assert files() == before
    fit_plainly(4, [Checkpointing(), Recording(plots=False)], "run/checkpoints/last.ckpt")
    assert RunFolder("run").metrics.table()["step"].tolist() == [2, 4]
