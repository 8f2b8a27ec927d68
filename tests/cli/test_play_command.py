import itertools
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import lightning_marl as lm
from lightning_marl.envs.sampler import Sampler
from lightning_marl.evaluation import playback
from lightning_marl.runs import play as playing
from lightning_marl.runs.animation import write_gif
from tests.cli.saved_runs import RECIPES, SAMPLER, command, saved_run, scripted_dilemma
from tests.toys import Corridor, Fixed, Uniform

needs_x11 = pytest.mark.skipif(sys.platform == "darwin", reason="macOS always has a display")


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)


def milliseconds(path):
    with Image.open(path) as gif:
        return sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif))


def test_it_prints_each_episodes_returns_and_shows_every_state(tmp_path_factory, capsys):
    scripted_dilemma(tmp_path_factory)
    printed = command(capsys, "play dilemma.ckpt --episodes 2 --env.horizon 4 --fps 10 --out new/a.gif").out
    assert printed.splitlines() == [*(f"episode {k}: agent_0 -12.000  agent_1 0.000" for k in (1, 2)), "GIF: new/a.gif"]
    assert milliseconds("new/a.gif") == 2 * 5 * 100
    printed = command(capsys, "play dilemma.ckpt --episodes 1 --seed 4 --greedy true --out b.gif").out
    assert "agent_0 -6.000  agent_1 -6.000" in printed


@pytest.mark.parametrize("name", RECIPES)
def test_a_bare_checkpoint_plays_as_its_folder_does(name, tmp_path_factory):
    folder = saved_run(name, tmp_path_factory)
    shutil.copy(folder / "checkpoints/last.ckpt", "bare.ckpt")
    first, second = (lm.play(path, out=f"{k}.gif", episodes=1, fps=10) for k, path in enumerate((folder, "bare.ckpt")))
    assert first.read_bytes() == second.read_bytes()
    assert 200 <= milliseconds(first) <= 400


@needs_x11
def test_without_a_display_it_writes_a_new_gif_of_as_many_episodes_as_fit(tmp_path_factory, capsys, monkeypatch):
    scripted_dilemma(tmp_path_factory)
    assert command(capsys, "play dilemma.ckpt").out.endswith(
        "10: agent_0 -9.000  agent_1 0.000\nGIF: lola-ipd-seed3.gif\n"
    )
    monkeypatch.setattr(playing, "MAX_GIF_FRAMES", 9)
    assert command(capsys, "play dilemma.ckpt --fps 10").out.endswith("GIF: lola-ipd-seed3-2.gif\n")
    assert milliseconds("lola-ipd-seed3-2.gif") == 2 * 4 * 100


@needs_x11
def test_a_display_that_cannot_be_opened_is_explained(tmp_path_factory, capsys, monkeypatch):
    monkeypatch.setenv("DISPLAY", "not a display")
    assert "Write a GIF with --out" in command(capsys, f"play {saved_run('table', tmp_path_factory)}", 2).err


def test_a_diverged_seed_plays_with_a_warning(tmp_path_factory):
    scripted_dilemma(tmp_path_factory, diverged=(False, True))
    with pytest.warns(UserWarning, match="Seed 4 diverged"):
        lm.play("dilemma.ckpt", seed=4, episodes=1, out="a.gif")


@pytest.mark.parametrize(("chance", "draws"), [(0, 1), (1, 3)])
def test_what_the_sampler_drew_is_printed(chance, draws, tmp_path_factory, capsys):
    flags = f"--episodes 3 --env.horizon 1 --resample_probability {chance} --out a.gif"
    drawn = re.findall(
        r"\(damping (.*)\)", command(capsys, f"play {saved_run('sampled', tmp_path_factory)} {flags}").out
    )
    assert (len(drawn), len(set(drawn))) == (3, draws)


def test_the_sampler_draws_again_with_the_given_probability():
    game = lm.make_game("spread", horizon=1)
    game.sampler = Sampler(SAMPLER, game.tunable)
    drawn = [each.drawn["damping"] for each in itertools.islice(playback.episodes(game, [Uniform(game)], 0, 0.2), 600)]
    assert np.mean(np.diff(drawn) != 0) == pytest.approx(0.2, abs=0.06)


def test_an_episode_runs_from_its_first_state_to_the_terminal_one_and_the_next_starts_afresh():
    forward = Fixed([0, 1], lambda seen: torch.cat([0 * seen, 0 * seen + 1], -1))
    for episode in itertools.islice(playback.episodes(Corridor(horizon=8), [forward], 0, 0), 2):
        assert [state["position"].item() for state in episode.states] == [0, 1, 2, 3]
        assert episode.returns == {"agent_0": 6, "agent_1": -6}


def test_a_gif_keeps_order_and_colours_and_cuts_a_still_that_it_cannot_hold():
    red, blue = (np.full((2, 2, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 0, 255)))
    write_gif(Path("a.gif"), [red] * 100 + [blue], fps=0.1)
    with Image.open("a.gif") as gif:
        shown = [(each.convert("RGB").getpixel((0, 0)), each.info["duration"]) for each in ImageSequence.Iterator(gif)]
    assert shown == [((255, 0, 0), 650_000), ((0, 0, 255), 10_000)]


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("table", "--seed 0", "this run has seeds 3 to 4, not 0"),
        ("iql", "--seed 1", "this run has only seed 0, not 1"),
        ("table", "--out a.mp4", "must end in .gif"),
        ("table", "--episodes 0", "episodes must be from 1 to 1250 here"),
        ("table", "--episodes 2000", "a GIF holds at most 5,000 frames"),
        ("table", "--episodes -1", "error: episodes"),
        ("table", "--env.horizon 5000", "env.horizon must be below 5,000"),
        ("table", "--fps 0", "error: fps"),
        ("table", "--resample_probability 0.5", "has no effect without a sampler"),
        ("sampled", "--resample_probability 2", "error: resample_probability"),
        ("table", "--json", "play has no flag --json"),
    ],
)
def test_refusals(name, flags, message, tmp_path_factory, capsys):
    assert message in command(capsys, f"play {saved_run(name, tmp_path_factory)} --out a.gif {flags}", 2).err
    assert not list(Path().glob("a.*"))
