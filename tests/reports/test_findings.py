import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from lightning_marl.reports.matches import Match, Standings
from lightning_marl.reports.report import report
from lightning_marl.reports.tables import ReportTable
from tests.reports.test_reporting import Page
from tests.reports.written import write_run


@pytest.fixture
def saved(monkeypatch, blank_figures):
    figures = {}
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.setdefault(figure.get_suptitle(), figure))
    return figures


@pytest.mark.filterwarnings("ignore:.*intervals")
@pytest.mark.parametrize(
    ("scores", "sentence"),
    [
        ([5, 6, 7, 8, 9, 10], "lola has the highest team return, 8.500, ahead of gda at 3.000. gda has the lowest"),
        ([1, 6], "lola has the highest team return, 4.500, ahead of gda at 3.000, though these seeds do not settle"),
        ([1, 3], "gda and lola share the highest team return, 3.000."),
    ],
)
def test_a_report_opens_with_the_finding_and_ends_with_its_bookkeeping(scores, sentence, saved):
    summary = {"headline": ["exact/nash_conv"], "levels": {"eval/team_return": {"best": 20}}}
    write_run("runs/a", [1, 1, 2, 2, 3, 3], summary=summary)
    write_run("runs/b", scores, algorithm="lola", summary=summary)
    text = Page(report("runs", "report", crossplay=False)).text.partition("scored.")[2]
    places = [text.index(part) for part in (sentence, "fewer than 10", "Returns", "Settings that", "seeds ended")]
    assert places == sorted(places)
    table = pd.read_csv("report/ipd-headline.csv").set_index("Method")
    assert table.loc["gda", ["Team return", "Team return low", "Team return high"]].tolist() == [3, 2, 4]
    returns, nash_conv = saved["gda, lola on ipd"].axes
    assert ([(x.get_text(), x.xy[1]) for x in returns.texts], nash_conv.get_yscale()) == ([("best", 20)], "log")
    assert "" not in saved


def test_all_of_a_tournaments_curves_have_the_same_scales(saved):
    def match(row, column, frames, reward):
        curves = np.broadcast_to(np.linspace(0, reward, 3), (2, 3, 3))
        return Match(row, column, [0, 1], np.full((2, 2), reward), np.linspace(0, frames, 3), curves)

    matches = [match("a", "a", 100, 1), match("a", "b", 200, 2), match("b", "a", 300, 3), match("b", "b", 300, 8)]
    files = Standings(
        "ipd", {"a": "a", "b": "b"}, ["x", "y"], matches, ReportTable("settings", "", ["Row"], [])
    ).files()
    panels = [axes for row in "ab" for axes in saved[f"Reward per step of {row} on ipd"].axes]
    assert (len(panels), len({(axes.get_xlim(), axes.get_ylim()) for axes in panels})) == (4, 1)
    assert b"b has the highest reward per step against the whole field, 5.250, ahead of a at" in files["index.html"]
