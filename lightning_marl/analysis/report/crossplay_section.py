"""Cross-play as a heat map and tables: a row per policy, a column per partner, and self-play set apart."""

import numpy as np
import pandas as pd

from lightning_marl.analysis.crossplay import Tournament
from lightning_marl.analysis.report import plots
from lightning_marl.analysis.report.page import Section
from lightning_marl.analysis.report.tables import Table, csv_file, decimals_for
from lightning_marl.analysis.statistics import Estimate

SELF_PLAY = "self-play"
MAX_PANELS = 6


def crossplay_section(tournament: Tournament, heading: str = "Cross-play", name: str = "crossplay") -> Section:
    game, results = tournament.game, tournament.table()
    labels = [entrant.label for entrant in tournament.entrants]
    flagged = [entrant.label + entrant.caveat for entrant in tournament.entrants]
    columns, others = [*labels, SELF_PLAY], "the other seat" if game.num_agents == 2 else "all other seats"
    returns, values = (_grids(results, labels, measure) for measure in ("return", "value"))

    def table(suffix: str, what: str, grids: dict[str, list[list[Estimate]]], data: pd.DataFrame | None) -> Table:
        rows = [
            [seat, label, *row]
            for seat, grid in grids.items()
            for label, row in zip(flagged, grid, strict=True)
            if np.isfinite(row).any()
        ]
        caption = f"{what} of the row's policy in that seat, with the column's in {others}."
        decimals = decimals_for(cell.value for grid in grids.values() for row in grid for cell in row)
        return Table(name + suffix, caption, ["Seat", "Policy", *columns], rows, 2, decimals, data, folded=True)

    tables = [table("", "Mean return", returns, results)]
    if results["exact"].any():
        tables.append(table("-values", f"Exact value, discounted by {game.discount:g},", values, None))
    panels = {f"Return as {seat}": np.array(grid)[..., 0] for seat, grid in list(returns.items())[:MAX_PANELS]}
    figure = plots.heat_maps(panels, flagged, columns, ("Policy", f"Partner in {others}"), "Return", apart=1)
    caption = "Mean return over all pairs of seeds. On the diagonal a method meets its other seeds; in the last column "
    caption += "each seed plays with the agents that it trained with."
    caption += f" The table has all {len(returns)} seats." * (len(returns) > MAX_PANELS)
    files = {f"{name}-by-seed.csv": csv_file(tournament.by_seed())}
    return Section(heading, [plots.finish(figure, name, caption)], tables, _explain(tournament, results), files)


def _grids(results: pd.DataFrame, labels: list[str], measure: str) -> dict[str, list[list[Estimate]]]:
    """For each seat, `[policy][partner, then self-play]`."""
    grids = {seat: [[Estimate()] * (len(labels) + 1) for _ in labels] for seat in results["seat"].unique()}
    for row in results.to_dict("records"):
        column = -1 if row["play"] == "self" else labels.index(row["partner"])
        estimate = Estimate(row[measure], row[f"{measure}_low"], row[f"{measure}_high"])
        grids[row["seat"]][labels.index(row["policy"])][column] = estimate
    return grids


def _explain(tournament: Tournament, results: pd.DataFrame) -> list[str]:
    exact, sampled = "computed exactly", f"sampled with {tournament.episodes:,} episodes each"
    mixed = f"{exact} if neither policy has memory, and otherwise {sampled}"
    how = exact if results["exact"].all() else mixed if results["exact"].any() else sampled
    kinds = {
        ("seeds",): " Intervals are 95%, over seeds.",
        ("episodes",): " Intervals are 95%, over episodes alone, for want of seeds.",
        ("episodes", "seeds"): " Intervals are 95%, over seeds, or where both sides have too few, over episodes alone.",
    }
    over = tuple(sorted(results["over"].dropna().unique()))
    notes = [f"{tournament.pairings:,} pairings, {how}.{kinds.get(over, '')}"]
    if whole := [entrant.label for entrant in tournament.entrants if not entrant.splits]:
        notes.append(f"The agents of {', '.join(whole)} choose their actions together, so they have self-play only.")
    return notes
