"""What people expect of a LightningModule works, under a plain Trainer and through `fit`."""

import ast
import runpy
import shlex
import signal
import sys
from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.callbacks import Evaluation, Schedule
from lightning_marl.cli import main
from lightning_marl.signatures import options_of
from lightning_marl.training.setups import setup_from
from tests.algorithms.contract import toy_request
from tests.toys import ALGORITHMS, TOY, StopAt, plain_trainer, saved_state, toy_fit

ROOT = Path(__file__).parents[2]
RETURN = "eval/team_return"
FIT = ["fit", "gda", "ipd", "--out=run", "--env.horizon=4", *(f"--{key}={value}" for key, value in TOY.items())]
NEVER_BETTER = {"monitor": RETURN, "mode": "max", "min_delta": 100, "patience": 2}


@pytest.fixture(autouse=True)
def no_consent(monkeypatch):
    monkeypatch.setenv(imports.VARIABLE, "")


def learner(kind=lm.GDA, game=None, **options):
    return kind(game or lm.make_game("ipd", horizon=4), **{"num_envs": 8} | options)


def train_plainly(model, *callbacks, steps=6, **options):
    options = {"enable_checkpointing": any(isinstance(each, ModelCheckpoint) for each in callbacks)} | options
    trainer = plain_trainer(steps, callbacks=list(callbacks), log_every_n_steps=1, **options)
    trainer.fit(model)
    return trainer


def saved(model, path="plain.ckpt", **options):
    train_plainly(model, steps=2, **options).save_checkpoint(path)
    return Path(path)


def assert_same_weights(model, state):
    assert_close(dict(model.state_dict()), dict(state), rtol=0, atol=0)


class Values(lightning.Callback):
    def __init__(self, name=RETURN):
        self.name, self.by_step = name, {}

    def on_report(self, report):
        if self.name in report.metrics:
            self.by_step[report.step] = report.metrics[self.name].mean()


@pytest.mark.parametrize("interval", [None, 2, 3])
@pytest.mark.parametrize("how", ["first", "last", "fit"])
def test_model_checkpoint_sees_the_value_of_the_weights_that_it_saves(how, interval):
    saver, values = (
        ModelCheckpoint("kept", None, RETURN, save_top_k=2, mode="max", every_n_train_steps=interval),
        Values(),
    )
    if how == "fit":
        toy_fit("gda", "ipd", {"evaluation.every": 2, "env.horizon": 4}, callbacks=[saver, values])
    else:
        train_plainly(learner(), *[saver, values, Evaluation(2, 8)][:: 1 if how == "first" else -1])
    kept = {torch.load(path)["global_step"]: score.item() for path, score in saver.best_k_models.items()}
    best = sorted(range(interval or 2, 7, interval or 2), key=values.by_step.get)[-2:]
    assert kept == pytest.approx({step: values.by_step[step] for step in best})
    assert saver.best_model_score.item() == pytest.approx(max(kept.values()))


def test_a_monitor_brings_an_evaluation_and_a_mistyped_one_is_refused():
    assert train_plainly(learner(), ModelCheckpoint("kept", monitor=RETURN)).checkpoint_callback.best_model_score < 0
    with pytest.raises(lm.ConfigError, match=rf"EarlyStopping\.monitor .* '{RETURN}'"):
        train_plainly(learner(), EarlyStopping("eval/team_retrun"))


@pytest.mark.parametrize(
    ("monitor", "options", "step"), [(RETURN, {}, 6), (RETURN, {"min_steps": 9}, 9), ("train/team_return", {}, 3)]
)
def test_early_stopping_counts_the_values_of_its_metric(monitor, options, step):
    stopper = EarlyStopping(**NEVER_BETTER | {"monitor": monitor})
    assert train_plainly(learner(), stopper, Evaluation(2, 8), steps=50, **options).global_step == step


