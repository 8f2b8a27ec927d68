"""The errors that users can act on. The command line prints them without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# On a CPU, PyTorch raises a plain RuntimeError.
ALLOCATION_FAILURES = ("can't allocate memory", "not enough memory", "out of memory", "std::bad_alloc")
ADVICE_ON_DIVERGENCE = "Try lower learning rates, or see whether the game gives a reward that is not finite."


class ConfigError(ValueError):
    """A request that cannot be carried out as written."""


class OptionError(ConfigError):
    """One option has a value that cannot be used."""

    def __init__(self, option: str, problem: str) -> None:
        super().__init__(option, problem)
        self.option = option
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.option} {self.problem}"


class RunError(RuntimeError):
    """A run could not be continued, saved or read."""


class DivergedError(RunError):
    """Every seed's weights became non-finite."""

    def __str__(self) -> str:
        return f"every seed's weights turned non-finite by step {self.args[0]}. {ADVICE_ON_DIVERGENCE}"


class OutOfMemoryError(RunError):
    """Memory ran out. The message names what to lower."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training; the run in `path` can be resumed."""

    def __init__(self, signal_number: int, path: Path) -> None:
        super().__init__(signal_number, path)
        self.signal_number = signal_number
        self.path = path

    def __str__(self) -> str:
        return f"signal {self.signal_number} stopped the run in {self.path}"


def suggestion(word: object, choices: Iterable[str]) -> str:
    """Name the valid choice nearest to `word`, then all of them."""
    names = list(choices)
    lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(str(word).lower(), lower_case, n=1, cutoff=0.3)
    guess = f"Did you mean '{lower_case[nearest[0]]}'? " if nearest else ""
    return f"{guess}Choose from: {', '.join(names)}."


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    """For choices that no type can list, such as a game's agents."""
    if value not in (names := list(choices)):
        raise OptionError(option, f"cannot be {value!r}. {suggestion(value, names)}")


@contextmanager
def naming(section: str) -> Iterator[None]:
    """Name options in errors as the user writes them."""
    try:
        yield
    except OptionError as error:
        prefix = "" if error.option in ("seed", "seeds", "opponents") else f"{section}."
        raise ConfigError(f"{prefix}{error}") from error


def lacks_memory(error: BaseException | None) -> bool:
    """Whether it is a failed allocation, or was raised from one."""
    if error is None:
        return False
    from_torch = isinstance(error, RuntimeError) and not isinstance(error, RunError)
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (from_torch and any(text in str(error) for text in ALLOCATION_FAILURES))
        or lacks_memory(error.__cause__)
    )


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """A failed allocation inside becomes one line, unless an inner block has explained it."""
    try:
        yield
    except Exception as error:
        if lacks_memory(error) and not isinstance(error, OutOfMemoryError):
            raise OutOfMemoryError(f"ran out of memory. {advice}") from error
        raise
