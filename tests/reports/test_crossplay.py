import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lightning_marl as lm
from lightning_marl.evaluation.crossplay import Tournament
from lightning_marl.evaluation.metrics import sampled_metrics
from lightning_marl.reports.crossplay import crossplay, tournaments
from lightning_marl.reports.entrants import script_entrant
from tests.algorithms.replay_parts import small_fit
from tests.cli.saved_runs import SHORT, command, saved_run, scripted_dilemma
from tests.toys import toy_fit

pytestmark = pytest.mark.filterwarnings("ignore:.*comes without its run's metrics")
KEYS = ["seat", "policy", "partner", "play"]


def test_scripts_and_seeds_get_their_known_returns(tmp_path_factory):
    scripted_dilemma(tmp_path_factory)
    table = crossplay("dilemma.ckpt", overrides={"env.horizon": 50}).set_index(KEYS).sort_index()
    assert table["exact"].all()
    known = {
        ("agent_0", "tit_for_tat", "tit_for_tat", "cross"): (-50, -25),
        ("agent_0", "tit_for_tat", "always_defect", "cross"): (-101, -51),
        ("agent_1", "always_defect", "tit_for_tat", "cross"): (-98, -48),
        ("agent_1", "uniform", "uniform", "self"): (-75, -37.5),
        # Seed 3 cooperates as agent 0 and defects as agent 1; seed 4 tosses a coin.
        ("agent_0", "lola", "lola", "self"): ((-150 - 75) / 2, (-75 - 37.5) / 2),
        ("agent_0", "lola", "lola", "cross"): ((-100 - 125) / 2, (-50 - 62.5) / 2),
        ("agent_1", "lola", "always_cooperate", "cross"): ((0 - 25) / 2, (0 - 12.5) / 2),
    }
    np.testing.assert_allclose(table.loc[list(known), ["return", "value"]], list(known.values()), atol=0.01)


def test_the_coin_games_scripts_get_their_known_rewards_per_step():
    game = lm.make_game("coin_lola")
    table = Tournament(game, [script_entrant(game, name, name) for name in ("greedy", "own_coins")], 2).table()
    crossed = table.query("play == 'cross'")
    assert crossed["exact"].all()
    np.testing.assert_allclose(crossed["return"] / game.horizon, [0, 0.625, -0.262, 0.335] * 2, atol=0.005)


def test_a_run_that_has_not_saved_yet_is_named_and_the_others_play(tmp_path_factory):
    scripted_dilemma(tmp_path_factory)
    begun = shutil.copytree(saved_run("table", tmp_path_factory), "begun", ignore=shutil.ignore_patterns("*.ckpt"))
    with pytest.warns(UserWarning, match="is left out: begun has no checkpoint"):
        assert set(crossplay([begun, "dilemma.ckpt"], scripts=[])["policy"]) == {"lola step=2"}


def test_a_file_in_the_way_is_refused_before_anything_is_played(tmp_path_factory, monkeypatch):
    scripted_dilemma(tmp_path_factory)
    Path("ipd-crossplay.tex").write_text("mine")
    monkeypatch.delattr(Tournament, "table")
    with pytest.raises(lm.ConfigError, match=r"ipd-crossplay\.tex is in the way"):
        crossplay("dilemma.ckpt", out=".")


def test_each_pair_of_seeds_has_a_row_and_self_play_is_not_cross_play(tmp_path_factory):
    scripted_dilemma(tmp_path_factory)
    rows = crossplay("dilemma.ckpt", by_seed=True, scripts=[], greedy=True)
    assert rows[["seat", "play", "seed", "partner_seed", "return"]].to_numpy().tolist() == [
        ["agent_0", "cross", 3, 4, -9],
        ["agent_0", "cross", 4, 3, -6],
        ["agent_0", "self", 3, 3, -9],
        ["agent_0", "self", 4, 4, -6],
        ["agent_1", "cross", 3, 4, -6],
        ["agent_1", "cross", 4, 3, 0],
        ["agent_1", "self", 3, 3, 0],
        ["agent_1", "self", 4, 4, -6],
    ]


