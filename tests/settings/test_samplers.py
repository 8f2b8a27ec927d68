import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.cli import main
from lightning_marl.training.setups import setup_from
from tests.algorithms.replay_parts import small_fit
from tests.toys import saved_state, toy_fit, without_times

TEXT = """\
resampling-interval: 2

damping:
    sampler-type: "uniform"
    min_value: 0.1
    max_value: 0.4

force_scale:
    sampler-type: "multirange_uniform"
    intervals: [[0.5, 1], [2, 3.5]]

local_ratio:
    sampler-type: "gaussian"
    mean: 0.5
    st_dev: 0.05
"""
EXTREMES = {"damping": [0.1, 0.4], "force_scale": [0.5, 3.5], "local_ratio": [0.5]}


def between(name, low, high):
    return {"resampling-interval": 2, name: {"sampler-type": "uniform", "min_value": low, "max_value": high}}


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("0.1", "1e-1").replace(": 2\n", ": '2'\n").encode(),
    ],
)
def test_an_ml_agents_file_is_read_however_it_was_saved(content):
    Path("sampler.yaml").write_bytes(content)
    sampler = setup_from("iql", "spread", (), {"sampler": "sampler.yaml"}).model.game.sampler
    assert (sampler.interval, sampler.extremes) == (2, EXTREMES)


def test_a_config_names_its_sampler_from_its_own_folder_or_holds_it_and_a_flag_wins():
    Path("conf").mkdir()
    Path("conf/sampler.yaml").write_text(TEXT)
    Path("conf/named.yaml").write_text("sampler: sampler.yaml")
    Path("conf/inline.yaml").write_text("sampler:\n  " + TEXT.replace("\n", "\n  "))
    for config in ("conf/named.yaml", "conf/inline.yaml"):
        assert setup_from("iql", "spread", config, {}).model.game.sampler.extremes == EXTREMES
        assert setup_from("iql", "spread", config, {"sampler": None}).model.game.sampler is None


def test_a_run_keeps_its_sampler_and_resumes_between_draws():
    Path("sampler.yaml").write_text(TEXT)
    unbroken = small_fit(overrides={"sampler": "sampler.yaml", "env.horizon": 4, "checkpoint.keep_every": 3})
    Path("sampler.yaml").unlink()
    resumed = lm.resume(unbroken.path / "checkpoints/step_3.ckpt")
    assert_close(saved_state(resumed), saved_state(unbroken), rtol=0, atol=0)
    pd.testing.assert_frame_equal(without_times(resumed.metrics), without_times(unbroken.metrics))
    logged = unbroken.metrics["train/tuned/damping"].dropna()
    assert logged.between(0.1, 0.4).all()
    assert logged.nunique() == 3
    with pytest.raises(lm.ConfigError, match="sampler cannot change"):
        lm.resume(resumed.path, overrides={"trainer.max_steps": 7, "sampler": None})


def test_a_mapping_may_hold_tuples_and_numpy_numbers_and_is_left_as_it_was():
    entry = {"sampler-type": "multirange_uniform", "intervals": [(np.float64(-3), -2)]}
    given = {"resampling-interval": np.int64(2), "penalty": entry}
    before = copy.deepcopy(given)
    run = toy_fit("gda", "coin", {"sampler": given, "env.grid_size": 2, "trainer.max_steps": 1})
    assert given == before
    assert run.config["sampler"]["penalty"]["intervals"] == [[-3, -2]]
    assert -3 < run.evaluate(8)["eval/tuned/penalty"][0] < -2
    assert "exact/nash_conv" not in run.metrics


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (between("damping", -3, 1), "can draw a damping of -3, but damping"),
        (between("local_ratio", 0, 2), "can draw a local_ratio of 2, but"),
        (between("mass", 0, 1), "Choose from: damping, force_scale, local_ratio"),
        ("missing.yaml", "cannot read missing.yaml"),
        (3, "takes a file's path"),
    ],
)
def test_a_sampler_that_the_game_cannot_follow_is_refused_at_start(sampler, message):
    with pytest.raises(lm.ConfigError, match=message):
        small_fit(overrides={"sampler": sampler})
    assert not Path("runs").exists()


def test_flags_inside_a_sampler_are_refused(capsys):
    assert main(["fit", "iql", "spread", "--sampler.resampling-interval", "3"]) == 2
    assert "give --sampler FILE" in capsys.readouterr().err
