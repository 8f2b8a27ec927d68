"""The window of `fit --display`: python -m lightning_marl.runs.live_window FOLDER.

It is a process of its own, so it plays on during a long iteration, and training outlives it. It imports no PyTorch.
"""

import math
import pickle
import select
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

FPS = 8
READY = "ready"
SCENE = "scene.pickle"


@dataclass
class Scene:
    """What the window shows until the next evaluation.

    Attributes:
        panels: by title and then by name, a curve's rows of step, mean, minimum and maximum over seeds.
        frames: pictures of play; none if the game has no renderer.
    """

    title: str
    last_step: int
    panels: dict[str, dict[str, NDArray[np.float64]]]
    frames: list[NDArray[np.uint8]]
    caption: str


def post(scene: Scene, folder: Path) -> None:
    """It replaces a scene that the window has not yet taken, so training never waits."""
    partial = folder / "next"
    partial.write_bytes(pickle.dumps(scene))
    partial.replace(folder / SCENE)


def take(folder: Path) -> Scene | None:
    if not (folder / SCENE).exists():
        return None
    scene: Scene = pickle.loads((folder / SCENE).replace(folder / "taken").read_bytes())
    return scene


def draw(figure: Figure, scene: Scene) -> AxesImage | None:
    """Returns the picture of the game, if there is one."""
    figure.clear()
    figure.suptitle(scene.title, parse_math=False)
    picture, room = None, figure.add_gridspec(1, 2, width_ratios=[2, 3])
    if scene.frames:
        axes = figure.add_subplot(room[0])
        axes.set_axis_off()
        axes.set_title(scene.caption, fontsize="medium")
        picture = axes.imshow(scene.frames[0], interpolation="nearest")
    across = min(len(scene.panels), 2)
    grid = (room[1] if scene.frames else room[:]).subgridspec(math.ceil(len(scene.panels) / across), across)
    for place, (title, curves) in enumerate(scene.panels.items()):
        axes = figure.add_subplot(grid[place])
        for name, rows in curves.items():
            steps, mean, low, high = rows.T
            (line,) = axes.plot(steps, mean, label=name.replace("$", r"\$"), marker="o" if len(rows) == 1 else "")
            axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set_title(title, fontsize="medium", parse_math=False)
        axes.set(xlabel="iteration", xlim=(0, scene.last_step))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        if any(curves):
            axes.legend(fontsize="small", frameon=False)
    return picture


def main(folder: Path) -> None:
    """Its first line of output is `READY`, or why there is no window."""
    from matplotlib import pyplot

    try:
        figure = pyplot.figure("lightning-marl", figsize=(12, 6), layout="constrained")
    except Exception as error:  # noqa: BLE001  (each toolkit has errors of its own)
        print(" ".join(str(error).split()))
        return
    if figure.canvas.required_interactive_framework is None:
        print("it reaches no screen, or has no GUI backend such as Tk or Qt")
        return
    print(READY, flush=True)
    try:
        _play(figure, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # This tells training to post no more.


def _play(figure: Figure, folder: Path) -> None:
    """Until the window is closed, or the process that opened it ends."""
    from matplotlib import pyplot

    canvas, shown, picture, tick = figure.canvas, None, None, 0
    while pyplot.get_fignums() and not select.select([sys.stdin], [], [], 0)[0]:
        if scene := take(folder):
            picture = draw(figure, scene)
            if shown is None:
                figure.show()
            shown = scene
            canvas.draw()
        if shown and picture:
            picture.set_data(shown.frames[tick % len(shown.frames)])
            tick += 1
            if canvas.supports_blit:  # Drawing the curves for every frame would take a whole core.
                figure.draw_artist(picture)
                canvas.blit(figure.bbox)
            else:
                canvas.draw_idle()
        canvas.start_event_loop(1 / FPS)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