def test_a_diverged_seed_does_not_play_and_ranks_worst(tmp_path_factory):
    scripted_dilemma(tmp_path_factory, diverged=(True, False))
    with pytest.warns(UserWarning, match="seed 3 diverged"):
        assert set(crossplay("dilemma.ckpt", "out", by_seed=True, scripts=[])["seed"]) == {4}
    assert "lola (1 of 2 diverged)" in Path("out/ipd-crossplay.tex").read_text()
    with pytest.warns(UserWarning, match="seed 3 diverged"):
        table = crossplay("dilemma.ckpt", scripts=["always_cooperate", "always_defect"]).set_index(KEYS)
    # In 3 steps, tossing a coin against a cooperator earns −1.5, and nothing earns less than being exploited, −9.
    assert table.loc[("agent_0", "lola", "always_cooperate", "cross"), "return"] == pytest.approx(-5.25, abs=0.01)
    scripted_dilemma(tmp_path_factory, diverged=(True, True))
    with pytest.warns(UserWarning, match="seeds 3-4 diverged"), pytest.raises(lm.RunError, match="no seed can play"):
        crossplay("dilemma.ckpt")


def test_three_seats_match_evaluating_with_that_seat_replaced(tmp_path_factory):
    run = lm.load(saved_run("sampled", tmp_path_factory))
    rows = crossplay(run, by_seed=True, episodes=256)
    assert not rows["value"].notna().any()
    mixed = rows.query("seat == 'agent_1' and policy == 'uniform' and partner == 'maddpg'")
    alone = rows.query("seat == 'agent_2' and policy == 'maddpg' and play == 'self'")
    for found, agent, overrides in ((mixed, 1, {"opponents.agent_1": "uniform"}), (alone, 2, {})):
        expected = run.evaluate(256, overrides=overrides)[f"eval/return/agent_{agent}"].to_numpy()
        assert (abs(found["return"] - expected) < 5 * found["stderr"]).all()
        assert found["return"].iloc[0] == pytest.approx(expected[0], abs=1e-5)  # the first shares its noise too
    table = crossplay(run).set_index("pairings")
    assert table.loc[2, "return_low"].isna().all()
    lone = table.loc[1]
    assert set(lone["over"]) == {"episodes"}
    assert ((lone["return_low"] < lone["return"]) & (lone["return"] < lone["return_high"])).all()


def test_a_request_that_is_too_large_is_refused_with_its_size(tmp_path_factory):
    with pytest.raises(lm.ConfigError, match=r"needs 24 pairings, which would take roughly [\d,]+ min"):
        crossplay(saved_run("sampled", tmp_path_factory), episodes=100_000, overrides={"env.horizon": 5000})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("crossplay", "needs run folders"),
        ("crossplay dilemma.ckpt --episode 3", "Did you mean '--episodes'"),
        ("crossplay dilemma.ckpt --episodes 1", "error: episodes"),
        ("crossplay dilemma.ckpt --max_seeds 0", "error: max_seeds"),
        ("crossplay dilemma.ckpt --scripts titfortat", "Did you mean 'tit_for_tat'"),
        ("crossplay dilemma.ckpt --env.memory 0", "those options give"),
        ("crossplay dilemma.ckpt --out dilemma.ckpt", "not a folder"),
    ],
)
def test_bad_requests_are_refused(tmp_path_factory, capsys, words, message):
    scripted_dilemma(tmp_path_factory)
    assert message in command(capsys, words, 2).err
    assert not Path("crossplay").exists()


@pytest.mark.system
def test_the_command_prints_the_table_and_writes_the_heat_map(tmp_path_factory, capsys):
    scripted_dilemma(tmp_path_factory)
    printed = command(capsys, "crossplay dilemma.ckpt --scripts tit_for_tat --max_seeds 1 --labels L --env.horizon 50")
    rows = [" ".join(line.split()) for line in printed.out.splitlines()]
    (folder,) = Path("crossplay").iterdir()
    assert b"/Subtype /Image" not in (folder / "ipd-crossplay.pdf").read_bytes()
    assert {"Seat Policy Mode L tit_for_tat self-play", "agent_0 L sampled - -50.00 -150.00"} <= set(rows)
    assert {f"ipd-crossplay.{kind}" for kind in ("pdf", "png", "csv", "tex")} < {p.name for p in folder.iterdir()}