@pytest.mark.parametrize("prefix", ["EarlyStopping", "trainer.callbacks"])
@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.system)])
def test_an_early_stop_ends_the_command_evaluated_and_saved(prefix, devices):
    flags = ["--callback=EarlyStopping" if prefix == "EarlyStopping" else "--trainer.callbacks+=EarlyStopping"]
    flags += [f"--{prefix}.{name}={value}" for name, value in NEVER_BETTER.items()]
    assert main([*FIT, *flags, "--trainer.max_steps=50", f"--trainer.devices={devices}"]) == 0
    run = lm.load("run")
    assert [run.summary[key] for key in ("status", "steps", "evaluated_step")] == ["finished", 9, 9]
    assert any("EarlyStopping" in note for note in run.summary["notes"])
    assert run.evaluate(8).attrs["step"] == 9


@pytest.mark.parametrize("stage", ["validate", "test"])
def test_validate_and_test_return_the_evaluation(stage):
    model, trainer = learner(seeds=2), plain_trainer(2)
    (untrained,) = getattr(trainer, stage)(model, verbose=False)
    trainer.fit(model)
    trainer.save_checkpoint("plain.ckpt")
    (metrics,) = getattr(trainer, stage)(model, verbose=False)
    expected = lm.load("plain.ckpt").evaluate().filter(regex="^(eval|exact)/").mean().to_dict()
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert metrics["exact/nash_conv"] != untrained["exact/nash_conv"]
    assert getattr(plain_trainer(2), stage)(learner(seeds=2), ckpt_path="plain.ckpt", verbose=False) == [metrics]


def test_validating_first_does_not_alter_training():
    validated, plain = learner(), learner()
    plain_trainer(1, callbacks=[Evaluation(episodes=8)]).validate(validated, verbose=False)
    for model in (validated, plain):
        train_plainly(model)
    assert_same_weights(validated, plain.state_dict())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_loads_as_it_was_trained(algorithm):
    _, game, overrides = toy_request(algorithm)
    run = lm.fit(algorithm, game, overrides=overrides | {"trainer.max_steps": 2, "evaluation.exact": False})
    kind = type(run._algorithm())
    model = kind.load_from_checkpoint(run.path / "checkpoints/last.ckpt")
    assert_same_weights(model, saved_state(run))
    assert run.config["model"].items() <= model.hparams.items()
    assert options_of(model.game).keys() == run.config["env"].keys() - {"global_reward"}

    again = kind.load_from_checkpoint(saved(model))
    assert_same_weights(again, model.state_dict())
    assert (again.hparams, repr(again)) == (model.hparams, repr(model))


@pytest.mark.parametrize("precision", [32, 64])
def test_a_plain_checkpoint_holds_its_game_its_options_and_its_scripted_opponents(precision):
    game = lm.make_game("ipd", horizon=7, global_reward=True)
    opponents = [lm.scripted(game, "tit_for_tat", 1)]
    model = learner(game=game, policy="mlp", activation="tanh", hidden=(5,), seed=3, seeds=2, opponents=opponents)
    path = saved(model, precision=precision)
    assert torch.load(path, weights_only=True)["hyper_parameters"]["activation"] == "tanh"
    for given, horizon in [({}, 7), ({"game": lm.make_game("ipd", horizon=3), "lr": 0.5}, 3)]:
        loaded = lm.GDA.load_from_checkpoint(path, **given)
        assert_same_weights(loaded, model.state_dict())
        assert (repr(loaded.actor), loaded.seeds, loaded.seats) == (repr(model.actor), (3, 4), (0,))
        assert (loaded.game.horizon, loaded.game.global_reward) == (horizon, not given)
        assert loaded.hparams.lr == given.get("lr", model.hparams.lr)
    run = lm.load(path)
    assert run.evaluate(8)["eval/episode_length"].tolist() == [7, 7]
    assert run.policy(4).probabilities({"agent_0": torch.zeros(game.observation_shape).numpy()})["agent_0"].shape == (
        2,
    )
    with pytest.raises(lm.RunError, match="plain Trainer"):
        lm.resume(path)
    with pytest.raises(lm.ConfigError, match="IQL does not take"):
        lm.IQL.load_from_checkpoint(path)


