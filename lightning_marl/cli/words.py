"""The words of the commands other than `fit`."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning_marl.errors import ConfigError, suggestion
from lightning_marl.settings.flags import as_pairs, read_flags, split_words
from lightning_marl.settings.sources import OptionTable, Settings, Source
from lightning_marl.signatures import Option

GAME_CHANGES = ("env.NAME", "opponents.AGENT", "sampler", "evaluation.steps", "evaluation.burn_in")


def read_words(
    command: str, words: Sequence[str], hints: Mapping[str, Any], needs: str, changes: Sequence[str] = ()
) -> tuple[list[str], dict[str, Any]]:
    """The plain words, and the flags as Python arguments. Those that `changes` admits go into `overrides`.

    Args:
        needs: what the plain words are. It starts with "a " if there is only one.
    """
    names, flags = split_words(words, [name for name, hint in hints.items() if hint is bool])
    sections = [change.partition(".")[0] for change in changes]
    overrides = dict(as_pairs([(key, value) for key, value in flags if key.partition(".")[0] in sections]))
    own = [(key, value) for key, value in flags if key.partition(".")[0] not in sections]
    for key in (key for key, _ in own if key not in hints):
        known = [f"--{name}" for name in (*hints, *changes)]
        raise ConfigError(f"{command} has no flag --{key}. {suggestion(f'--{key}', known)}")
    if not names:
        taken = "".join(f" {text!r} was read as the value of --{key}." for key, text in own if text)
        raise ConfigError(f"{command} needs {needs}.{taken}")
    if len(names) > 1 and needs.startswith("a "):
        raise ConfigError(f"unexpected {names[1]!r}. Write options as --env.horizon 50, and lists as 64,64.")
    table = OptionTable()
    table |= {name: Option(hint) for name, hint in hints.items()}
    settings = Settings(table, [Source("flag", "flag", read_flags(table, own))])
    return names, {key: settings.values[key] for key in settings.sources} | (
        {"overrides": overrides} if changes else {}
    )
