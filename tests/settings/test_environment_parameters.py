"""Samplers and lessons in the layout of current ML-Agents."""

from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.envs.sampler import Sampler
from lightning_marl.training.setups import setup_from
from tests.algorithms.replay_parts import small_fit
from tests.toys import Batches, saved_state, without_times

EVEN_NOISE = (torch.arange(2000, dtype=torch.float64) + 0.5) / 2000
TRAINER_FILE = """\
behaviors:
  Ball: {trainer_type: ppo, max_steps: 5.0e5, init_path: "${HOME}/ball"}
environment_parameters:
  damping:
    sampler_type: uniform
    sampler_parameters: {min_value: 0.6, max_value: 0.8}
  force_scale: 2.0
  local_ratio:
    curriculum:
    - value:
        sampler_type: constant
        sampler_parameters: {seed: 7, value: 0.25}
      name: local_ratio
      completion_criteria: null
debug: false
"""


def drawn(kind, **values):
    return {"sampler_type": kind, "sampler_parameters": values}


def lesson(value, threshold=None, **criteria):
    criteria = {"measure": "progress", "behavior": "Ball", "threshold": threshold} | criteria
    return {"name": "A lesson", "value": value, "completion_criteria": None if threshold is None else criteria}


def curriculum(*lessons):
    return {"environment_parameters": {"damping": {"curriculum": list(lessons)}}}


def taught(sampler, overrides=None, **arguments):
    """Six iterations, in each of which 2 environments play one episode."""
    settings = {"env.horizon": 2, "model.rollout_steps": 2, "model.num_envs": 2, "model.batch_size": 2}
    settings |= {"trainer.max_steps": 6, "trainer.log_every_n_steps": 1, "sampler": sampler}
    return small_fit(overrides=settings | (overrides or {}), **arguments)


def logged(run, name):
    return run.metrics[run.metrics["seed"] == run.metrics["seed"].min()][name].dropna().tolist()


@pytest.mark.parametrize(
    ("entry", "cdf"),
    [
        (drawn("uniform", min_value=2, max_value=5, seed=-1), stats.uniform(2, 3).cdf),
        (drawn("uniform", min_value=-1), stats.uniform(-1, 2).cdf),
        (drawn("gaussian", st_dev=3), stats.norm(1, 3).cdf),
        (
            drawn("multirangeuniform", intervals=[[7, 10], [15, 20]]),
            lambda x: (3 * stats.uniform.cdf(x, 7, 3) + 5 * stats.uniform.cdf(x, 15, 5)) / 8,
        ),
    ],
)
def test_draws_have_the_named_distribution(entry, cdf):
    draw = Sampler({"environment_parameters": {"mass": entry}}, ["mass"]).draws["mass"]
    assert stats.kstest(draw(EVEN_NOISE).numpy(), cdf).statistic < 1e-3


def test_a_run_keeps_only_the_parameters_of_a_trainer_file_and_a_flag_replaces_one_later():
    Path("trainer.yaml").write_text(TRAINER_FILE)
    run = taught("trainer.yaml", {"trainer.max_steps": 2})
    assert list(run.config["sampler"]) == ["environment_parameters"]
    assert 0.6 < logged(run, "eval/tuned/damping")[-1] < 0.8
    scores = run.evaluate(2, overrides={"env.damping": 0.1})
    assert scores.filter(like="tuned").iloc[0].to_dict() == {
        "eval/tuned/force_scale": 2,
        "eval/tuned/local_ratio": 0.25,
    }


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (curriculum(lesson(0.1, 5, measure="reward"), lesson(0.2)), r"curriculum\[0\].*measure cannot be 'reward'"),
        (curriculum({"value": 0, "completion_criteria": {"threshold": 1}}, lesson(1)), "'reward', which is ML-Agents'"),
        (curriculum(lesson(0.1, 0.5, patience=3), lesson(0.2)), "cannot be 'patience'"),
        (curriculum(lesson(0.1, 30), lesson(0.2)), "threshold"),
        (curriculum(lesson(0.1), lesson(0.2)), r"curriculum\[0\] needs a 'completion_criteria'"),
        (curriculum(lesson(0.1, 0.5), {"name": "Last"}), r"curriculum\[1\] needs a 'value'"),
        (curriculum(lesson(7, 0.5), lesson(0.2)), "can draw a damping of 7"),
        (curriculum(), "a list of lessons"),
        ({"environment_parameters": {"damping": drawn("uniform", max=1)}}, "Did you mean 'max_value'"),
        ({"environment_parameters": {"damping": drawn("normal")}}, "sampler_type cannot be 'normal'"),
        ({"environment_parameters": {"damping": {"sampler_type": "uniform"}}}, "needs a 'sampler_parameters'"),
        ({"environment_parameters": {"damping": "0,5"}}, "damping .*'0,5'"),
        ({"environment_parameters": ["damping"]}, "environment_parameters must hold"),
        ({"environment_parameters": None}, "names no parameter"),
        ({"behaviors": {}}, "environment_parameters"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(sampler, message):
    with pytest.raises(lm.ConfigError, match=message):
        setup_from("iql", "spread", (), {"sampler": sampler})


def test_lessons_follow_progress_and_their_least_length_and_resume_exactly():
    """The second lesson could end with iteration 3, but it must last 5 episodes."""
    last = drawn("uniform", min_value=0.7, max_value=0.8)
    lessons = curriculum(lesson(0.1, 1 / 3), lesson(0.4, 0.5, min_lesson_length=5), lesson(last))
    run = taught(lessons, {"checkpoint.keep_every": 2})
    assert logged(run, "lesson/damping") == [0, 0, 1, 1, 1, 2]
    assert logged(run, "train/tuned/damping")[:2] == pytest.approx([0.1, 0.1])
    assert logged(run, "eval/tuned/damping")[0] == pytest.approx(0.1)
    assert 0.7 < logged(run, "eval/tuned/damping")[-1] < 0.8
    assert 0.7 < lm.load(run.path / "checkpoints/step_2.ckpt").evaluate(2)["eval/tuned/damping"][0] < 0.8
    resumed = lm.resume(run.path / "checkpoints/step_4.ckpt")
    assert_close(saved_state(resumed), saved_state(run), rtol=0, atol=0)
    pd.testing.assert_frame_equal(without_times(resumed.metrics), without_times(run.metrics))


@pytest.mark.parametrize(("reset", "values"), [(False, [1, 1, 1, 7]), (True, [1, 1, 7, 7])])
def test_an_episode_under_way_keeps_its_values_unless_the_lesson_requires_a_reset(reset, values):
    batches, lessons = Batches(), curriculum(lesson(0.1, 0.5, require_reset=reset), lesson(0.7))
    taught(lessons, {"env.horizon": 3, "trainer.max_steps": 2}, callbacks=[batches])
    played = torch.cat(batches.batches, 2)["next", "events", "tuned/damping"][0, 0]
    assert (10 * played).round().tolist() == values


def test_a_trainer_without_a_length_is_refused():
    model = setup_from("ippo", "spread", (), {"sampler": curriculum(lesson(0.1, 0.5), lesson(0.7))}).model
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False)
    with pytest.raises(lm.ConfigError, match=r"trainer\.max_steps"):
        trainer.fit(model)


@pytest.mark.system
def test_two_processes_count_their_episodes_together():
    run = taught(curriculum(lesson(0.1, 0, min_lesson_length=4), lesson(0.7)), {"trainer.devices": 2})
    assert logged(run, "lesson/damping") == [0, 0, 1, 1, 1, 1]