def test_an_argument_that_is_an_object_must_be_passed_again():
    opponents = [lm.scripted(lm.make_game("ipd"), "uniform", 1)]
    del opponents[0].script_name
    path = saved(model := learner(opponents=opponents))
    for load in (lm.GDA.load_from_checkpoint, lambda path: lm.load(path).policy()):
        with pytest.raises((lm.ConfigError, lm.RunError), match="opponents="):
            load(path)
    assert_same_weights(lm.GDA.load_from_checkpoint(path, opponents=opponents), model.state_dict())


def test_checkpoints_of_format_1_load():
    release = ROOT / "tests/released/format_1"
    run = lm.load(release / "folders/two_processes")
    model, old = lm.MADDPG.load_from_checkpoint(run.path / "checkpoints/last.ckpt"), saved_state(run)
    assert torch.equal(model.actor.weights, old["actor.weights"])
    assert torch.equal(model.critic.network.weights[:, 0], old["critic.weights"][:, 0])  # the others' inputs move

    path, game = release / "plain/MAVPG_table.ckpt", lm.make_game("ipd", horizon=4)
    with pytest.raises(lm.ConfigError, match="game="):
        lm.MAVPG.load_from_checkpoint(path)
    with pytest.warns(UserWarning, match="every option"), pytest.raises(lm.ConfigError, match="the options"):
        lm.MAVPG.load_from_checkpoint(path, game=game)
    model = lm.MAVPG.load_from_checkpoint(path, game=game, policy="table", rule="cgd")
    assert_close(model.actor.weights, torch.load(path)["state_dict"]["actor.weights"])


def test_a_checkpoint_is_no_consent_to_import():
    Path("their_game.py").write_text("open('imported', 'w').close()\nfrom lightning_marl import MatrixGame\n")
    checkpoint = torch.load(saved(learner()))
    checkpoint["hyper_parameters"] |= {"_instantiator": "their_game.build", "_class_path": "their_game.Model"}
    checkpoint["lightning_marl"]["settings"]["game"] = f"{Path.cwd()}/their_game.py:MatrixGame"
    torch.save(checkpoint, "theirs.ckpt")
    with pytest.raises(lm.ConfigError, match="--allow"):
        lm.GDA.load_from_checkpoint("theirs.ckpt")
    lm.GDA.load_from_checkpoint("theirs.ckpt", game=lm.make_game("ipd"))
    assert not Path("imported").exists()


@pytest.mark.parametrize(("kind", "lr"), [(lm.GDA, 0.4), (lm.MAVPG, [0.4, 0.4]), (lm.IQL, 0.4)])
def test_the_learning_rate_monitor_shows_the_rates_that_act(kind, lr):
    monitor = LearningRateMonitor()
    trainer = train_plainly(learner(kind, lr=lr), monitor, Schedule("lr", 0), steps=4, logger=True)
    logged = pd.read_csv(Path(trainer.log_dir, "metrics.csv")).filter(regex="^lr-")
    assert {name.partition("/")[0] for name in logged} <= {"lr-policy", "lr-critic"}
    name = logged.filter(like="lr-policy").columns[0]
    assert logged[name].tolist() == pytest.approx([0.4, 0.3, 0.2, 0.1]) == monitor.lrs[name]


def test_fit_records_the_learning_rates_without_a_logger():
    assert main([*FIT, "--callback=LearningRateMonitor", "--model.policy=mlp", "--model.critic_lr=0.02"]) == 0
    assert lm.load("run").metrics["lr-critic"].dropna().tolist() == pytest.approx([0.02] * 3)


