"""The words of the commands that work on any number of runs."""

from collections.abc import Mapping
from typing import Any

from lightning_marl import checks
from lightning_marl.cli.flags import Words, split
from lightning_marl.errors import ConfigError

GAME_FLAG = "env.NAME"


def study_words(command: str, arguments: list[str], hints: Mapping[str, object]) -> Words:
    words = split(arguments, max_names=len(arguments))
    if "help" in words.switches:
        return words
    refuse_unknown_flags(command, words, hints)
    if not words.names:
        taken = "".join(f" {text!r} was read as the value of --{key}." for key, text in words.flags.items() if text)
        raise ConfigError(f"{command} needs run folders, checkpoints, or a folder of runs.{taken}")
    return words


def refuse_unknown_flags(command: str, words: Words, hints: Mapping[str, object], advice: str = "") -> None:
    """`GAME_FLAG` among the hints admits every option of a game."""
    for key in (*words.flags, *["config"] * bool(words.configs)):
        if (GAME_FLAG if key.startswith("env.") else key) not in hints:
            choices = checks.suggestion(f"--{key}", [f"--{name}" for name in hints])
            raise ConfigError(f"{command} has no flag --{key}. {choices}{advice}")


def read_options(words: Words, hints: Mapping[str, object]) -> dict[str, Any]:
    """The flags as Python arguments. Names are split at commas alone, as they may hold anything else."""
    from lightning_marl.settings.values import Typed, read_flags

    changes = {key: Typed(text) for key, text in words.flags.items() if key.startswith("env.")}
    lists = {
        key: [name.strip() for name in text.split(",")]
        for key, text in words.flags.items()
        if hints.get(key) == list[str]
    }
    rest = {key: text for key, text in words.flags.items() if key not in changes and key not in lists}
    return read_flags(rest, hints) | lists | ({"overrides": changes} if changes else {})
