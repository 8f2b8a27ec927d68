"""The look that all figures share, in runs and in reports. Draw and save a figure within `paper_style()`."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter, FixedLocator, MaxNLocator, NullFormatter, NullLocator

from lightning_marl.functional.exact import Array

COLUMN, PAGE = 3.25, 6.75  # the widths at which a paper prints figures, in inches
# Okabe and Ito's colours, but for yellow, which fades on white. Dashes and markers tell lines apart without colour.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
AGENT_COLOURS = tuple(COLOURS[k] for k in (3, 0, 2, 4, 1, 5, 6))  # red and then blue, as in the games' pictures
GREY = "#555555"
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2)))
MARKERS = "osD^vP<X>h"
ROUNDING = 1e-6  # below this share of the largest, a distance is as good as 0
# Learning is early if this share of the training leaves less than that share of the change.
EARLY_SHARE, SETTLED = 0.125, 0.15
MAX_NAMED_LEVELS = 4
NAME_HEIGHT, SIDES = 0.1, {"right": (0.65, 0.98), "left": (0.02, 0.35)}  # where a level's name goes, in its panel
STYLE: dict[str, Any] = {
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,
    "font.size": 7,
    "figure.titlesize": 9,
    "figure.titleweight": "bold",
    "axes.titlesize": 8,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.2,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    **{f"{axis}tick.major.{name}": size for axis in "xy" for name, size in (("width", 0.6), ("size", 2.5))},
    **{f"{axis}tick.minor.{name}": size for axis in "xy" for name, size in (("width", 0.4), ("size", 1.5))},
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Whatever the user's own Matplotlib settings are."""
    usual: dict[Any, Any] = {x: y for x, y in mpl.rcParamsDefault.items() if not x.startswith(("backend", "interact"))}
    usual.update(STYLE)
    with mpl.rc_context(usual), _one_warning_on_glyphs():
        yield


@contextmanager
def _one_warning_on_glyphs() -> Iterator[None]:
    """Matplotlib would warn for each missing character, each time that it lays out or saves a figure."""
    show, missing = warnings.showwarning, dict[str, None]()

    def collect(message: Warning | str, *where: Any, **more: Any) -> None:
        if glyph := re.match(r"Glyph (\d+) .*missing from", str(message)):
            missing[chr(int(glyph[1]))] = None
        else:
            show(message, *where, **more)

    with warnings.catch_warnings():
        warnings.showwarning = collect
        yield
    if missing:
        lacked = f"The figures' font lacks {''.join(missing)!r}, and shows boxes instead."
        warnings.warn(f"{lacked} Reports and tournaments take other names with --labels.", stacklevel=5)


def look(number: int, colours: tuple[str, ...] = COLOURS) -> dict[str, Any]:
    """The colour, dashes and marker of a figure's line of that number."""
    line = {"color": colours[number % len(colours)], "linestyle": DASHES[number % len(DASHES)]}
    return line | {"marker": MARKERS[number % len(MARKERS)], "markeredgewidth": 0}


def count(value: float, position: float = 0) -> str:
    """Such as 20k. Below 1 it has no prefix, as 200m seconds would read as minutes."""
    return EngFormatter(sep="")(value) if abs(value) >= 1 else f"{value:g}"


def learns_early(curves: Iterable[tuple[Array, Array]]) -> bool:
    """Whether a linear axis would squeeze most of what these curves `(x, y)` show against its start."""
    early = []
    for x, y in ((x[np.isfinite(y)], y[np.isfinite(y)]) for x, y in curves):
        if len(y) > 4 and np.ptp(y) and (is_early := x <= EARLY_SHARE * x[-1]).sum() > 2:
            early.append(abs(y[is_early][-1] - y[-1]) < SETTLED * abs(y[0] - y[-1]))
    return bool(early and 2 * sum(early) >= len(early))


def training_axis(axes: Axes, label: str, end: float, first: float | None = None) -> None:
    """An x axis from 0 to `end`. Given the `first` position after 0, it is logarithmic from about there on."""
    if first is None:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        axes.set(xlim=(0, 1.02 * end or 1), xlabel=label)
    else:
        bend = 10 ** min(math.ceil(math.log10(first)), math.floor(math.log10(end)))
        axes.set_xscale("symlog", linthresh=bend, linscale=0.5)
        axes.set(xlim=(0, 1.1 * end), xlabel=label + (" (log scale)" if bend == 1 else f" (log above {count(bend)})"))
        if end < 10 * bend:  # The powers of ten would give it only one tick.
            axes.xaxis.set_major_locator(FixedLocator([k * bend for k in (0, 1, 2, 5) if k * bend <= 1.1 * end]))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(count)