@pytest.mark.parametrize("limit", ["00:00:00:01", "{seconds: 0.01}"])
def test_max_time_saves_and_counts_afresh_on_resuming(limit, monkeypatch):
    ticks = iter(range(10**6))  # each look at the clock takes a second
    monkeypatch.setattr("lightning.pytorch.callbacks.timer.time", type("Clock", (), {"monotonic": ticks.__next__}))
    assert main([*FIT, f"--trainer.max_time={limit}"]) == 0
    for step in (1, 2):
        run = lm.load("run")
        assert [run.summary[key] for key in ("status", "steps", "evaluated_step")] == ["stopped", step, step]
        assert any("max_time" in note for note in run.summary["notes"])
        assert main(["fit", "--resume=run"]) == 0


def test_a_signal_does_not_wait_for_min_steps():
    with pytest.raises(lm.Interrupted):
        toy_fit(overrides={"trainer.min_steps": 5}, callbacks=[StopAt(2, lambda: signal.raise_signal(15))], out="run")
    assert lm.load("run").evaluate(8).attrs["step"] == 2


def test_fast_dev_run():
    assert train_plainly(learner(), Evaluation(episodes=8), fast_dev_run=True).global_step == 1
    assert main([*FIT, "--trainer.fast_dev_run=2"]) == 0
    assert lm.load("run").summary["steps"] == 2
    assert lm.resume("run", overrides={"trainer.max_steps": 4}).summary["steps"] == 4


def test_the_profiler_reports(caplog, monkeypatch):
    monkeypatch.setattr(lightning.pytorch._logger, "propagate", True)
    monkeypatch.setattr(lightning._logger, "propagate", True)
    assert main([*FIT, "--trainer.profiler=simple"]) == 0
    assert "run_training_batch" in caplog.text


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.system)])
def test_the_trainers_switches_act(devices, capfd):
    flags = "logger=true enable_checkpointing=false enable_model_summary=true detect_anomaly=true benchmark=false"
    flags += f" min_steps=2 max_time=00:01:00:00 deterministic=true strategy=ddp devices={devices}"
    assert main([*FIT, *(f"--trainer.{flag}" for flag in flags.split())]) == 0
    assert "Trainable params" in capfd.readouterr().out
    assert "num_envs: 8" in Path("run/lightning_logs/version_0/hparams.yaml").read_text()
    assert pd.read_csv("run/lightning_logs/version_0/metrics.csv")["step"].tolist() == [0, 2, 3, 4, 6]
    assert not list(Path().rglob("*.ckpt"))
    assert [path.name for path in Path().glob("[!.]*")] == ["run"]


@pytest.mark.parametrize(
    ("flags", "option"),
    [
        ("--trainer.max_time=soon", "max_time"),
        ("--trainer.max_time=00:00:00:00", "max_time"),
        ("--trainer.max_time={eons:1}", "max_time"),
        ("--trainer.min_steps=7", "min_steps"),
        ("--trainer.fast_dev_run=-1", "fast_dev_run"),
        ("--trainer.profiler=slow", "profiler"),
        ("--trainer.enable_checkpointing=false --checkpoint.every=2", "checkpoint.every"),
        ("--trainer.enable_checkpointing=false --callback=ModelCheckpoint", "enable_checkpointing"),
        ("--trainer.enable_checkpointing=false --trainer.callbacks+=ModelCheckpoint", "enable_checkpointing"),
    ],
)
def test_a_trainer_argument_that_cannot_act_is_refused_before_a_folder_is_made(flags, option, capsys):
    assert main([*FIT, *flags.split()]) == 2
    assert option in capsys.readouterr().err
    assert not Path("run").exists()


def test_a_plain_trainer_refuses_unused_options_but_for_those_from_settings():
    with pytest.raises(lm.ConfigError, match=r"^sos_a "):
        train_plainly(learner(lm.MAVPG, sos_a=0.3))
    model = setup_from("mavpg", "ipd", (), {"model.num_envs": 8}).model
    assert train_plainly(model, steps=1).global_step == 1


NOTEBOOK = """
class Short(lm.MatrixGame):
    def __init__(self, rounds: int = 3):
        super().__init__(horizon=rounds)

class Bold(lm.GDA):
    def __init__(self, game, *, nerve: float = 2.0, **kwargs):
        super().__init__(game, **kwargs)

class Mark(lightning.Callback):
    def on_train_end(self, trainer, model):
        open("marked", "w").close()
"""


