"""Telling a command's flags from its other words. Which options exist is checked later."""

from collections.abc import Collection
from dataclasses import dataclass, field

from lightning_marl import checks
from lightning_marl.errors import ConfigError

PATH_FLAGS = ("config", "out", "resume", "weights", "sampler")
CHANGES = ("env.", "opponents.")


@dataclass
class Words:
    names: list[str] = field(default_factory=list)
    configs: list[str] = field(default_factory=list)
    callbacks: list[str] = field(default_factory=list)
    flags: dict[str, str] = field(default_factory=dict)
    switches: set[str] = field(default_factory=set)


def split(words: list[str], max_names: int, switches: Collection[str] = (), takes_callbacks: bool = False) -> Words:
    """`help` is always a switch. A flag without a value gets the empty text."""
    found, rest = Words(), list(words)
    while rest:
        word = rest.pop(0)
        flag, equals, value = word.partition("=")
        key = {"-c": "config", "-h": "help"}.get(flag, flag.lstrip("-").replace("-", "_"))
        if not word.startswith("-"):
            if len(found.names) == max_names:
                raise ConfigError(f"unexpected {word!r}. Write options as --env.horizon 50, and lists as 64,64.")
            found.names.append(word)
        elif key in (*switches, "help") and not equals:
            found.switches.add(key)
        else:
            if not equals:
                value = rest.pop(0) if rest and not rest[0].startswith("--") else ""
            if not value and key in PATH_FLAGS:
                raise ConfigError(f"--{key} needs a path.")
            if key == "config":
                found.configs.append(value)
            elif key == "callback" and takes_callbacks:
                found.callbacks.append(value)
            else:
                found.flags[key] = value
    return found


def saved_run_flags(command: str, words: Words, known: Collection[str]) -> tuple[str, dict[str, str], dict[str, str]]:
    """For a command on one saved run: its path, the command's own flags, and those that change the game."""
    changes = {key: value for key, value in words.flags.items() if key.startswith(CHANGES) or key == "sampler"}
    own = {key: value for key, value in words.flags.items() if key not in changes}
    for key in (*own, *["config"] * bool(words.configs)):
        if key not in known:
            choices = [f"--{name}" for name in (*known, "sampler", "env.NAME", "opponents.AGENT")]
            raise ConfigError(f"{command} has no flag --{key}. {checks.suggestion(f'--{key}', choices)}")
    if not words.names:
        raise ConfigError(f"{command} needs a run folder or a checkpoint.")
    return words.names[0], own, changes
