"""A run's figures, drawn from its saved metrics. Which ones exist follows from the columns."""

import io
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from lightning_marl.envs.beauty import BeautyContest
from lightning_marl.envs.differential import DifferentialGame
from lightning_marl.envs.game import Game
from lightning_marl.envs.matrix import MatrixGame
from lightning_marl.files import write_atomically
from lightning_marl.formatting import with_method
from lightning_marl.runs.gift_figure import draw_bars, gift_tables
from lightning_marl.runs.strategy_figures import draw_joint_actions, mark_equilibria, mark_levels, mark_nash_guess

MAX_CURVES = 10
MAX_PANELS, PANELS_ACROSS = 12, 4


def draw_figures(
    metrics: pd.DataFrame, folder: Path, game: Game | None = None, scoring: Mapping[str, Any] | None = None
) -> None:
    """Given the game, also those figures that show its solution; given how it was scored, also its headline."""
    for name, figure in (*_figures(metrics, scoring, game.levels if game else {}), *_against_solution(metrics, game)):
        _name_methods(figure, (scoring or {}).get("methods", {}))
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=130)
        write_atomically(folder / f"{name}.png", content.getvalue())


def _name_methods(figure: Figure, methods: Mapping[str, str]) -> None:
    """Legends and axes name the method of each agent in a line-up."""
    methods = {_plain(agent): _plain(method) for agent, method in methods.items()}
    for axes in figure.axes:
        legend = axes.get_legend()
        for text in (axes.xaxis.label, axes.yaxis.label, *(legend.get_texts() if legend else ())):
            subject, colon, rest = text.get_text().partition(": ")
            text.set_text(with_method(subject, methods) + colon + rest)


def _figures(
    metrics: pd.DataFrame, scoring: Mapping[str, Any] | None = None, levels: Mapping[str, Mapping[str, float]] = {}
) -> Iterator[tuple[str, Figure]]:
    def under(prefix: str) -> dict[str, str]:
        return {name.removeprefix(prefix): name for name in metrics.columns if name.startswith(prefix)}

    def of_agent(prefix: str, agent: str) -> dict[str, str]:
        """Without the metrics of red/0, if the agent is red."""
        longer = tuple(f"{prefix}{other}/" for other in agents if other.startswith(f"{agent}/"))
        return {name: column for name, column in under(f"{prefix}{agent}/").items() if not column.startswith(longer)}

    agents = list(under("train/return/"))
    headline, modes = (scoring or {}).get("headline", ()), (scoring or {}).get("modes", {})
    if agents:
        rewards = {"reward per step": under("train/reward_per_step/"), "return": under("train/return/")}
        yield "rewards", _panels(metrics, rewards)
    if under("eval/return/"):
        yield "evaluation", _evaluation(metrics, under("eval/return/"), modes.get("returns", ""))
    rates = {agent: columns for agent in agents if (columns := of_agent("train/action_rate/", agent))}
    drawn_elsewhere = ["return", "reward_per_step", "received"] + ["action_rate"] * bool(rates)
    own: dict[str, dict[str, str]] = {}
    for name in headline:
        kind, _, rest = name.removeprefix("eval/").partition("/")
        if name in metrics and name.startswith("eval/") and kind not in drawn_elsewhere:
            own.setdefault(kind, {})[rest] = name
    if own:
        panels = _panels(metrics, own)
        for axes, columns in zip(panels.axes, own.values(), strict=False):
            marks = (levels.get(name.removeprefix("eval/"), {}) for name in columns.values())
            mark_levels(axes, {_plain(label): level for each in marks for label, level in each.items()})
        yield "metrics", panels
    for figure, prefix in (("losses", "loss/"), ("schedules", "schedule/")):
        if kinds := dict.fromkeys(name.split("/")[0] for name in under(prefix)):
            yield figure, _panels(metrics, {kind: under(f"{prefix}{kind}/") or {"": prefix + kind} for kind in kinds})
    if under("train/bonus/"):
        yield "curiosity", _panels(metrics, {"bonus": under("train/bonus/"), "|reward|": under("train/abs_reward/")})
    if "exact/nash_conv" in metrics:
        exact = {"exact value": under("exact/value/")}
        if "exact/nash_conv" in headline:
            gains = {"NashConv": "exact/nash_conv"} | {f"gain of {a}": name for a, name in under("exact/gain/").items()}
            exact = {f"exploitability of {modes['exploitability']} play": gains} | exact
        yield "exploitability", _panels(metrics, exact)
    if under("train/win_rate/"):
        wins = {"win rate": under("train/win_rate/") | ({"draws": "train/draws"} if "train/draws" in metrics else {})}
        wins["win rate against uniform play"] = under("exact/win_rate_against_uniform/")
        yield "wins", _panels(metrics, {title: lines for title, lines in wins.items() if lines}, unit_range=True)
    if under("exact/std/"):
        yield "gains", _panels(metrics, {"gain": under("exact/gain/"), "deviation": under("exact/std/")})
    if rates:
        yield "actions", _panels(metrics, {f"{agent}: action rate": rates[agent] for agent in rates}, unit_range=True)
    policies = {agent: of_agent("exact/policy/", agent) for agent in agents}
    if agents and all("/" in next(iter(columns), "") for columns in policies.values()):
        yield "policy", _panels(metrics, dict(_first_move(*each) for each in policies.items()), unit_range=True)
        if len(rates) == 2 and all(len(columns) == 2 for columns in policies.values()):
            yield "strategy_path", _path(metrics, {agent: next(iter(moves)) for agent, moves in rates.items()})
    if reasoners := [agent for agent in agents if under(f"policy/{agent}/level_")]:
        chains = {agent: under(f"policy/{agent}/level_") for agent in reasoners}
        yield "levels", _panels(metrics, {f"{agent}: action": _by_level(chain) for agent, chain in chains.items()})
    if under("eval/received/") and (tables := gift_tables(metrics)):
        yield "gifts", _gifts(metrics, tables)
    if picks := under("train/picks/"):
        counted = {" takes ".join(name.rsplit("/", 1)): column for name, column in picks.items()}
        counted |= {"draw": "train/draws"} if "train/draws" in metrics else {}
        yield "picks", _cumulative(metrics, counted)


