import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import lightning_marl as lm
from lightning_marl.cli import main
from tests.toys import ALGORITHMS, GAMES, OUTSIDE

COMMAND = [sys.executable, "-m", "lightning_marl"]
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fti", "Did you mean 'fit'"),
        ("fit", "needs an algorithm and a game"),
        ("fit mavgp coin", "Did you mean 'mavpg'"),
        ("fit mavpg coins", "Did you mean 'coin'"),
        ("fit mavpg. coin", "Did you mean 'mavpg'"),
        ("fit coin mavpg", "The algorithm comes first"),
        ("fit mavpg coin 0.1", "Write options as"),
        ("fit mavpg coin model.lrr=1", "Did you mean model.lr"),
        ("fit mavpg coin --model.entropy 1", "Did you mean model.entropy_coef"),
        ("fit mavpg coin --lr 1", "Did you mean model.lr"),
        ("fit mavpg coin --max_steps 1", "Did you mean trainer.max_steps"),
        ("fit mavpg coin --trainer.max_st 1", "Did you mean trainer.max_steps"),
        ("fit mavpg coin --trainer.max_epochs 1", "Set trainer.max_steps"),
        ("fit mavpg coin --model.rule lolla", "Did you mean 'lola'"),
        ("fit mavpg coin --model.rule lola,gdaa", "Did you mean 'gda'"),
        ("fit mavpg coin --model.lr", "--model.lr needs a value"),
        ("fit mavpg coin --model.lr fast", "model.lr takes a number"),
        ("fit mavpg coin --model.lr -1", "model.lr takes a number (at least 0"),
        ("fit mavpg coin --model.gamma 1.5", "model.gamma takes a number (at least 0 and at most 1)"),
        ("fit mavpg coin --model.num_envs 1e9", "GiB"),
        ("fit mavpg coin --seeds 0", "seeds takes a whole number (at least 1"),
        ("fit mavpg coin --trainer.max_steps -1", "trainer.max_steps takes"),
        ("fit mavpg coin --trainer.devices 3 --trainer.accelerator cpu", "must divide among 3 processes; try 1023"),
        ("fit mavpg coin --env.grid_size 1", "env.grid_size takes"),
        ("fit mavpg coin --env.grid_size 9 --evaluation.exact true", "the limit is 20,000"),
        ("fit mavpg ipd --model.policy conv", "Use 'mlp'"),
        ("fit mavpg ipd --critic_lr.end 0", "critic_lr"),
        ("fit mavpg coin --critic_lr.steps 5", "critic_lr.end is not set"),
        ("fit lola ipd --model.sos_a 0.5", "model.sos_a has no effect"),
        ("fit lola ipd --trainer.logger CSVLoger", "Did you mean 'CSVLogger'"),
        ("fit lola ipd --trainer.logger CSVLogger --trainer.logger.nme x", "'nme'"),
        ("fit lola ipd --trainer.callbacks+=EarlyStoping", "Did you mean 'EarlyStopping'"),
        ("fit lola ipd --callback EarlyStoping", "Did you mean 'EarlyStopping'"),
        ("fit lola ipd --trainer.max_time 5", "DD:HH:MM:SS"),
        ("fit lola ipd --trainer.precision 16-mixed", "trainer.precision"),
        ("fit lola ipd --trainer.gradient_clip_val 1", "model.max_step_norm"),
        ("fit lola ipd --trainer.default_root_dir a --out b", "trainer.default_root_dir has no effect"),
        ("fit lola ipd --preset all", "Choose from: auto, none"),
        ("fit lola ipd --model={lr:", "--model"),
        ("fit mavpg coin --lookahead_lr.end 0", "set model.lookahead_lr"),
        ("fit mavpg coin --wandb.project a/b", "wandb.project is refused"),
        ("fit mavpg coin --config none.yaml", "cannot read none.yaml"),
        ("fit mavpg coin --out /dev/null/run", "cannot create the run folder /dev/null/run"),
        ("fit --resume nowhere", "there is no run at nowhere"),
        ("fit --resume .", "not a run folder"),
        ("fit mavpg coin --resume .", "leave them out"),
    ],
)
def test_mistakes_get_a_few_lines_and_leave_nothing(words, message, capsys, tmp_path):
    assert main(words.split()) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 3
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("words", ["--help", "list", "fit --help", "sweep --help", "fit lolla ipd"])
def test_quick_answers_import_nothing_heavy(words):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *words.split()], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "lightning_marl.cli" in imported
    assert not imported & {"torch", "numpy", "lightning"}
    assert result.returncode == (2 if "lolla" in words else 0)


