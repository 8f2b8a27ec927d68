"""A variable that is given to make acts, or is refused before anything runs."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TARGETS = re.findall(r"(?m)^([a-z-]+):", (ROOT / "Makefile").read_text())


def make(*words, **environment):
    command, environment = ["make", "--dry-run", *words], {"PATH": os.environ["PATH"], **environment}
    return subprocess.run(command, cwd=ROOT, env=environment, text=True, capture_output=True, check=False)


def test_seed_acts():
    assert "--seed '3' --seeds '2'" in make("train", "SEED=3", "SEEDS=2").stdout


@pytest.mark.parametrize(
    ("words", "spelling"),
    [
        ("train alg=lola", "ALG=lola"),
        ("alg=lola", "ALG=lola"),
        ("train Seeds=4", "SEEDS=4"),
        ("train GAME=ipd", "ENV=ipd"),
        ("train LR=0.1", 'ARGS="--model.lr 0.1"'),
        ("train env.horizon=5", 'ARGS="--env.horizon 5"'),
        ("train STEPS=5", 'ARGS="--trainer.max_steps 5"'),
        ("train OUT=here", 'ARGS="--out here"'),
        ("train lola", "ALG=lola"),
        ("test args=-x", "ARGS=-x"),
        ("test ONLY=coin", "ARGS"),
        ("bench ARGS=coin", "ONLY"),
    ],
)
def test_a_stray_word_is_refused_with_the_right_spelling(words, spelling):
    result = make(*words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert spelling in result.stderr


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_refuses_an_unknown_variable_and_is_in_the_help(target):
    assert make(target).returncode == 0
    assert make(target, "COLOUR=red").returncode == 2
    assert f"make {target} " in make("help").stdout or target == "help"


@pytest.mark.parametrize(("name", "value"), [("ALG", "lola"), ("ENV", "ipd"), ("ENV", "my.py:Game"), ("SEEDS", "4")])
def test_a_variable_written_before_make_is_refused(name, value):
    assert f'make train {name}="{value}"' in make("train", **{name: value}).stderr
    assert make("lint", **{name: value}).returncode == 0


def test_the_shells_own_env_is_left_alone():
    assert "'mavpg' 'coin'" in make("train", ENV="production").stdout