def _against_solution(metrics: pd.DataFrame, game: Game | None) -> Iterator[tuple[str, Figure]]:
    if "train/team_return" not in metrics:
        return
    if isinstance(game, BeautyContest):
        guesses = {"collecting": "train/mean_guess", "evaluation": "eval/mean_guess"}
        figure = _panels(metrics, {"mean guess": {label: name for label, name in guesses.items() if name in metrics}})
        mark_nash_guess(figure.axes[0], game)
        yield "mean_guess", figure
    if isinstance(game, DifferentialGame):
        figure, (axes,) = _canvas(1, metrics, "The mean action of each of {} seeds.")
        draw_joint_actions(axes, metrics, game)
        yield "joint_actions", figure
    if isinstance(game, MatrixGame) and not game.discrete and game.num_agents == 2:
        figure = _path(metrics, {agent: moves[0] for agent, moves in zip(game.agents, game.moves, strict=True)})
        mark_equilibria(figure.axes[0], game)
        yield "strategy_path", figure


def _by_level(columns: dict[str, str]) -> dict[str, str]:
    """The first component of each level's action."""
    firsts = {name: column for name, column in columns.items() if name.endswith("/0")}
    return {"level {} ({})".format(*name.split("/")): column for name, column in firsts.items()}


def _first_move(agent: str, columns: dict[str, str]) -> tuple[str, dict[str, str]]:
    move = next(iter(columns)).split("/")[1]
    chosen = {
        name.split("/")[0].replace("_", " "): column for name, column in columns.items() if name.endswith(f"/{move}")
    }
    return f"{agent}: P({move})", dict(sorted(chosen.items()))


def _canvas(
    panels: int, metrics: pd.DataFrame, caption: str = "Mean and range of {} seeds."
) -> tuple[Figure, list[Axes]]:
    down = math.ceil(panels / PANELS_ACROSS)
    across = math.ceil(panels / down)
    figure = Figure(figsize=(5.2 * across, 3.8 * down), layout="constrained")
    axes = [figure.add_subplot(down, across, place + 1) for place in range(panels)]
    for each in axes:
        each.grid(alpha=0.25)
        each.xaxis.set_major_formatter(EngFormatter(sep=""))
        each.spines[["top", "right"]].set_visible(False)
    last = metrics.groupby("seed")["train/diverged"].last()
    notes = [caption.format(len(last))] if len(last) > 1 else []
    notes += [f"{int(last.sum())} diverged, and are left out from then on."] if last.any() else []
    if notes:
        figure.suptitle(" ".join(notes), fontsize="small", color="dimgray")
    return figure, axes