@pytest.mark.system
def test_sampled_play_agrees_with_exact_play_across_runs_and_precisions():
    """Recurrent weights that ignore their input play a fixed mixed strategy, as a table can."""
    tables = [toy_fit("gda", "ipd", SHORT | {"trainer.precision": 64}, seed=k, out=f"runs/table{k}") for k in range(3)]
    memory = (
        toy_fit("gda", "ipd", SHORT | {"model.policy": "lstm"}, seeds=3, out="runs/lstm").path / "checkpoints/last.ckpt"
    )
    checkpoint = torch.load(memory, weights_only=True)
    checkpoint["state_dict"]["actor.weights"].zero_()
    torch.save(checkpoint, memory)
    rows = crossplay("runs", by_seed=True, episodes=512, labels=["lstm", "table"]).query("policy == 'table'")
    for _, seated in rows.groupby("seat"):
        sampled, exact = seated.query("partner == 'lstm'"), seated.query("partner == 'uniform'")
        assert (sampled["stderr"] > 0).all()
        assert (abs(sampled["return"] - np.repeat(exact["return"].to_numpy(), 3)) < 4 * sampled["stderr"]).all()
    expected = [run.evaluate(1)["exact/value/agent_1"].item() for run in tables]
    np.testing.assert_allclose(rows.query("seat == 'agent_1' and play == 'self'")["value"], expected, atol=1e-6)


@pytest.mark.system
@pytest.mark.parametrize("algorithm", ["lio", "gift_continuous", "gift_discrete", "inequity_aversion"])
def test_agents_that_remember_gifts_or_rewards_play_apart_as_they_do_together(algorithm):
    run = toy_fit(algorithm, "escape_room", {"trainer.max_steps": 2, "env.num_agents": 3}, seeds=2)
    (tournament,) = tournaments(run, scripts=[]).values()
    (entrant,) = tournament.entrants
    apart = [*entrant.policies((0, 1), (1,)), *entrant.policies((0, 1), (0, 2))]
    found, expected = sampled_metrics(tournament.game, apart, [0, 1], 64, step=-1), run.evaluate(64)
    for agent in tournament.game.agents:
        np.testing.assert_allclose(found[f"eval/return/{agent}"], expected[f"eval/return/{agent}"], atol=1e-5)
    assert tournament.table()["pairings"].tolist() == [2, 2] * 3


@pytest.mark.system
def test_a_team_that_acts_together_has_self_play_only():
    table = crossplay(
        small_fit("ccf", "max_of_two", {"trainer.max_steps": 1, "model.particle_stride": 2}, seeds=2), episodes=4
    )
    assert set(table.query("policy == 'ccf' or partner == 'ccf'")["play"]) == {"self"}


@pytest.mark.system
def test_a_run_plays_only_the_seat_that_it_learned_and_games_that_differ_stay_apart(tmp_path_factory):
    toy_fit("gda", "ipd", SHORT | {"opponents.agent_1": "always_defect"}, out="runs/fixed")
    shutil.copytree(saved_run("table", tmp_path_factory), "runs/lola")
    table = crossplay("runs", scripts=[])
    assert table.query("policy == 'gda'")[["seat", "partner"]].to_numpy().tolist() == [
        ["agent_0", "lola"],
        ["agent_0", "gda"],
    ]
    toy_fit("cgd", "ipd", SHORT | {"env.horizon": 4}, out="runs/longer")
    with pytest.warns(UserWarning, match="games differ"):
        assert set(crossplay("runs").query("policy == 'cgd'")["game"]) == {"ipd horizon=4"}
    assert "lola" in set(crossplay("runs", overrides={"env.horizon": 7}).query("policy == 'cgd'")["partner"])
