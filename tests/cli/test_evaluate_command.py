import json
import shutil
from pathlib import Path

import pytest
import yaml

import lightning_marl as lm
from tests.cli.saved_runs import RECIPES, SAMPLER, command, saved_run, scripted_dilemma


def evaluated(capsys, words):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(command(capsys, f"evaluate {words} --json").out, parse_constant=refuse)["seeds"]


def table_rows(text):
    return [" ".join(line.split()) for line in text.split("\n\n")[1].splitlines()]


def test_the_table_has_each_agent_and_seed(tmp_path_factory, capsys):
    scripted_dilemma(tmp_path_factory)
    # Fifty rounds. The sucker would gain 1 a round by defecting: 1 / (1 − 0.96) in all.
    printed = command(capsys, "evaluate dilemma.ckpt --greedy true --episodes 4 --env.horizon 50").out
    assert "greedy" in printed.splitlines()[0]
    assert table_rows(printed) == [
        "agent_0 agent_1 team length nash_conv",
        "seed 3 -150.000 ± 0.000 0.000 ± 0.000 -150.000 50.000 25.000",
        "seed 4 -100.000 ± 0.000 -100.000 ± 0.000 -200.000 50.000 0.000",
        "mean of 2 -125.000 ± 0.000 -50.000 ± 0.000 -175.000 50.000 12.500",
    ]
    # Three rounds are too unlike the endless game that NashConv describes.
    assert "nash_conv" not in table_rows(command(capsys, "evaluate dilemma.ckpt --episodes 4").out)[0]


def test_sampled_play_of_an_overridden_game_has_the_known_mean_and_deviation(tmp_path_factory, capsys):
    scripted_dilemma(tmp_path_factory)
    sucker, tosser = evaluated(capsys, "dilemma.ckpt --env.horizon 20 --episodes 4000")
    assert (sucker["seed"], sucker["status"], sucker["metrics"]["eval/return/agent_0"]) == (3, "ok", -60)
    # A round pays 0, −1, −2 or −3 alike: mean −1.5, variance 1.25.
    assert tosser["metrics"]["eval/return/agent_1"] == pytest.approx(-30, abs=0.3)
    assert tosser["metrics"]["eval/return_std/agent_1"] == pytest.approx(5, abs=0.2)


def test_a_diverged_seed_is_marked_and_left_out_of_the_mean(tmp_path_factory, capsys):
    scripted_dilemma(tmp_path_factory, diverged=(True, False))
    rows = table_rows(command(capsys, "evaluate dilemma.ckpt --episodes 4").out)
    assert [row.partition(" -")[0] for row in rows[1:]] == ["seed 3 (diverged)", "seed 4"]
    command(capsys, "evaluate dilemma.ckpt --episodes 2 --out rows.csv")
    written = [line.split(",")[:3] for line in Path("rows.csv").read_text().splitlines()[1:]]
    assert written == [["3", "0", "diverged"], ["3", "1", "diverged"], ["4", "0", "ok"], ["4", "1", "ok"]]


@pytest.mark.parametrize("name", RECIPES)
def test_a_bare_checkpoint_gives_what_its_folder_does_and_nothing_in_the_run_changes(name, tmp_path_factory, capsys):
    folder = saved_run(name, tmp_path_factory)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    shutil.copy(folder / "checkpoints/last.ckpt", "bare.ckpt")
    table = command(capsys, f"evaluate {folder} --episodes 8 --out results/all.json").out
    written = json.loads(Path("results/all.json").read_text())
    assert (written["step"], written["seeds"]) == (2, evaluated(capsys, "bare.ckpt --episodes 8"))
    assert f"{written['seeds'][0]['metrics']['eval/team_return']:.3f}" in table
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_agrees_with_the_runs_last_exact_evaluation(tmp_path_factory):
    run = lm.load(saved_run("table", tmp_path_factory))
    logged = [seed["metrics"]["exact/value/agent_0"] for seed in run.summary["seeds"]]
    assert run.evaluate(1)["exact/value/agent_0"].tolist() == pytest.approx(logged)


def test_infinite_and_undefined_metrics_are_null(tmp_path_factory, capsys):
    folder = saved_run("lstm", tmp_path_factory)
    overflowing = "--env.other_reward 3e38 --env.penalty 3e38 --env.global_reward true"
    (seed,) = evaluated(capsys, f"{folder} {overflowing} --env.respawn same --env.horizon 100 --episodes 4")
    assert seed["metrics"]["eval/team_return"] is None


def test_the_runs_sampler_holds_until_it_is_replaced_or_its_number_is_set(tmp_path_factory, capsys):
    def metrics(flags):
        return evaluated(capsys, f"{saved_run('sampled', tmp_path_factory)} --episodes 200 {flags}")[0]["metrics"]

    Path("fixed.yaml").write_text(
        yaml.dump(SAMPLER | {"damping": {"sampler-type": "gaussian", "mean": 0.75, "st_dev": 0}})
    )
    assert metrics("")["eval/tuned/damping"] == pytest.approx(0.25, abs=0.02)
    assert "eval/tuned/damping" not in metrics("--sampler null")
    team = "eval/team_return"
    assert metrics("--sampler fixed.yaml")[team] == pytest.approx(metrics("--env.damping 0.75")[team], rel=1e-6)
    assert metrics("--sampler null")[team] != pytest.approx(metrics("--env.damping 0.75")[team], rel=1e-6)


@pytest.mark.parametrize(
    ("name", "words", "status", "message"),
    [
        ("iql", "", 2, "needs a run folder or a checkpoint"),
        ("iql", "nowhere", 2, "there is no run at nowhere"),
        ("iql", ". ", 2, "not a run folder"),
        ("iql", "{}/config.yaml", 1, "not a whole checkpoint"),
        ("iql", "{} --episodes 0", 2, "episodes takes"),
        ("iql", "{} --episode 5", 2, "Did you mean '--episodes'"),
        ("iql", "{} --model.lr 1", 2, "evaluate has no flag --model.lr"),
        ("iql", "{} --greedy false", 2, "Q-values give nothing to sample"),
        ("iql", "{} --env.horizn 5", 2, "Did you mean env.horizon"),
        ("iql", "{} --env.horizon long", 2, "env.horizon takes a whole number"),
        ("iql", "{} --out .", 2, "--out takes a file"),
        ("iql", "{} --sampler sampler.yaml", 2, "Choose from: penalty"),
        ("matd3", "{} --greedy false", 2, "a deterministic policy has nothing to sample"),
        ("sampled", "{} --env.num_agents 4", 2, "plays 3 agents with observations (18,) and actions Discrete(size=5),"),
        ("sampled", "{} --env.actions continuous", 2, "but those options give"),
        ("sampled", "{} --env.damping 7", 2, "env.damping takes"),
        ("sampled", "{} --env.damping 0.5 --sampler sampler.yaml", 2, "env.damping has no effect"),
    ],
)
def test_refusals(name, words, status, message, tmp_path_factory, capsys):
    Path("sampler.yaml").write_text(yaml.dump(SAMPLER))
    printed = command(capsys, "evaluate " + words.format(saved_run(name, tmp_path_factory)), status)
    assert message in printed.err
    assert not printed.out
