"""How many threads compute. Nothing here imports PyTorch."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

VARIABLE = "OMP_NUM_THREADS"
chosen_here: set[str] = set()  # the variables that the environment has from us, and not from the user


@contextmanager
def one_thread_by_default() -> Iterator[None]:
    """Compute on one thread inside, as do processes started inside, unless the environment names a number.

    PyTorch takes a thread per core, and they spin while they wait for each other. At these sizes they gain little,
    and beside any other busy process they make a run ten times slower.
    """
    with ExitStack() as undo:
        if not (os.environ.get(VARIABLE) or os.environ.get("MKL_NUM_THREADS")):
            if torch := sys.modules.get("torch"):  # if not, it reads the variable when it is imported
                undo.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            os.environ[VARIABLE] = "1"
            undo.callback(os.environ.pop, VARIABLE, None)
            chosen_here.add(VARIABLE)
            undo.callback(chosen_here.clear)
        yield
