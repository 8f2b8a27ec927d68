import math
import shutil
import subprocess
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import lightning_marl as lm
from lightning_marl.callbacks.display import Display
from lightning_marl.cli import main
from lightning_marl.envs.game import Game
from lightning_marl.runs import live_window
from tests.toys import SMALL_COIN, toy_fit
from tests.training.faults.runs import assert_nothing_lost


class Viewer(lightning.Callback):
    """Takes the scenes as the window does, and closes as it does."""

    def __init__(self, closes_after=math.inf):
        self.folder, self.scenes, self.closes_after = Path("window"), [], closes_after
        self.folder.mkdir(exist_ok=True)

    def on_report(self, report):
        if scene := live_window.take(self.folder):
            self.scenes.append(scene)
            if len(self.scenes) == self.closes_after:
                shutil.rmtree(self.folder)

    @property
    def callbacks(self):
        return [Display(self.folder), self]


class Unseen(lm.CoinGame):
    render = Game.render


class Faulty(lm.CoinGame):
    def render(self, state):
        torch.rand(1)
        raise ValueError("no paint")


def test_each_evaluation_is_shown_and_training_stays_the_same():
    viewer, closing = Viewer(), Viewer(closes_after=1)
    for out, callbacks in (("alone", []), ("watched", viewer.callbacks), ("closed", closing.callbacks)):
        run = toy_fit("mavpg", "coin", SMALL_COIN, seeds=2, out=out, callbacks=callbacks)
        assert_nothing_lost(out, "alone")
    assert (len(viewer.scenes), len(closing.scenes), closing.folder.exists()) == (3, 1, False)
    scene = viewer.scenes[-1]
    assert scene.title == "mavpg on coin, iteration 6 of 6: mean and range of 2 seeds"
    agent = run.summary["agents"][1]
    logged = run.metrics.groupby("step")[f"train/return/{agent}"].agg(["mean", "min", "max"]).dropna()
    np.testing.assert_allclose(scene.panels["training return"][agent], logged.reset_index())
    picture = live_window.draw(figure := Figure(), scene)
    assert len(figure.axes) == 1 + len(scene.panels)
    assert (picture.get_array() == scene.frames[0]).all()
    assert len({frame.tobytes() for frame in scene.frames}) > 1


def test_a_resumed_run_shows_its_earlier_curves_at_its_first_report():
    viewer = Viewer()
    lm.resume(toy_fit().path, overrides={"trainer.max_steps": 9}, callbacks=viewer.callbacks)
    assert [scene.panels["NashConv"][""][:, 0].tolist() for scene in viewer.scenes] == [[0, 3, 6], [0, 3, 6, 9]]


def test_a_game_that_is_not_drawn_shows_only_its_curves():
    viewer = Viewer()
    start = torch.get_rng_state()
    toy_fit("gda", Unseen, SMALL_COIN, callbacks=viewer.callbacks)
    end = torch.get_rng_state()
    torch.set_rng_state(start)
    with pytest.warns(UserWarning, match="only the curves.*no paint"):
        toy_fit("gda", Faulty, SMALL_COIN, callbacks=viewer.callbacks)
    assert torch.equal(torch.get_rng_state(), end)
    assert [scene.frames for scene in viewer.scenes] == [[]] * 6
    assert live_window.draw(figure := Figure(), viewer.scenes[-1]) is None
    assert len(figure.axes) == len(viewer.scenes[-1].panels)


def test_without_a_window_it_is_refused_before_a_folder_is_made(monkeypatch, capsys):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.delenv("DISPLAY", raising=False)
    assert main(["fit", "--display", "gda", "pennies"]) == 2
    assert "--display needs a screen" in capsys.readouterr().err
    monkeypatch.setattr("lightning_marl.training.display.has_display", lambda: True)
    monkeypatch.setenv("MPLBACKEND", "agg")
    with pytest.raises(lm.ConfigError, match="Matplotlib cannot open one"):
        toy_fit(overrides={"display": True})
    Path("my.yaml").write_text("display: true")
    with pytest.raises(lm.ConfigError, match="No file and no sweep opens a window"):
        toy_fit(config="my.yaml")
    assert not Path("runs").exists()


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("Xvfb"), reason="it needs a virtual screen")
def test_a_real_window_opens_and_is_not_saved(monkeypatch):
    pytest.importorskip("tkinter")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as screen:
        try:
            monkeypatch.setenv("DISPLAY", f":{screen.stdout.readline().strip()}")
            monkeypatch.setenv("MPLBACKEND", "tkagg")
            run = toy_fit(overrides={"display": True})
        finally:
            screen.terminate()
    monkeypatch.delenv("DISPLAY")
    assert lm.resume(run.path, overrides={"trainer.max_steps": 7}).summary["status"] == "finished"


class Figures(lightning.Callback):
    """Notes the steps before which the figures were written anew."""

    def __init__(self):
        self.steps = []

    def on_train_batch_start(self, trainer, *_):
        if (path := Path("run/plots/rewards.png")).is_file():
            self.steps.append(trainer.global_step)
            path.unlink()


@pytest.mark.usefixtures("blank_figures")
@pytest.mark.parametrize(("share", "steps"), [(math.inf, [2, 4]), (1e-9, [])])
def test_figures_follow_each_checkpoint_if_their_share_of_the_time_allows(share, steps, monkeypatch):
    monkeypatch.setattr("lightning_marl.callbacks.recording.MAX_DRAWING_SHARE", share)
    toy_fit(overrides={"recording.plots": True, "checkpoint.every": 2}, out="run", callbacks=[figures := Figures()])
    assert figures.steps == steps


class Obstacle(lightning.Callback):
    """A file stands where plots/ should be, until the last iteration."""

    def on_train_start(self, *_):
        Path("run/plots").touch()

    def on_train_batch_end(self, trainer, module, *_):
        if module.finished:
            Path("run/plots").unlink()


@pytest.mark.usefixtures("blank_figures")
def test_figures_that_cannot_be_written_cost_no_training(monkeypatch):
    monkeypatch.setattr("lightning_marl.callbacks.recording.MAX_DRAWING_SHARE", math.inf)
    with pytest.warns(UserWarning, match="figures were not refreshed.*cannot write"):
        toy_fit(overrides={"recording.plots": True, "checkpoint.every": 4}, out="run", callbacks=[Obstacle()])
    assert_nothing_lost("run", toy_fit().path)
