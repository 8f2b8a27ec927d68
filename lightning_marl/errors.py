"""The errors that users can act on. The command line prints them without a traceback."""

from pathlib import Path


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


class IdleOptionError(OptionError):
    """An option was changed although the other settings leave it without effect."""


class RunError(RuntimeError):
    """A run could not be continued, saved or read."""


class DivergedError(RunError):
    """Every seed's weights became non-finite."""

    def __str__(self) -> str:
        return f"every seed's weights turned non-finite by step {self.args[0]}. Try lower learning rates."


class Interrupted(KeyboardInterrupt):
    """A signal stopped training; the run in `path` can be resumed."""

    def __init__(self, signal_number: int, path: Path) -> None:
        super().__init__(signal_number, path)
        self.signal_number = signal_number
        self.path = path

    def __str__(self) -> str:
        return f"signal {self.signal_number} stopped the run in {self.path}"