PLAIN_PROGRAM = """
import gc, sys, lightning, lightning_marl as lm
from lightning_marl.cli import main
from lightning_marl.training.startup import owns_process
lightning.Trainer(max_steps=1, accelerator="cpu", logger=False).fit(lm.GDA(lm.make_game("pennies")))
assert "pandas" not in sys.modules
assert main("fit gda pennies --trainer.max_steps 1 --recording.plots false --wandb.mode disabled".split()) == 0
adapters = "openspiel", "pettingzoo", "gymnasium", "torchrl", "vmas", "unity"
assert not sys.modules.keys() & {"wandb", *(f"lightning_marl.adapters.{name}" for name in adapters)}
assert not owns_process() and gc.isenabled() and not gc.get_freeze_count()
"""


@pytest.mark.system
def test_a_users_program_imports_only_what_it_uses_and_is_not_tuned():
    subprocess.run([sys.executable, "-c", PLAIN_PROGRAM], check=True)


def test_list_and_help(capsys):
    assert main(["list"]) == 0
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines() if line[:1] == " "} == {
        *ALGORITHMS,
        *GAMES,
        *OUTSIDE,
    }
    assert main(["fit", "lola", "ipd", "--help"]) == 0
    assert "--model.policy {mlp,table,conv,lstm,gru,conv_lstm,linear}  (default: table)" in capsys.readouterr().out


def test_print_config_writes_nothing(capsys, tmp_path):
    assert main(["fit", "lola", "ipd", "--print_config", "--seeds=3"]) == 0
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["seeds"], config["model"]["rule"]) == (3, "lola")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("terminal", ["0", "1"])
@pytest.mark.usefixtures("blank_figures")
def test_a_run_shows_progress_and_ends_with_its_results(terminal, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    assert main(["fit", "gda", "pennies", "--trainer.max_steps", "4", "--seeds", "2", "--out", "my [red] run"]) == 0
    out, err = capsys.readouterr()
    mean = lm.load("my [red] run").metrics.query("step == 4")["exact/nash_conv"].mean()
    assert all(part in err for part in ("step 4/4", "frames/s", "0:00:00 left", f"nash_conv {mean:.3g}"))
    assert next(line for line in out.splitlines() if "nash_conv" in line).split()[2] == f"{mean:.3f}"
    assert out.endswith("Run folder: my [red] run\n")


@pytest.mark.usefixtures("blank_figures")
def test_divergence_exits_with_1(capsys):
    assert main(["fit", "gda", "chicken", "--model.lr", "3e38"]) == 1
    assert "error: every seed's weights turned non-finite" in capsys.readouterr().err


def test_make_takes_its_variables_from_its_command_line_only():
    def recipe(*words):
        environment = {"PATH": os.environ["PATH"], "ENV": "/etc/shrc"}
        return subprocess.check_output(["make", "-n", "train", *words], cwd=ROOT, env=environment, text=True)

    assert "fit 'mavpg' 'coin'" in recipe()
    assert "fit 'a b;c' 'ipd'" in recipe("ALG=a b;c", "ENV=ipd")
    assert "--seeds '8' --model.lr 1" in recipe("SEEDS=8", "ARGS=--model.lr 1")
    for named in ("--resume runs/a", "--config=a.yaml"):
        assert "'mavpg'" not in recipe(f"ARGS={named}")
        assert named in recipe(f"ARGS={named}")
    assert "fit 'gda' 'coin'" in recipe("ALG=gda", "ARGS=--config a.yaml")
    assert "fit 'my.py:Mine' 'my games/my.py:Game'" in recipe("ALG=my.py:Mine", "ENV=my games/my.py:Game")
