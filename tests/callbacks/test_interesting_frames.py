from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import lightning_marl as lm
from lightning_marl.callbacks import InterestingFrames
from tests.algorithms.replay_parts import SMALL, Scramble, small_fit
from tests.toys import plain_trainer


class Clock(lm.Game):
    """Shows the step of an episode: one-hot to the agents, five times as large to the second, and as a shade."""

    def __init__(self):
        super().__init__(2, (8,), lm.Discrete(2), horizon=7)

    def reset(self, noise):
        return {"time": noise.new_zeros(noise.shape[:-1], dtype=torch.long)}

    def step(self, state, action, noise):
        return lm.Outcome({"time": state["time"] + 1}, action.to(self.dtype), state["time"] < 0)

    def observe(self, state):
        one_hot = torch.nn.functional.one_hot(state["time"], 8).to(self.dtype)
        return torch.stack([one_hot, 5 * one_hot], -2)

    def render(self, state):
        return np.full((2, 2, 3), int(state["time"]), np.uint8)


def watch(frames, steps, callbacks=(), ckpt_path=None, **options):
    """Each iteration plays five steps of episodes that have seven."""
    model = lm.IQL(Clock(), **SMALL | {"curiosity": "rnd", "input_norm": "none"} | options)
    trainer = plain_trainer(steps, callbacks=[frames, *callbacks], default_root_dir=".")
    trainer.fit(model, ckpt_path=ckpt_path)
    return trainer


def names(folder):
    return sorted(path.stem for path in Path(folder).glob("*"))


def shades(path):
    with Image.open(path) as image:
        return [frame.convert("RGB").getpixel((0, 0))[0] for frame in ImageSequence.Iterator(image)]


def test_with_counts_a_step_is_novel_before_it_is_counted_and_its_whole_episode_is_saved():
    watch(InterestingFrames(save=True), 5, curiosity="count")
    # The first batch is all new. The second ends episode 0 with two new states, then repeats counted ones.
    assert names("frames") == [f"0_{step}" for step in range(1, 8)]
    assert shades("frames/0_3.png") == [3]
    assert names("gifs") == ["ep_0"]
    assert shades("gifs/ep_0.gif") == list(range(8))


@pytest.mark.parametrize("joint", [False, True])
def test_saving_stops_after_max_gifs(joint):
    watch(InterestingFrames(save=True, threshold=0, max_gifs=2), 6, joint_curiosity=joint)
    assert names("gifs") == ["ep_0", "ep_1"]
    assert len(names("frames")) == 14
    assert shades("gifs/ep_1.gif") == list(range(8))


def frozen_scores(model):
    """RND's score of arriving at each of the steps 1 to 7, `[agent, step]`."""
    seen = model.game.observe({"time": torch.arange(1, 8)}).transpose(0, 1)[None]
    return model.novelty.module.forward(seen, None, seen)[0][0]


def test_a_threshold_is_met_by_any_agent():
    scores = frozen_scores(lm.IQL(Clock(), curiosity="rnd")).amax(0)
    threshold = scores.sort().values[3:5].mean().item()
    watch(InterestingFrames(save=True, threshold=threshold), 2, curiosity_lr=0)
    assert [name for name in names("frames") if name[0] == "0"] == [
        f"0_{t + 1}" for t in range(7) if scores[t] > threshold
    ]


def test_a_quantile_is_taken_for_each_agent_and_waits_for_the_first_update():
    # Updates begin with the sixth batch, so only the seventh is judged: steps 3 to 7 of episode 4.
    options = {"curiosity_lr": 0, "batch_size": 120}
    model = watch(InterestingFrames(save=True, quantile=0.5), 6, **options).lightning_module
    assert not names("frames")
    watch(InterestingFrames(save=True, quantile=0.5), 7, **options)
    scores, sampled = frozen_scores(model).numpy(), model.novelty.latest[0].numpy()

    def above(bar):
        return {f"4_{t + 1}" for t in range(2, 7) if (scores[:, t] > bar).any()}

    medians = np.median(sampled, 1)
    assert set() < above(medians + 1e-4) <= set(names("frames")) <= above(medians - 1e-4) < above(np.median(sampled))


def test_a_resumed_run_completes_the_episode_and_keeps_counting_past_the_limit():
    watch(InterestingFrames(save=True, threshold=0, max_gifs=1), 1).save_checkpoint("a.ckpt")
    watch(InterestingFrames(save=True, threshold=0, max_gifs=1), 7, ckpt_path="a.ckpt").save_checkpoint("b.ckpt")
    watch(InterestingFrames(save=True, threshold=0, max_gifs=2), 9, ckpt_path="b.ckpt")
    assert names("gifs") == ["ep_0", "ep_5"]
    assert shades("gifs/ep_0.gif") == shades("gifs/ep_5.gif") == list(range(8))


def test_watching_does_not_alter_training():
    watched, plain = (watch(each, 3, curiosity="icm") for each in (InterestingFrames(True, 0), InterestingFrames()))
    assert names("gifs")
    torch.testing.assert_close(
        watched.lightning_module.state_dict(), plain.lightning_module.state_dict(), rtol=0, atol=0
    )


def test_fit_writes_them_into_the_run_folder():
    settings = {"model.curiosity": "icm", "frames.save": True, "frames.threshold": 0, "frames.max_gifs": 1}
    run = small_fit("matd3", overrides=settings | {"env.horizon": 2, "trainer.precision": 64})
    assert (names(run.path / "frames"), names(run.path / "gifs")) == (["0_1", "0_2"], ["ep_0"])


@pytest.mark.parametrize(
    ("options", "model", "option"),
    [
        ({"save": True}, lambda: lm.IQL(Clock()), "save"),
        ({"save": True}, lambda: lm.GDA(Clock()), "save"),
        ({"save": True}, lambda: lm.IQL(Scramble(), curiosity="rnd"), "save"),
        ({"max_gifs": 3}, lambda: lm.IQL(Clock()), "max_gifs"),
        ({"save": True, "threshold": 1, "quantile": 0.5}, lambda: lm.IQL(Clock(), curiosity="rnd"), "threshold"),
        ({"save": True, "quantile": 90}, None, "quantile"),
    ],
)
def test_refusals(options, model, option):
    with pytest.raises(lm.ConfigError, match=f"^{option} "):
        plain_trainer(1, callbacks=[InterestingFrames(**options)]).fit(model())
