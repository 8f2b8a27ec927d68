"""Opening the window of `fit --display`. It is asked for by one command, and is no setting of the run."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lightning_marl.errors import ConfigError
from lightning_marl.runs import live_window
from lightning_marl.runs.animation import has_display
from lightning_marl.settings.flags import Overrides, as_pairs
from lightning_marl.settings.sources import Source, as_setting
from lightning_marl.training.cluster import RankGroup

DISPLAY = "display"
ADVICE = "Leave it out, and watch the figures in the run's plots/ instead."


def split_display(overrides: Overrides | Source | None) -> tuple[bool, Overrides | Source]:
    """Whether the overrides ask for the window, and the others."""
    if isinstance(overrides, Source):
        return False, overrides
    pairs = as_pairs(overrides or {})
    wanted = as_setting(DISPLAY, dict(pairs).get(DISPLAY, False), bool)
    return wanted, [(key, value) for key, value in pairs if key != DISPLAY]


@contextmanager
def window_for(job: RankGroup, wanted: bool) -> Iterator[Path | None]:
    """Rank 0 opens it, and every rank learns of a refusal. Yields the folder to which scenes are posted."""
    with ExitStack() as stack:
        yield job.lead(lambda: stack.enter_context(_opened()) if wanted else None)


@contextmanager
def _opened() -> Iterator[Path]:
    if not has_display():
        raise ConfigError(f"--display needs a screen, and DISPLAY is not set. {ADVICE}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        command = [sys.executable, "-P", "-m", live_window.__name__, folder]
        # In a session of its own it gets no Ctrl-C. It ends when this end of its input closes, even after a kill.
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as window:
            try:
                assert window.stdout is not None
                if (answer := window.stdout.readline().strip()) != live_window.READY:
                    why = answer.rstrip(".") or "it ended without an answer"
                    raise ConfigError(f"--display needs a window, and Matplotlib cannot open one: {why}. {ADVICE}")
                yield Path(folder)
            finally:
                window.kill()
