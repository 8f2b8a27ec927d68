import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lightning_marl as lm
from lightning_marl.sweeps.names import MAX_LENGTH, cell_name
from lightning_marl.sweeps.plan import SlurmOptions, read_plan

PAIR = "algorithms: gda\ngames: ipd\n"


def plan_of(text):
    Path("file.yaml").write_text(text)
    return read_plan("file.yaml")


def test_narrower_sections_win_and_grids_multiply():
    plan = plan_of("""
        seeds: 3
        settings: {model: {lr: 1}, env.horizon: 5}
        grid: {model.gamma: [0.5, 0.9]}
        algorithms:
          gda:
          lola:
            settings: {model.gamma: 0.7}
            grid: {model.lr: [2, 3]}
            games:
              ipd: {seeds: 8}
        games:
          - ipd: {settings: {env.horizon: 9}}
          - imp
    """)
    order = "seeds", "model.lr", "env.horizon", "model.gamma"
    assert [(each.algorithm, each.game, *map(each.settings.get, order), each.point) for each in plan.requests] == [
        ("gda", "ipd", 3, 1, 9, 0.5, {"model.gamma": 0.5}),
        ("gda", "ipd", 3, 1, 9, 0.9, {"model.gamma": 0.9}),
        ("gda", "imp", 3, 1, 5, 0.5, {"model.gamma": 0.5}),
        ("gda", "imp", 3, 1, 5, 0.9, {"model.gamma": 0.9}),
        ("lola", "ipd", 8, 2, 9, 0.7, {"model.lr": 2}),
        ("lola", "ipd", 8, 3, 9, 0.7, {"model.lr": 3}),
    ]


def test_a_mapping_may_hold_ranges_and_arrays():
    grid = {"seed": range(2), "model.lr": np.array([0.5])}
    requests = read_plan({"algorithms": "gda", "games": ("ipd",), "grid": grid}).requests
    assert [each.point for each in requests] == [{"seed": 0, "model.lr": 0.5}, {"seed": 1, "model.lr": 0.5}]


def test_a_slurm_section_may_be_empty():
    assert plan_of(PAIR).slurm is None
    assert plan_of(PAIR + "slurm:").slurm == SlurmOptions()
    assert plan_of(PAIR + "slurm: {mem: 8G, timeout_min: 3}").slurm == SlurmOptions(timeout_min=3, mem="8G")
    assert plan_of(PAIR + "slurm: {mem: 4000}").slurm.mem == "4000"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no algorithms"),
        ("algorithms: gda", "names no games for gda"),
        ("algorithms: gda\ngames: []", "names no games"),
        ("algorithm: gda", "Did you mean 'algorithms'"),
        ("algorithms: gda, lola", r"in brackets: \[gda, lola\]"),
        ("algorithms: [gda, gda]\ngames: ipd", "lists gda twice"),
        ("algorithms: [3]\ngames: ipd", "takes names; got 3"),
        ("algorithms: {gda: , grid: {}}\ngames: ipd", "'grid' stands among the algorithms"),
        ("algorithms: {gda: {model.lr: 1}}\ngames: ipd", "algorithms.gda has no key 'model.lr'.*under settings"),
        ("algorithms: {gda: {games: imp}}\ngames: ipd", "no algorithm plays ipd"),
        ("algorithms: {gda: {seeds: 2}}\ngames: {ipd: {seeds: 3}}", "Settle it under algorithms.gda.games.ipd"),
        ("algorithms: {gda: {seeds: 2}}\ngames: ipd\nseeds: 3", "seeds in the sweep file has no effect"),
        ("method: bayes\nparameters: {}", "for W&B"),
        ("algorithms: {gda: {label: 3}}\ngames: ipd", "label in algorithms.gda takes a name"),
        ("algorithms: {gda: , label: GDA}\ngames: ipd", "'label' stands among the algorithms"),
        (PAIR + "grids: {}", "Did you mean 'grid'"),
        (PAIR + "seeds: [0, 1]", "a count, not a list"),
        (PAIR + "settings: [model.lr]", "must hold lines"),
        (PAIR + "settings: {game: imp}", "game is not an option of a cell"),
        (PAIR + "grid: {model.lr: 0.1}", "takes a list"),
        (PAIR + "grid: {model.lr: []}", "takes a list"),
        (PAIR + "grid: {model.lr: [1]}\nsettings: {model: {lr: 2}}", "model.lr is set twice"),
        (PAIR + "slurm: {partiton: a}", "Did you mean 'partition'"),
        (PAIR + "slurm: {setup: [touch x]}", "no key 'setup'"),
        (PAIR + "slurm: {time: 1:00:00}", "Give timeout_min"),
        (PAIR + "slurm: {mem: true}", "slurm.mem takes"),
        (PAIR + "slurm: {timeout_min: 2}", "must be at least 3"),
        (PAIR + "slurm: {cpus_per_task: 0}", "slurm.cpus_per_task"),
        (PAIR + 'slurm: {partition: "a\\nb"}', "must be one word"),
    ],
)
def test_a_bad_file_is_refused(text, message):
    with pytest.raises(lm.ConfigError, match=message):
        plan_of(text)


def test_an_oversized_grid_is_refused_with_its_size_before_pytorch_is_imported():
    Path("big.yaml").write_text(PAIR + "grid:\n" + "".join(f"  model.{key}: {[*range(100)]}\n" for key in "abcdef"))
    code = "import sys; from lightning_marl.cli import main; print(main(['sweep', 'big.yaml']), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "2 False\n"
    assert "has 1,000,000,000,000 cells; the limit is 1,000" in done.stderr


def test_a_name_spells_out_its_values_whatever_their_order():
    point = {"model.lr": 1e-05, "model.hidden": [64, 64], "env.horizon": None, "model.rms": True}
    expected = "lola-ipd,env.horizon=null,hidden=64+64,lr=1e-05,rms=true"
    assert cell_name("lola", "ipd", point) == cell_name("lola", "ipd", dict(reversed(point.items()))) == expected


@given(
    st.lists(
        st.text("aA.,=/ \0%+_é", max_size=6) | st.sampled_from(["../a", "a", "A", "a/", "a,b=c", "x" * 300]),
        unique=True,
    )
)
def test_names_are_safe_and_differ(values):
    names = [cell_name("gda", "ipd", {"weights": value}) for value in values]
    assert len({name.lower() for name in names}) == len(values)
    assert all(name.isascii() and len(name) <= MAX_LENGTH and not set(name) & set("/\\ \0%*$'\"") for name in names)
