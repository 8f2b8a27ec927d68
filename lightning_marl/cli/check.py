"""lightning-marl check"""

from lightning_marl.cli.fit_help import section_help
from lightning_marl.cli.flags import split
from lightning_marl.errors import ConfigError
from lightning_marl.settings import catalogue

USAGE = """\
usage: lightning-marl check ENV [--env.NAME VALUE]

Plays a game at random, and tests it against what the trainer assumes. It stops at the first fault.
ENV is a name from lightning-marl list, or your own class, as in my.py:MyGame. Name one to see its options here."""


def run(arguments: list[str]) -> None:
    words = split(arguments, max_names=1)
    name = catalogue.named(words.names[0]) if words.names else None
    entry = catalogue.game(name) if name else None
    if "help" in words.switches:
        print(USAGE, *([section_help("env", entry.class_path, entry.settings)] if entry else ()), sep="\n\n")
        return
    for key in (*words.flags, *["config"] * bool(words.configs)):
        if not key.startswith("env."):
            raise ConfigError(f"check has no flag --{key}. It takes the game's options, as --env.NAME VALUE.")
    if name is None or entry is None:
        raise ConfigError("check needs a game, as in: lightning-marl check my.py:MyGame")

    from lightning_marl.evaluation.checking import findings
    from lightning_marl.settings.games import game_class, interface, make_game, read_changes
    from lightning_marl.settings.values import Typed

    flags = {key: Typed(value) for key, value in words.flags.items()}
    game = make_game(name, **read_changes(game_class(name), flags, catalogue.nest(entry.settings).get("env", {})))
    for status, text in findings(game):
        print(f"{status:<8} {text}", flush=True)
    limit = "no time limit" if game.guesses_horizon else f"a horizon of {game.horizon}"
    print(f"\n{entry.name} keeps the contract: {interface(game)}, and {limit}.")
