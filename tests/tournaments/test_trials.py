"""Trials, against known answers and a plain loop."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import lightning_marl as lm
from lightning_marl.tournaments import trials
from lightning_marl.tournaments.entrants import read_entrants
from tests.cli.saved_runs import command, saved_run, scripted_dilemma

FROM_ZEROS = {"model.table_std": 0, "trainer.precision": 64}


def match(row, column, game="ipd", count=1, settings=FROM_ZEROS, **options):
    game = lm.make_game(game, **options)
    field = read_entrants([row, column if column != row else "uniform", "rcgd"], game)
    return trials.Trials(game, field, range(count), list(settings.items())).play(field[0], field[row != column])


@pytest.mark.parametrize(
    ("row", "column", "length", "expected"),
    [
        ("gda", "gda", 3, (-1.754915, -1.754915)),
        ("lola", "gda", 3, (-1.639314, -1.651804)),
        ("gda", "lola_full", 3, (-1.640559, -1.640058)),
        ("tit_for_tat", "gda", 100, (-1.011487, -1.010162)),
        ("sos", "tit_for_tat", 100, (-1.010162, -1.011487)),  # Against a script every rule takes its plain gradient.
        ("tit_for_tat", "always_defect", 2, (-0.04 * 3 - 0.96 * 2, -0.96 * 2)),
    ],
)
def test_known_answers(row, column, length, expected):
    found = match(row, column, settings=FROM_ZEROS | {"model.trial_length": length})
    assert found.rewards[0] == pytest.approx(expected, abs=1e-6)


def test_naive_learners_follow_a_plain_loop_in_a_game_that_ends_and_has_unequal_actions():
    payoffs = np.random.default_rng(0).normal(size=(2, 3, 2))
    logits, scores = [torch.zeros(n, dtype=torch.float64, requires_grad=True) for n in (3, 2)], []
    for _ in range(4):
        values = torch.einsum("a,b,nab->n", logits[0].softmax(0), logits[1].softmax(0), torch.tensor(payoffs))
        scores.append(values.tolist())
        steps = [torch.autograd.grad(2 * values[k], logits[k], retain_graph=True)[0] for k in (0, 1)]
        logits = [x + 0.3 * step for x, step in zip(logits, steps, strict=True)]
    game = {"payoffs": payoffs.tolist(), "horizon": 2, "terminal_horizon": True, "memory": 0, "discount": 1}
    found = match("gda", "gda", "matrix", settings=FROM_ZEROS | {"model.lr": 0.3, "trainer.max_steps": 4}, **game)
    assert pytest.approx(np.array(scores), abs=1e-6) == found.curves[:, 0].T
    assert (found.rewards[0], found.last[0]) == (pytest.approx(np.mean(scores, 0)), pytest.approx(scores[-1]))


def test_every_pair_has_the_same_starts_in_blocks_of_any_size(monkeypatch):
    first = {"model.trial_length": 1}
    starts = match("gda", "lola", count=3, settings=first).rewards
    assert len(np.unique(starts)) == 6
    monkeypatch.setattr(trials, "NUMBERS_PER_BLOCK", 50)
    assert match("sos", "cgd", count=3, settings=first).rewards == pytest.approx(starts)


def test_a_saved_run_plays_its_seeds_in_turn(tmp_path_factory):
    scripted_dilemma(tmp_path_factory)
    found = match("always_cooperate", "dilemma.ckpt", count=3, settings={"model.trial_length": 1})
    assert found.rewards == pytest.approx(np.array([[-2, -0.5], [-3, 0], [-2, -0.5]]), abs=1e-3)


@pytest.mark.usefixtures("blank_figures")
def test_the_command_writes_a_row_per_pair_and_trial_and_ranks_the_entrants(capsys):
    words = "tournament ipd always_defect lola --trials 128 --seed 5 --model.trial_length 2 --env.discount 0.9"
    printed = command(capsys, words).out
    rows = pd.read_csv("runs/tournaments/ipd-trials/tournament.csv")
    assert list(rows) == ["row", "column", "seed", "row_reward", "column_reward"]
    assert (len(rows), rows["seed"].min(), rows["seed"].max()) == (4 * 128, 5, 132)
    own = rows.query("row == 'lola' and column == 'always_defect'")["row_reward"]
    cell = pd.read_csv("runs/tournaments/ipd-trials/report/row-reward.csv", index_col="Row").loc["lola"]
    assert cell["always_defect"] == pytest.approx(own.mean())
    assert cell["always_defect high"] - own.mean() == pytest.approx(1.9788 * own.sem(), rel=1e-3)
    ranking = pd.read_csv("runs/tournaments/ipd-trials/report/ranking.csv")
    means = (rows.groupby("row")["row_reward"].mean() + rows.groupby("column")["column_reward"].mean()) / 2
    assert ranking["Entrant"].tolist() == ["always_defect", "lola"]
    assert ranking["Both sides"].tolist() == pytest.approx(means.tolist())
    assert "95% interval" in printed
    Path("runs/tournaments/ipd-trials/tournament.csv").write_text("edited")
    assert "in the way" in command(capsys, words, 2).err


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("ipd gda ippo", "ippo"),
        ("ipd gda lolla", "'lola'"),
        ("ipd gda gda", "gda"),
        ("ipd gda", "entrants"),
        ("ipd gda lola --seeds 2", "seeds"),
        ("ipd gda lola --model.hidden 8", "model.hidden"),
        ("ipd gda lola --model.sos_a 0.1", "model.sos_a"),
        ("ipd lola uniform --model.trial_length 0", "model.trial_length"),
        ("ipd uniform tit_for_tat --model.lr 1", "model.lr"),
        ("ipd gda lola --opponents.agent_1 uniform", "opponents"),
        ("soccer gda lola", "trials"),
        ("spread gda lola", "trials"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(words, named, capsys):
    assert named in command(capsys, f"tournament {words} --trials 4", 2).err
    assert not Path("runs").exists()


def test_a_run_of_another_game_is_refused(tmp_path_factory):
    with pytest.raises(lm.ConfigError, match="observations"):
        lm.tournament("chicken", ["gda", lm.load(saved_run("table", tmp_path_factory))], trials=2)
