"""The overview and the GIF that a run ends with."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageSequence

import lightning_marl as lm
from lightning_marl.evaluation.levels import stated_levels
from lightning_marl.evaluation.playback import opening_episodes
from lightning_marl.runs import scoreboard
from lightning_marl.runs.cast import Cast
from lightning_marl.runs.overview import overview
from lightning_marl.runs.style import distance_axis, learns_early, mark_levels, paper_style, training_axis
from tests.cli.saved_runs import command
from tests.toys import Corridor, Fixed, toy_fit

PLOTS = {"recording.plots": True, "trainer.max_steps": 2}
FORWARD = Fixed([0, 1], lambda seen: torch.cat([0 * seen, 0 * seen + 1], -1))


class Named(Corridor):
    action_names = ("wait", "walk")
    levels = {"return/agent_0": {"best": 6}}  # noqa: RUF012

    def __init__(self):
        super().__init__()


class Smudged(Named):
    def render(self, state):
        raise ZeroDivisionError


@pytest.fixture
def saved(monkeypatch):
    """Figures by their titles. None is drawn."""
    figures = {}
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.update({figure.get_suptitle(): figure}))
    return figures


def marks(axes):
    return {text.get_text(): text.xy[1] for text in axes.texts}


def seconds(path):
    with Image.open(path) as gif:
        return sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) / 1000


def test_a_fit_names_its_overview_and_its_gif_which_a_resumption_makes_again(capsys, saved):
    flags = "--model.rule lola,gda --env.horizon 80 --trainer.max_steps 2 --model.num_envs 4 --evaluation.episodes 64"
    printed = command(capsys, f"fit lola ipd {flags} --seeds 3 --out run").out
    assert "Figure: run/plots/overview.png\nGIF: run/plots/play.gif\n" in printed
    assert all(title.endswith("lola vs gda on ipd") for title in saved)
    figure = saved["lola vs gda on ipd"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["agent_0 (lola)", "agent_1 (gda)"]
    reward, nash_conv, cooperation = figure.axes
    assert marks(reward) == {"random": -1.5, "social optimum": -1}
    assert marks(cooperation) == {"random": pytest.approx(0.5, abs=0.02)}
    # Against uniform play, defecting gains a half in each round, and both could: 2 × 0.5 / (1 − 0.96).
    assert (nash_conv.get_yscale(), marks(nash_conv)) == ("log", {"random": pytest.approx(25)})
    medians = lm.load("run").metrics.groupby("step")["eval/reward_per_step/agent_1"].median().dropna()
    assert reward.lines[1].get_xydata().tolist() == [list(point) for point in medians.items()]

    gif = Path("run/plots/play.gif")
    assert seconds(gif) == pytest.approx(81 / 5)
    content = gif.read_bytes()
    gif.unlink()
    command(capsys, "fit --resume run")
    assert gif.read_bytes() == content


def test_a_game_without_a_renderer_gets_both_and_random_play_meets_the_fixed_seat(saved):
    run = toy_fit("ippo", Named, PLOTS | {"opponents.agent_1": "uniform"})
    (axes,) = saved["ippo on Named against uniform"].axes
    # All 16 sequences of 4 steps are equally likely, and position 3 ends the episode.
    walks = np.array([[k >> step & 1 for step in range(4)] for k in range(16)]).cumsum(1)
    mean = np.mean([walk[: np.argmax(walk == 3) + 1 if 3 in walk else 4].sum() for walk in walks])
    expected = {"best": 6, "random (agent_0)": mean, "random (agent_1)": -mean}
    assert marks(axes) == pytest.approx(expected, abs=0.15)
    assert run.summary["levels"] == {"eval/return/agent_0": {"best": 6}}
    assert run._folder.read_levels()["eval/return/agent_0"] == pytest.approx({"best": 6, "random": mean}, abs=0.15)
    assert seconds(run.path / "plots/play.gif") == pytest.approx(48 / 5)


def test_a_failure_to_draw_costs_only_that_picture(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: [][0])
    with pytest.warns(UserWarning, match="unharmed") as caught:
        run = toy_fit("ippo", Smudged, PLOTS)
    assert [each for each in ("IndexError", "ZeroDivisionError") if each not in str([x.message for x in caught])] == []
    assert (run.summary["status"], [path.name for path in run.path.glob("plots/*")]) == ("finished", ["play.gif"])


def test_each_frame_shows_the_step_the_actions_and_the_scores(monkeypatch):
    game, written = Named(), []
    first, second = opening_episodes(game, [FORWARD], [0], 0, 6)
    assert (len(first.states), len(second.states)) == (4, 2)
    frames = scoreboard.Scoreboard(game, Cast("mine on Named", {"agent_0": "mine"}), 7).frames(first, 1)
    monkeypatch.setattr(scoreboard, "_write", lambda frame, x, y, text, *_, **__: written.append(text))
    next(frames)
    assert {"mine on Named", "agent_0 (mine)", "agent_1", "step 0"} <= {*written}
    assert len(list(frames)) == 3
    assert written[-8:] == ["seed 7, episode 1", "step 3", "6", "3", "walk", "−6", "−3", "walk"]


@pytest.mark.parametrize(
    ("name", "options", "action", "words"),
    [
        ("ipd", {}, 1, "defect"),
        ("pennies", {"actions": "mixed"}, [0.5], "heads 75%, tails 25%"),
        ("escape_room", {}, 2, "door"),
        ("foraging", {}, 5, "load"),
        ("spread", {"actions": "discrete"}, 1, "left"),
        ("beauty", {}, [0.0], "50.00"),
    ],
)
def test_actions_have_names_or_the_games_units(name, options, action, words):
    assert lm.make_game(name, **options).describe_action(0, torch.tensor(action)) == words


@pytest.mark.parametrize("levels", [{"retrun": {"best": 1}}, {"return": 1}, {"return": {"best": "high"}}, 3])
def test_levels_that_cannot_be_marked_are_refused(levels):
    game = Named()
    game.levels = levels
    with pytest.raises(lm.ConfigError, match=r"Named\.levels"):
        stated_levels(game)


def test_a_diverged_seed_is_left_out_and_many_seeds_become_a_band():
    rows = [(step, seed, int(seed == 31 and step > 0), step * seed) for step in (0, 1) for seed in range(32)]
    metrics = pd.DataFrame(rows, columns=["step", "seed", "train/diverged", "eval/return/a"])
    with paper_style():
        figure = overview(metrics.assign(**{"eval/team_return": 0.0}), {}, {}, {})
    assert figure.axes[0].lines[0].get_ydata().tolist() == [0, 15]
    assert np.unique(figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]).tolist() == [0, 3, 27]
    assert "1 diverged" in figure.texts[0].get_text()


@pytest.mark.parametrize(
    ("values", "scale"), [([2, 0.01], "log"), ([2, 1.9], "log"), ([2, 0.01, 0], "symlog"), ([0, 0], "linear")]
)
def test_a_distance_is_logarithmic_and_an_exact_zero_stays_in_view(values, scale):
    axes = Figure().subplots()
    axes.plot(values)
    distance_axis(axes, np.array(values, float))
    low, high = axes.get_ylim()
    assert (axes.get_yscale(), low < min(values), max(values) < high) == (scale, True, True)
    assert sum(low <= tick <= high for tick in axes.get_yticks()) >= 2


def test_only_levels_that_look_like_one_share_a_name():
    axes = Figure().subplots()
    axes.plot([0.38, 0.4])
    mark_levels(axes, {"least": 0, "random": 0.5, "scripted": 0.501, "best": 1})
    assert marks(axes) == {"least": 0, "random, scripted": 0.5, "best": 1}


@pytest.mark.parametrize(("half_life", "is_early"), [(3, True), (60, False)])
def test_training_gets_a_logarithmic_axis_if_it_is_over_early(half_life, is_early):
    x = np.arange(200.0)
    assert learns_early([(x, 0.5 ** (x / half_life))]) is is_early


@pytest.mark.system
@pytest.mark.parametrize(
    ("game", "task", "name"), [("openspiel", "kuhn_poker", "Pass"), ("pettingzoo", "mpe2.simple_push_v3", "0")]
)
def test_an_external_game_ends_with_both(game, task, name, saved, monkeypatch):
    written, write = set(), scoreboard._write
    monkeypatch.setattr(scoreboard, "_write", lambda *given, **more: (written.add(given[3]), write(*given, **more)))
    run = toy_fit("ippo", game, PLOTS | {"env.task": task, "model.num_envs": 2, "evaluation.episodes": 2}, seeds=2)
    assert any(label.startswith("random") for label in marks(saved[f"ippo on {task.split('.')[-1]}"].axes[-1]))
    assert name in written
    with Image.open(run.path / "plots/play.gif") as gif:
        assert gif.height > 400


@pytest.mark.parametrize(("end", "ticks"), [(40, [0, 10, 20]), (60, [0, 10, 20, 50]), (300, [0, 10, 100])])
def test_a_logarithmic_training_axis_shows_about_how_long_the_run_was(end, ticks):
    axes = Figure().subplots()
    training_axis(axes, "Iteration", end, first=2)
    assert [tick for tick in axes.get_xticks() if 0 <= tick <= end] == ticks


def test_characters_that_the_font_lacks_give_one_warning_and_others_pass():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with paper_style():
            warnings.warn("another", stacklevel=1)
            for name in ("first.png", "second.pdf"):
                figure = Figure()
                figure.suptitle("LOLA 利他")
                figure.savefig(name)
    another, on_font = (str(each.message) for each in caught if each.category is UserWarning)
    assert (another, "'利他'" in on_font) == ("another", True)
