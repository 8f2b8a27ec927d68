"""An error, or a stop that cannot wait, costs only the iteration in hand."""

import os
import shutil
import signal
import time
from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch

import lightning_marl as lm
from lightning_marl.algorithms.base import Algorithm
from lightning_marl.callbacks import Evaluation, signals
from lightning_marl.cli import main
from tests.toys import StopAt, toy_fit, without_times
from tests.training.faults.runs import METHODS, RARELY, Ambush, assert_nothing_lost, fit, saved_step, words


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("after", "whole"), [(4, 4), (3, 2), (6, 5)], ids=["collection", "evaluation", "the last"])
def test_a_game_that_raises_once(method, after, whole):
    with pytest.raises(ZeroDivisionError):
        fit(method, changes=RARELY, callbacks=[Ambush(after, lambda: 1 / 0)])
    summary = lm.load("run").summary
    assert (saved_step(), summary["steps"], summary["status"]) == (whole, whole, "failed")
    lm.resume("run")
    assert_nothing_lost("run", fit(method, "unbroken").path)


@pytest.mark.parametrize("method", METHODS)
def test_an_error_after_the_weights_the_optimisers_and_the_buffer_have_changed(method):
    class Late(lightning.Callback):
        def on_fit_start(self, trainer, module):
            update = module.update
            module.update = lambda batch: [update(batch), 1 / (module.iteration - 3)][0]

    with pytest.raises(ZeroDivisionError):
        fit(method, changes=RARELY, callbacks=[Late()])
    assert saved_step() == 3
    lm.resume("run")
    assert_nothing_lost("run", fit(method, "unbroken").path)


def test_a_users_own_state_goes_back_too():
    class Counting(lm.GDA):
        def process_state(self):
            return {"seen": self.__dict__.setdefault("seen", [])}

        def load_process_state(self, state):
            self.seen = state["seen"]

        def update(self, batch):
            self.process_state()["seen"].append(self.iteration)
            1 / (self.iteration - 3)
            return super().update(batch)

    class Starts(lightning.Callback):
        def __init__(self):
            self.steps = []

        def on_train_batch_start(self, trainer, *_):
            self.steps.append(trainer.global_step)

        def state_dict(self):
            return {"steps": self.steps}

    starts = Starts()
    trainer = lightning.Trainer(
        max_steps=9, accelerator="cpu", logger=False, callbacks=[starts, lm.callbacks.Checkpointing()]
    )
    with pytest.raises(ZeroDivisionError):
        trainer.fit(Counting(lm.make_game("pennies"), num_envs=4))
    checkpoint = torch.load("checkpoints/last.ckpt")
    assert checkpoint["lightning_marl"]["ranks"][0]["algorithm"]["seen"] == [0, 1, 2]
    assert checkpoint["callbacks"][starts.state_key]["steps"] == [0, 1, 2]


def test_by_default_it_saves_by_the_clock(monkeypatch):
    real, found = time.monotonic, []
    an_hour_passes = StopAt(3, lambda: monkeypatch.setattr(time, "monotonic", lambda: real() + 3600))
    toy_fit(out="run", callbacks=[an_hour_passes, StopAt(6, lambda: found.append(saved_step()))])
    assert found == [3]


@pytest.mark.parametrize(("method", "after", "whole"), [("ippo", 0, 0), ("iql", 0, 0), ("iql", 3, 2), ("ippo", 6, 5)])
def test_sigterm_in_a_long_evaluation(method, after, whole, monkeypatch):
    def stall():
        signal.raise_signal(signal.SIGTERM)
        time.sleep(20)
        pytest.fail("the evaluation went on")

    monkeypatch.setattr(signals, "PATIENCE_SECONDS", 0, raising=False)
    with pytest.raises(lm.Interrupted) as stop:
        fit(method, changes=RARELY, callbacks=[Ambush(after, stall)])
    summary = lm.load("run").summary
    assert (stop.value.signal_number, summary["status"]) == (signal.SIGTERM, "stopped")
    assert saved_step() == summary["steps"] == whole
    lm.resume("run")
    assert_nothing_lost("run", fit(method, "unbroken").path)


