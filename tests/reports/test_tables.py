import csv
import io
import math
import shutil
import subprocess
from pathlib import Path

import pytest

from lightning_marl.evaluation.intervals import Estimate, MeanAndRange
from lightning_marl.reports.tables import ReportTable

AWKWARD = ["=1+1", " @SUM(A1)", "-x", "+x", r"[a]_b & 5% $#{}~^\input{x}", "*<b>|--", 'a,"b"\nc']


def awkward_table():
    rows = [[text, Estimate(-1.5, -2, -1), -3, *[Estimate()] * 4] for text in AWKWARD]
    return ReportTable("t", "50% of\nall", ["=name", "score", "count", *"abcd"], rows)


def test_in_csv_no_text_is_a_formula_and_numbers_stay_numbers():
    header, *rows = csv.reader(io.StringIO(awkward_table().csv().decode()))
    assert header[:5] == ["'=name", "score", "score low", "score high", "count"]
    assert [row[0] for row in rows] == [*(f"'{text}" for text in AWKWARD[:4]), *AWKWARD[4:6], 'a,"b" c']
    assert rows[0][1:6] == ["-1.5", "-2", "-1", "-3", ""]


def test_in_latex_no_text_is_a_command():
    lines = awkward_table().latex().decode().splitlines()
    assert lines[0] == "% 50% of all"
    assert lines[6] == r"=1+1 & $-$1.500 {\scriptsize {[}$-$2.000, $-$1.000]} & -3 & -- & -- & -- & -- \\"
    assert lines[10].startswith(
        r"{[}a]\_b \& 5\% \$\#\{\}\textasciitilde{}\textasciicircum{}\textbackslash{}input\{x\} &"
    )
    assert lines[11].startswith(r"{*}\textless{}b\textgreater{}\textbar{}-{}- &")


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_it():
    Path("table.tex").write_bytes(awkward_table().latex())
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    result = subprocess.run(["pdflatex", "-interaction=batchmode", "-halt-on-error", "paper.tex"], capture_output=True)
    assert result.returncode == 0, Path("paper.log").read_text()


def test_a_column_has_the_decimals_that_show_its_intervals():
    rows = [["a", Estimate(-100.012, -100.03, -99.98), Estimate(-1e-9), Estimate(3e9)], ["b", *[Estimate(25)] * 3]]
    assert ReportTable("t", "", "wxyz", rows).cells()[0][1:] == [
        ("−100.01", "[−100.03, −99.98]"),
        ("0.00", ""),
        ("3000000000", ""),
    ]


@pytest.mark.parametrize("scale", [1e-10, 1e-7, 1e-4, 1, 1e7, 1e15])
def test_values_keep_their_digits_at_any_scale_and_beside_a_far_larger_one(scale):
    values = [scale * each for each in (1.234, 1.239, 0.00123, 4e9)]
    shown = [
        float(row[1][0].replace("−", "-"))
        for row in ReportTable("t", "", "xy", [["a", Estimate(each)] for each in values]).cells()
    ]
    assert shown == pytest.approx(values, rel=0.05, abs=0)
    assert shown[0] < shown[1]


def test_a_range_does_not_look_like_an_interval_nor_a_diverged_score_like_a_number():
    cells = [Estimate(2, -math.inf, 3), MeanAndRange(2, 1, 3), MeanAndRange(*[-math.inf] * 3)]
    assert ReportTable("t", "", "xyz", [cells], decimals=0).cells() == [
        [("2", "[diverged, 3]"), ("2", "(1 to 3)"), ("diverged", "")]
    ]


def test_a_wide_table_continues_below_itself():
    wide = ReportTable("t", "", ["name", *"abcdefgh"], [["x", *[Estimate(-100, -101, -99)] * 8]])
    assert wide.latex().count(rb"\begin{tabular}{lrrrr}") == 2
    lines = awkward_table().text(width=60).splitlines()
    assert max(map(len, lines)) <= 60
    assert sum(line.startswith("=name") for line in lines) == 2
