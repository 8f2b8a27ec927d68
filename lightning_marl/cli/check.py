"""lightning-marl check"""

from lightning_marl.cli.words import read_words
from lightning_marl.settings import catalogue
from lightning_marl.settings.flags import split_words
from lightning_marl.training.startup import importing

USAGE = """\
usage: lightning-marl check ENV [--env.NAME VALUE]

Plays a game at random, and tests it against what the trainer assumes. It stops at the first fault.
ENV is a name from lightning-marl list, or your own class, as in my.py:MyGame. Name one to see its options here."""


def options_help(arguments: list[str]) -> str:
    if not (names := split_words(arguments)[0]):
        return ""
    with importing():
        from lightning_marl.settings.games import game_settings

    entry = catalogue.game(catalogue.named(names[0]))
    return game_settings(entry.load(), entry.settings, {}).help("env")


def run(arguments: list[str]) -> None:
    needs = "a game, as in: lightning-marl check my.py:MyGame"
    (name,), options = read_words("check", arguments, {}, needs, ["env.NAME"])
    entry = catalogue.game(catalogue.named(name))

    with importing():
        from lightning_marl.evaluation.checking import findings
        from lightning_marl.settings.games import changed_game, game_settings, interface

    game = changed_game(entry.load(), game_settings(entry.load(), entry.settings, options["overrides"]))
    for status, text in findings(game):
        print(f"{status:<8} {text}", flush=True)
    limit = "no time limit" if game.guesses_horizon or game.horizon is None else f"a horizon of {game.horizon}"
    print(f"\n{entry.name} keeps the contract: {interface(game)}, and {limit}.")