def distance_axis(axes: Axes, values: Array, which: str = "y") -> None:
    """A logarithmic axis for a distance such as NashConv. If some `values` are 0, it is linear just above that."""
    values = values[np.isfinite(values)]
    if not values.size or values.max() <= 0:
        return
    axis: Axis = getattr(axes, f"{which}axis")
    is_zero = values <= ROUNDING * values.max()
    low, high = values[~is_zero].min(), values.max()
    margin = max(1.1, (high / low) ** 0.06)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    if is_zero.any():
        getattr(axes, f"set_{which}scale")("symlog", linthresh=10.0 ** powers[0], linscale=0.5)
        limits = -0.1 * 10.0 ** powers[0], high * margin
    else:
        getattr(axes, f"set_{which}scale")("log")
        limits = low / margin, high * margin
    for multiples in ((1,), (1, 3), (1, 2, 5)):
        ticks = [x for power in powers for k in multiples if limits[0] <= (x := k * 10.0**power) <= limits[1]]
        if len(ticks) >= 3:
            break
    else:
        ticks = list(MaxNLocator(4).tick_values(*limits))
    axis.set_major_locator(FixedLocator([0.0] * bool(is_zero.any()) + ticks[:: math.ceil(len(ticks) / 6)]))
    axis.set(major_formatter=lambda value, position: f"{value:g}", minor_formatter=NullFormatter())
    axis.set_minor_locator(NullLocator())
    getattr(axes, f"set_{which}lim")(*limits)


def shared_levels(by_line: Mapping[str, Mapping[str, float]], values: Array) -> dict[str, float]:
    """The levels of a panel that shows those `values`. Where its lines' levels lie apart, each names its line."""
    everything = np.append(values[np.isfinite(values)], [x for marks in by_line.values() for x in marks.values()])
    levels = {}
    for label in dict.fromkeys(label for marks in by_line.values() for label in marks):
        own = {line: marks[label] for line, marks in by_line.items() if label in marks}
        are_alike = np.ptp(list(own.values())) <= 0.05 * np.ptp(everything)
        if are_alike or len(own) > MAX_NAMED_LEVELS:
            levels[label if are_alike else f"{label} (mean)"] = float(np.mean(list(own.values())))
        else:
            levels |= {f"{label} ({line})": level for line, level in own.items()}
    return levels


def mark_levels(axes: Axes, levels: Mapping[str, float]) -> None:
    """A named line at each level, which stays clear of the curves where it can. Call it once they are drawn."""
    if not levels:
        return
    for level in levels.values():
        axes.axhline(level, color=GREY, linestyle=(0, (1, 2)), linewidth=0.7, zorder=1.8)
    axes.autoscale_view(scalex=False)
    to_share, end = axes.transData + axes.transAxes.inverted(), axes.get_xlim()[1]
    if (needed := to_share.transform((end, max(levels.values())))[1] + NAME_HEIGHT) > 1:
        axes.set_ylim(axes.get_ylim()[0], to_share.inverted().transform((1, needed))[1])
    rows: list[tuple[float, float, list[str]]] = []
    for label, level in sorted(levels.items(), key=lambda item: item[1]):
        share = to_share.transform((end, level))[1]
        if rows and share - rows[-1][0] < NAME_HEIGHT / 3:  # The two lines look like one.
            rows[-1][2].append(label)
        else:
            rows.append((share, level, [label]))
    curves = [np.asarray(line.get_xydata()) for line in axes.lines if line.get_transform() == axes.transData]
    taken = [to_share.transform(curve[np.isfinite(curve).all(1)]) for curve in curves]
    for share, level, labels in rows:
        side, is_above = _free_place(taken, share)
        taken.append(np.array([[x, share + NAME_HEIGHT * (is_above - 0.5)] for x in SIDES[side]]))
        axes.annotate(
            ", ".join(labels),
            (0.98 if side == "right" else 0.02, level),
            (0, 1.5 if is_above else -2.5),
            axes.get_yaxis_transform(),
            "offset points",
            ha=side,
            va="bottom" if is_above else "top",
            color=GREY,
            size=6,
            in_layout=False,
            bbox={"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 0.3},
        )


def _free_place(curves: Sequence[Array], height: float) -> tuple[str, bool]:
    """The side, and whether above that height, where a name meets the curves least. All are shares of the panel."""

    def crossings(place: tuple[str, bool]) -> int:
        x, middle = np.linspace(*SIDES[place[0]], 12), height + NAME_HEIGHT * (place[1] - 0.5)
        heights = (np.interp(x, curve[:, 0], curve[:, 1], np.nan, np.nan) for curve in curves if len(curve))
        return sum(int((abs(y - middle) < 0.45 * NAME_HEIGHT).sum()) for y in heights)

    places = [(side, is_above) for side in SIDES for is_above in (True, False) if is_above or height > NAME_HEIGHT]
    return min(places, key=crossings)