def _panels(metrics: pd.DataFrame, panels: dict[str, dict[str, str]], unit_range: bool = False) -> Figure:
    figure, axes = _canvas(min(len(panels), MAX_PANELS), metrics)
    by_step = metrics[metrics["train/diverged"] == 0].groupby("step")
    for each, (title, columns) in zip(axes, panels.items(), strict=False):
        _curves(each, columns, lambda column: by_step[column].agg(["mean", "min", "max"]).dropna())
        each.set(xlabel="iteration", ylabel=_plain(title), ylim=(-0.02, 1.02) if unit_range else None)
    return figure


def _evaluation(metrics: pd.DataFrame, columns: dict[str, str], mode: str) -> Figure:
    figure, (axes,) = _canvas(1, metrics, "Mean of {} seeds.")
    means = metrics[metrics["train/diverged"] == 0].groupby("step").mean()

    def banded(column: str) -> pd.DataFrame:
        mean, deviation = means[column], means[column.replace("/return/", "/return_std/", 1)]
        return pd.DataFrame({"mean": mean, "min": mean - deviation, "max": mean + deviation}).dropna()

    _curves(axes, columns, banded)
    axes.set(xlabel="iteration", ylabel=f"{mode} return ± deviation over episodes".lstrip())
    return figure


def _gifts(metrics: pd.DataFrame, tables: dict[str, pd.DataFrame]) -> Figure:
    figure, axes = _canvas(len(tables), metrics, "Mean of {} seeds, and a dot for each.")
    for each, (label, table) in zip(axes, tables.items(), strict=True):
        draw_bars(each, table)
        each.set_title(label, fontsize="medium")
    return figure


def _cumulative(metrics: pd.DataFrame, columns: dict[str, str]) -> Figure:
    figure, (axes,) = _canvas(1, metrics)
    rows = metrics[metrics["train/diverged"] == 0].dropna(subset=list(columns.values()))
    episodes = rows["train/episodes"]
    in_window = episodes.groupby(rows["seed"]).diff().fillna(episodes)

    def so_far(column: str) -> pd.DataFrame:
        rate = (rows[column] * in_window).groupby(rows["seed"]).cumsum() / episodes
        return rate.groupby(rows["step"]).agg(["mean", "min", "max"]).set_index(episodes.groupby(rows["step"]).mean())

    _curves(axes, columns, so_far)
    axes.set(xlabel="episodes", ylabel="per episode, over all so far")
    return figure


def _path(metrics: pd.DataFrame, moves: dict[str, str]) -> Figure:
    """The rates of two agents' moves against each other."""
    columns = [f"train/action_rate/{agent}/{move}" for agent, move in moves.items()]
    figure, (axes,) = _canvas(1, metrics, "One line for each of {} seeds.")
    axes.xaxis.set_major_formatter("{x:.1f}")
    for _, rows in metrics[metrics["train/diverged"] == 0].dropna(subset=columns).groupby("seed"):
        x, y = np.asarray(rows[columns]).T
        axes.plot(x, y, linewidth=1, marker="o", markevery=[len(x) - 1])
    labels = [_plain(f"{agent}: P({move})") for agent, move in moves.items()]
    axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    return figure


def _curves(axes: Axes, columns: dict[str, str], summarise: Callable[[str], pd.DataFrame]) -> None:
    for label, column in list(columns.items())[:MAX_CURVES]:
        curve = summarise(column)
        (line,) = axes.plot(curve.index, curve["mean"], label=_plain(label), marker="o" if len(curve) == 1 else "")
        axes.fill_between(curve.index, curve["min"], curve["max"], color=line.get_color(), alpha=0.15, linewidth=0)
    if any(columns):
        title = f"first {MAX_CURVES} of {len(columns)}" if len(columns) > MAX_CURVES else None
        axes.legend(fontsize="small", frameon=False, title=title)


def _plain(text: str) -> str:
    """Keep Matplotlib from reading a name as mathematics."""
    return text.replace("$", r"\$")
