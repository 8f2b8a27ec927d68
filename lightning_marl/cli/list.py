"""lightning-marl list"""

from lightning_marl.errors import ConfigError
from lightning_marl.settings import catalogue

USAGE = "usage: lightning-marl list\n\nShows the algorithms and games that fit accepts."


def run(arguments: list[str]) -> None:
    if arguments:
        raise ConfigError(f"list takes no arguments; got {arguments[0]!r}.")
    groups = {"Algorithms": catalogue.entries("alg"), "Games": catalogue.entries("env")}
    width = max(len(name) for entries in groups.values() for name in entries) + 2
    for title, entries in groups.items():
        print(title, *(f"  {name:<{width}}{entry.description}" for name, entry in entries.items()), "", sep="\n")
    print("See a pair's options with: lightning-marl fit ALG ENV --help")
    print("Name a class of your own as in: lightning-marl fit ippo my.py:MyGame")
