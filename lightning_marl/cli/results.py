"""The table of results that ends a run."""

import pandas as pd

from lightning_marl import imports
from lightning_marl.analysis.formatting import format_number
from lightning_marl.api.run import Run

GIFT_COLUMNS = ("eval/given/", "eval/received/", "eval/return_with_gifts/", "eval/received_for/", "probe/")


def print_results(run: Run) -> None:
    summary = run.summary
    names = summary["headline"]
    healthy = [seed["metrics"] for seed in summary["seeds"] if seed["status"] != "diverged"]
    final = pd.DataFrame(healthy, columns=names, dtype=float)
    metrics = run._whole_folder.metrics.thinned_table().reindex(columns=["step", *names])
    end = final.agg(["mean", "median", "min", "max"]).T if len(final) > 1 else final.mean().rename("end")
    table = pd.concat([metrics[metrics["step"] == 0][names].mean().rename("start"), end], axis=1)

    seeds = len(summary["seeds"])
    pair = " on ".join(imports.label(summary[key]) for key in ("algorithm", "env"))
    print(
        f"\n{pair}: {seeds} seed{'s' * (seeds > 1)}, {summary['steps']:,} steps, "
        f"{summary['frames']:,} frames per seed, {summary['train_seconds']:.1f} s"
    )
    print(f"\n{table.to_string(float_format=format_number, na_rep='-', col_space=8)}\n")
    if diverged := [seed["seed"] for seed in summary["seeds"] if seed["status"] == "diverged"]:
        print(f"Seeds {diverged} diverged and are left out of the table.")
    figures = [f"Figure: {path}" for path in sorted(run.path.glob("plots/*.png"))]
    print(*summary["notes"], *figures, f"Run folder: {run.path}", sep="\n")


def evaluation_table(results: pd.DataFrame) -> str:
    """Each agent's mean return ± its deviation over episodes, by seed."""
    by_seed = results.set_index("seed")
    healthy = by_seed[by_seed["status"] != "diverged"].drop(columns="status")
    rows = {f"seed {seed}" + " (diverged)" * (seed not in healthy.index): row for seed, row in by_seed.iterrows()}
    if len(healthy) > 1:
        rows[f"mean of {len(healthy)}"] = healthy.mean()
    agents = [name.removeprefix("eval/return/") for name in results.filter(like="eval/return/").columns]
    others = {"team": "eval/team_return", "length": "eval/episode_length", "nash_conv": "exact/nash_conv"}
    others |= {f"gain of {agent}": f"response/gain/{agent}" for agent in agents}
    cells = {
        title: {
            a: f"{format_number(row[f'eval/return/{a}'])} ± {format_number(row[f'eval/return_std/{a}'])}"
            for a in agents
        }
        | {short: format_number(row[name]) for short, name in others.items() if name in row}
        for title, row in rows.items()
    }
    table = pd.DataFrame(cells).T.to_string() + _gift_table(healthy, agents)
    return f"Returns at step {results.attrs['step']}, ± their deviation over episodes:\n\n{table}"


def _gift_table(results: pd.DataFrame, agents: list[str]) -> str:
    """Empty unless agents pay each other."""
    names = [name for name in results.columns if name.startswith(GIFT_COLUMNS)]
    kinds = dict.fromkeys(name.rpartition("/")[0] for name in names)
    if results.empty or not kinds:
        return ""
    cells = {
        (f"seed {seed}", agent): {
            kind.removeprefix("eval/").replace("received_for/", "for "): row[f"{kind}/{agent}"] for kind in kinds
        }
        for seed, row in results.iterrows()
        for agent in agents
    }
    return f"\n\nGifts per episode:\n\n{pd.DataFrame(cells).T.astype(float).to_string(float_format=format_number)}"