@pytest.mark.parametrize(("after", "option"), [(4, "model.num_envs"), (3, "evaluation.episodes")])
def test_running_out_of_memory_gives_one_line(after, option, monkeypatch, capsys):
    ambush = Ambush(after, lambda: torch.empty(2**60, dtype=torch.uint8))
    with monkeypatch.context() as patch:
        patch.setattr(Algorithm, "configure_callbacks", lambda model: [ambush])
        assert main(words("ippo", changes=RARELY)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ran out of memory")
    assert option in line
    assert main(words("ippo", changes=RARELY)) == 0
    assert_nothing_lost("run", fit("ippo", "unbroken").path)


def left_by_kill_9(step, changes):
    """The folder as it stands in the middle of `step`."""
    fit("iql", "unbroken", changes, callbacks=[StopAt(step, lambda: shutil.copytree("unbroken", "run"))])


@pytest.mark.filterwarnings("ignore:.*Using run")
@pytest.mark.parametrize("every", [100, 3], ids=["no last.ckpt", "an older last.ckpt"])
@pytest.mark.parametrize("name", ["step_4.ckpt", "mine.ckpt"])
def test_resuming_takes_the_newest_whole_checkpoint_of_any_name(every, name):
    left_by_kill_9(6, {"checkpoint.every": every, "checkpoint.keep_every": 1})
    Path("run/checkpoints/step_5.ckpt").write_bytes(b"torn")
    Path("run/checkpoints/step_4.ckpt").rename(f"run/checkpoints/{name}")
    steps = []
    lm.resume("run", callbacks=[StopAt(step, lambda step=step: steps.append(step)) for step in range(1, 7)])
    assert steps == [5, 6]
    assert Path("run/checkpoints", name).exists()
    assert_nothing_lost("run", "unbroken")


def test_another_runs_checkpoint_in_the_folder_is_left_alone():
    left_by_kill_9(4, {})
    shutil.copy(fit("iql", "other", seed=7).path / "checkpoints/last.ckpt", "run/checkpoints/other.ckpt")
    lm.resume("run")
    assert_nothing_lost("run", "unbroken")


def test_a_run_that_must_start_over_says_so_and_keeps_its_metrics():
    left_by_kill_9(5, RARELY)
    rows = Path("run/metrics.jsonl").read_bytes()
    with pytest.warns(UserWarning, match=r"metrics\.attempt_1\.jsonl"):
        lm.resume("run")
    assert Path("run/metrics.attempt_1.jsonl").read_bytes() == rows
    assert_nothing_lost("run", "unbroken")


@pytest.mark.parametrize("change", [{"evaluation.greedy": True}, {"evaluation.episodes": 3, "evaluation.exact": False}])
def test_a_finished_run_is_evaluated_again_under_other_settings(change):
    def last_rows(run):
        return without_times(run.metrics.query("step == 6").dropna(axis=1, how="all"))

    before = last_rows(fit("ippo"))
    again, from_the_start = lm.resume("run", overrides=change), fit("ippo", "other", change)
    assert not last_rows(again).equals(before)
    pd.testing.assert_frame_equal(last_rows(again), last_rows(from_the_start), check_exact=True)
    assert again.summary["status"] == "finished"
    assert any("before step 6" in note for note in again.summary["notes"])
    pd.testing.assert_frame_equal(again.evaluate(8), from_the_start.evaluate(8))
    with pytest.warns(UserWarning, match="finished at step 6"):
        lm.resume("run")


def test_the_clock_counts_training_only(monkeypatch):
    """An hour passes in every evaluation and checkpoint, and a minute in one update."""
    real, skipped, evaluate, iterate = time.perf_counter, [], Evaluation.on_train_batch_end, Algorithm.iterate
    monkeypatch.setattr(time, "perf_counter", lambda: real() + sum(skipped))
    monkeypatch.setattr(Evaluation, "on_train_batch_end", lambda *given: [skipped.append(3600), evaluate(*given)])
    monkeypatch.setattr(Algorithm, "iterate", lambda model, batch: [skipped.append(60), iterate(model, batch)][1])
    slow_disk = lightning.Callback()
    slow_disk.on_save_checkpoint = lambda *_: skipped.append(3600)
    run = fit("ippo", callbacks=[slow_disk])
    assert (run.metrics["seconds"] // 60).tolist() == run.metrics["step"].tolist()
    assert run.summary["train_seconds"] // 60 == 6


@pytest.mark.parametrize(("chosen", "expected"), [(None, 1), ("2", 2)])
def test_fit_takes_one_thread_unless_told_otherwise_and_gives_the_others_back(chosen, expected, monkeypatch):
    for library in ("OMP", "MKL"):
        monkeypatch.delenv(f"{library}_NUM_THREADS", raising=False)
    if chosen:
        monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    found = []
    torch.set_num_threads(2)
    try:
        toy_fit(callbacks=[StopAt(1, lambda: found.append(torch.get_num_threads()))])
        assert (found, torch.get_num_threads(), os.environ.get("OMP_NUM_THREADS")) == ([expected], 2, chosen)
    finally:
        torch.set_num_threads(1)