def notebook():
    exec(NOTEBOOK, cells := {"__name__": "__main__", "lm": lm, "lightning": lightning})
    return cells["Bold"], cells["Short"], cells["Mark"]


def test_classes_from_a_notebook_train_and_evaluate(monkeypatch):
    algorithm, game, callback = notebook()
    run = toy_fit(algorithm, game, {"model.nerve": 1, "env.rounds": 5, "callbacks": [callback]})
    assert (run.path.parent.name, Path("marked").exists()) == ("Bold-Short", True)
    expected = run.evaluate(8)
    assert expected["eval/episode_length"].tolist() == [5]
    with pytest.raises(lm.ConfigError, match="could not import Short"):
        toy_fit("gda", game, {"trainer.devices": 2})

    monkeypatch.setattr(imports, "_local_classes", {})  # as in another process
    with pytest.raises(lm.ConfigError, match=r"lightning_marl\.allow\(Short\)"):
        lm.load(run.path).evaluate(8)
    lm.allow(*notebook())
    pd.testing.assert_frame_equal(lm.load(run.path).evaluate(8), expected)
    assert lm.resume(run.path, overrides={"trainer.max_steps": 8}).summary["steps"] == 8


def test_two_classes_of_one_name_from_a_function_stay_apart():
    def lasting(rounds):
        class Short(lm.MatrixGame):
            def __init__(self):
                super().__init__(horizon=rounds)

        return Short

    runs = [toy_fit("gda", lasting(rounds)) for rounds in (2, 3)]
    assert [run.evaluate(8)["eval/episode_length"].item() for run in runs] == [2, 3]
    assert lm.GDA.load_from_checkpoint(saved(learner(game=lasting(4)()))).game.horizon == 4


def test_a_users_own_lightning_cli(monkeypatch):
    def cli(*words):
        monkeypatch.setattr(sys, "argv", [str(script), *words])
        runpy.run_path(str(script), run_name="__main__")

    script, first = ROOT / "examples/my_cli.py", Path("lightning_logs/version_0")
    command = shlex.split(ast.get_docstring(ast.parse(script.read_text())).splitlines()[-1])[2:]
    cli(*command, "--model.game.horizon=4", "--model.num_envs=8", "--trainer.accelerator=cpu")
    cli("fit", f"--config={first}/config.yaml")
    paths = sorted(Path("lightning_logs").rglob("*.ckpt"))
    models = [lm.MAVPG.load_from_checkpoint(path) for path in paths]
    assert_same_weights(models[0], models[1].state_dict())
    assert (models[0].hparams.rule, models[0].game.horizon) == ("lola", 4)
    trained = pd.read_csv(first / "metrics.csv")["exact/nash_conv"].iloc[-1]
    for version, stage in enumerate(["validate", "test"], 2):
        cli(stage, f"--config={first}/config.yaml", f"--ckpt_path={paths[0]}")
        metrics = pd.read_csv(f"lightning_logs/version_{version}/metrics.csv")
        assert metrics["exact/nash_conv"].item() == pytest.approx(trained)


@pytest.mark.parametrize("kind", [lm.PPO, lm.LIO, lm.MADDPG, lm.Lineup])
def test_lightning_cli_builds_the_other_families(kind):
    cli = LightningCLI(kind, args=["--model.game=lightning_marl.MatrixGame", "--model.seeds=2"], run=False)
    assert cli.model.hparams.seeds == 2


@pytest.mark.parametrize("text", ["model: {lr: 0.1}\n", "format: 2\nalgorithm: gda\n", "[unclosed\n"])
@pytest.mark.parametrize("flags", [[], ["--auto_resume"]])
def test_a_users_own_config_in_the_folder_is_left_alone(text, flags, capsys):
    Path("run").mkdir()
    Path("run/config.yaml").write_text(text)
    assert main([*FIT, *flags]) == 2
    assert "run" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path("run").iterdir()} == {"config.yaml": text}


