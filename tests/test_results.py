"""The table that `make reproduce` writes."""

import math
import re
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import reproduce
from benchmarks.claims import Claim
from benchmarks.claims.gradient import PER_STEP
from benchmarks.claims.pictures import PISTONBALL
from benchmarks.results_table import HEADER, Row, Target, lines_by_claim, number, with_lines
from lightning_marl.settings.presets import PRESET, presets, shipped_sources
from tests.toys import ALGORITHMS, GAMES

PAGE = reproduce.PAGE.read_text("utf-8")
ROW = Row(
    algorithm="lola",
    game="ipd",
    frames=1_234_000,
    seeds=[100, 101, 102],
    seconds=9.6,
    correction_share=0.25,
    measure="reward",
    values=[-1.0, -1.1, -2.0],
    target=Target(low=-1.2),
    floor=-1.5,
    best="−1",
)


def test_a_row_reads_as_worked_by_hand():
    cells = "`c` | `lola` | `ipd` | 1.23 M | 100-102 | 10 s | 25% | reward | −1.1 (−2 to −1) | −1.5 | −1"
    assert ROW.line("c") == f"| {cells} | above −1.2; met |\n"


@pytest.mark.parametrize(
    ("changes", "met"),
    [
        ({}, True),
        ({"statistic": "mean"}, False),
        ({"target": Target(low=-1.2, every_seed=True)}, False),
        ({"target": Target(low=-1.2, at_least=2)}, True),
        ({"target": Target(low=-1.05, at_least=2)}, False),
        ({"target": Target(high=-1.9)}, False),
        ({"limit": 9}, False),
        ({"values": [-1.0, -1.0, math.nan]}, False),
    ],
)
def test_a_row_is_judged_on_its_target_its_time_and_every_seed(changes, met):
    row = replace(ROW, **changes)
    assert bool(row.met) is met
    assert ("**missed**" in row.line("c")) is not met


def test_eight_seeds_get_an_interval():
    # One outlier fills half of a resample in 1.1% of draws, which is too seldom to move the interval.
    assert "| 2.5 [2, 3] |" in replace(ROW, values=[-9, 2, 2, 2, 3, 3, 3, 9]).line("c")


def test_a_diverged_seed_is_counted_in_view():
    assert "| −1, −1.1, 1 diverged |" in replace(ROW, values=[-1.0, -1.1, math.nan]).line("c")


@pytest.mark.parametrize(("value", "text"), [(0.12345, "0.123"), (-15.156, "−15.16"), (8266, "8,266"), (-1e-5, "0")])
def test_numbers_keep_four_figures(value, text):
    assert number(value) == text


def test_fresh_lines_replace_their_own_claims_and_leave_the_prose():
    page = f"Before\n{HEADER}| `a` | 1 |\n| `a` | 2 |\n| `gone` | 3 |\n| `c` | 4 |\n\nAfter\n| `a` | prose |\n"
    written = with_lines(page, {"a": "| `a` | 5 |\n", "b": "| `b` | 6 |\n"}, ["c", "b", "a"])
    assert written == f"Before\n{HEADER}| `c` | 4 |\n| `b` | 6 |\n| `a` | 5 |\n\nAfter\n| `a` | prose |\n"


def test_a_refuted_row_fails_nothing_and_shows_its_cause_unless_it_is_met():
    claim = Claim("gda", "ipd", 1, [], {"trainer.max_steps": 1, "model.num_envs": 2, "evaluation.every": 0})
    run, refuted = claim.train(), replace(claim, refuted_by="both defect")
    plain, missed, met = (
        each.row(run, "reward", [value], Target(low=-1.2))
        for each, value in ((claim, -2), (refuted, -2), (refuted, -1))
    )
    assert (plain.required, missed.required) == (True, False)
    assert missed.line("c").endswith("| above −1.2; **refuted**: both defect |\n")
    assert "refuted" not in met.line("c")


def test_a_claim_measures_its_run_beside_random_play():
    settings = {"trainer.max_steps": 30, "model.num_envs": 64}
    (row,) = Claim("gda", "ipd", 2, [(PER_STEP, Target(high=-1.6))], settings)()
    assert (row.met, row.seeds, row.frames) == (True, [100, 101], 30 * 64 * 50)
    assert row.floor == pytest.approx(-1.5, abs=0.02)


def test_an_unknown_claim_is_refused_before_anything_is_written(capsys):
    assert reproduce.main(["lola-ipd", "lola-idp"], Path("absent.md")) == 2
    assert "lola-ipd" in capsys.readouterr().err


def test_the_page_has_every_claim():
    assert list(lines_by_claim(PAGE)) == list(reproduce.every_claim())


def test_every_algorithm_and_game_has_a_row():
    pairs = re.findall(r"^\| `[^`]+` \| `(\w+)` \| `(\w+)`", PAGE, re.MULTILINE)
    algorithms, games = map(set, zip(*pairs, strict=True))
    assert algorithms == set(ALGORITHMS)
    assert games >= set(GAMES)


def test_every_preset_is_run_to_its_end():
    claims = [check for check in reproduce.every_claim().values() if isinstance(check, Claim)]
    whole = [(x.algorithm, x.game, dict(x.overrides)) for x in claims if "trainer.max_steps" not in x.overrides]
    rows = re.findall(
        r"^\| `(?:cleanup|count-far_corner|gda-lq|maddpg-spread)` \| `(\w+)` \| `(\w+)`", PAGE, re.MULTILINE
    )
    whole += [(algorithm, game, {}) for algorithm, game in rows]  # these claims are functions
    whole.append((PISTONBALL.algorithm, PISTONBALL.game, dict(PISTONBALL.overrides)))
    whole.append(("mappo", "vmas", {"env.task": "navigation"}))
    taken = {source.name for run in whole for source in shipped_sources(*run)}
    assert taken >= {PRESET + name for name in presets()}