@pytest.mark.parametrize("flags", [[], ["--auto_resume"]])
@pytest.mark.parametrize("out", ["file", "file/run", "x" * 300])
def test_an_out_that_cannot_be_written_is_refused(out, flags, capsys):
    Path("file").write_text("mine")
    assert main([*FIT, f"--out={out}", *flags]) == 2
    assert "--out" in capsys.readouterr().err
    assert Path("file").read_text() == "mine"


def test_an_external_environment_loads_and_validates():
    model = lm.PPO(lm.make_game("pettingzoo", task="mpe2.simple_spread_v4", horizon=5), num_envs=2)
    loaded = lm.PPO.load_from_checkpoint(saved(model))
    (metrics,) = plain_trainer(1, callbacks=[Evaluation(episodes=2)]).validate(loaded, verbose=False)
    assert metrics[RETURN] == pytest.approx(lm.load("plain.ckpt").evaluate(2)[RETURN].item())


def test_a_runs_saved_opponents_load_with_it():
    first = toy_fit("gda", "ipd", {"env.horizon": 4}, out="first")
    run = toy_fit("gda", "ipd", {"env.horizon": 4, "opponents.agent_1": str(first.path)})
    first.path.rename("gone")
    model = lm.GDA.load_from_checkpoint(run.path / "checkpoints/last.ckpt")
    (metrics,) = plain_trainer(1).test(model, verbose=False)
    assert metrics[RETURN] == pytest.approx(run.evaluate(TOY["evaluation.episodes"])[RETURN].item())


@pytest.mark.usefixtures("blank_figures")
def test_an_early_stopped_run_counts_as_finished_in_a_sweep_and_a_report():
    stopping = {f"EarlyStopping.{name}": value for name, value in NEVER_BETTER.items()}
    settings = TOY | stopping | {"callbacks": ["EarlyStopping"], "trainer.max_steps": 50}
    run = lm.fit("gda", "pennies", out="sweep/cells/gda-pennies", overrides=settings)
    assert run.summary["steps"] < 50
    cells = lm.sweep({"algorithms": ["gda"], "games": ["pennies"], "settings": settings}, out="sweep", dry_run=True)
    assert cells["status"].tolist() == ["finished"]
    assert "of which 1 scored" in lm.report([run.path], out="report", crossplay=False).read_text()


def test_model_checkpoint_keeps_its_folder_over_a_resumption_with_a_logger():
    flags = ["--callback=ModelCheckpoint", "--ModelCheckpoint.monitor=eval/team_return", "--trainer.logger=CSVLogger"]
    assert main([*FIT, *flags]) == 0
    assert main(["fit", "--resume=run", "--trainer.max_steps=12"]) == 0
    assert [path.parent for path in Path("run").rglob("epoch=*.ckpt")] == [Path("run/checkpoints")]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--callback EarlyStopping --EarlyStopping.monitor eval/team_retrun", "'eval/team_return'"),
        ("--callback EarlyStopping --EarlyStopping.monitor eval/team_return --EarlyStopping.mode most", "most"),
        ("--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor x --trainer.callbacks.mode most", "most"),
        ("--EarlyStopping.patience 3", "--callback"),
    ],
)
def test_a_mistake_in_lightnings_callbacks_gets_one_line_and_no_folder(flags, words, capsys):
    assert main([*FIT, *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not Path("run").exists()


def test_seed_everything_seeds_a_model_of_lightning_cli_and_warns_for_any_other(monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")  # so that it is restored
    words = ["--model.game=lightning_marl.MatrixGame", "--seed_everything=7"]
    model = LightningCLI(lm.GDA, args=words, run=False).model
    assert (model.seeds, model.hparams.seed) == ((7,), 7)
    assert LightningCLI(lm.GDA, args=[*words, "--model.seed=3"], run=False).model.seeds == (3,)
    with pytest.warns(UserWarning, match="seed_everything"):
        plain_trainer(1).fit(lm.GDA(lm.MatrixGame(), num_envs=4))
