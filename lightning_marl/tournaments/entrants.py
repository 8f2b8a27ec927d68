"""Who takes part in a tournament, and in which seats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, get_args

from lightning_marl import imports
from lightning_marl.algorithms.lineup import Lineup
from lightning_marl.algorithms.mavpg import Rule
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError, suggestion
from lightning_marl.files import expanded
from lightning_marl.networks.sharing import Sharing
from lightning_marl.policies.fixed import script_names
from lightning_marl.policies.policy import Policy
from lightning_marl.runs.run import Run
from lightning_marl.settings import catalogue
from lightning_marl.settings.catalogue import Flat
from lightning_marl.settings.cli import SettingsCLI
from lightning_marl.settings.labels import departures, require_labels
from lightning_marl.settings.opponents import fixed_seats
from lightning_marl.settings.request import LINEUP, Request
from lightning_marl.training.quiet import quiet_lightning

Given = str | Path | Run | type
MAX_ENTRANTS = 30  # Their pairs must fit into one sweep.


@dataclass(frozen=True)
class Entrant:
    """A method, a config file, a script or a saved run.

    Attributes:
        label: what flags, folders and tournament.csv call it.
        name: what a run's settings call it.
        config: what its config file sets.
        given_title: what the user wants tables and figures to call it.
    """

    label: str
    name: str
    kind: Literal["method", "config", "script", "run"]
    config: Flat = field(default_factory=dict, compare=False)
    given_title: str | None = field(default=None, compare=False)

    @property
    def learns(self) -> bool:
        return self.kind in ("method", "config")

    @property
    def method(self) -> str:
        """The algorithm that `fit` knows it by. Some rules have no name of their own there."""
        return "mavpg" if self.implied else str(self.config.get("algorithm", self.name))

    @property
    def implied(self) -> Flat:
        return {"model.rule": self.name} if self.name in get_args(Rule) - catalogue.entries("alg").keys() else {}

    def policies(self, game: Game, seats: Sequence[int], seeds: Sequence[int]) -> list[Policy]:
        """Those of a script or a saved run."""
        names = {game.agents[seat]: self.name for seat in seats}
        return fixed_seats(game, names, seeds, game.dtype, lambda path: Run(path)._snapshot)


def read_entrants(given: Sequence[Given], game: Game, game_name: str | None = None) -> list[Entrant]:
    """A config file that names another game than `game_name` is refused."""
    if not 2 <= len(given) <= MAX_ENTRANTS:
        raise ConfigError(f"a tournament takes 2 to {MAX_ENTRANTS} entrants; got {len(given)}.")
    entrants: list[Entrant] = []
    for entrant in (_entrant(each, game, game_name) for each in given):
        if any(entrant.label == other.label or entrant.name == other.name for other in entrants):
            raise ConfigError(f"two entrants are called {entrant.label}. Each also meets itself, so list it once.")
        entrants.append(entrant)
    return entrants


def with_titles(entrants: Sequence[Entrant], labels: Sequence[str]) -> list[Entrant]:
    require_labels(labels, [entrant.label for entrant in entrants])
    return [replace(entrant, given_title=label) for entrant, label in zip(entrants, labels, strict=True)]


def titles(entrants: Sequence[Entrant], chosen: Mapping[Entrant, Flat]) -> dict[str, str]:
    """By label, what tables and figures call each. A variant says so, if the options `chosen` for it make one."""

    def title(entrant: Entrant, is_short: bool) -> str:
        name = Path(entrant.label).stem if is_short and entrant.kind == "config" else entrant.label
        options = {key: x for key, x in chosen.get(entrant, {}).items() if key not in entrant.implied}
        return entrant.given_title or name + (departures(options) if options else "")

    short = [title(each, is_short=True) for each in entrants]
    return {each.label: title(each, short.count(own) == 1) for each, own in zip(entrants, short, strict=True)}


def sides(game: Game) -> tuple[list[int], list[int]]:
    """The seats of the row and of the column: the two teams if there are two, or else the first seat and the rest."""
    if game.num_agents < 2:
        raise ConfigError("a tournament needs a game of two or more agents. To compare methods on this one, use sweep.")
    teams = Sharing(game.agents, "team").members
    return (teams[0], teams[1]) if len(teams) == 2 else ([0], list(range(1, game.num_agents)))


def _entrant(given: Given, game: Game, game_name: str | None) -> Entrant:
    """A script's name wins over a method's, and that over a folder's."""
    methods = list(dict.fromkeys([*catalogue.entries("alg"), *get_args(Rule)]))
    methods.remove(LINEUP)
    if isinstance(given, str) and given in script_names(game):
        return Entrant(given, given, "script")
    if isinstance(given, str) and given in methods:
        return Entrant(given, given, "method")
    if isinstance(given, str | Path) and str(given).endswith((".yaml", ".yml")):
        try:
            return Entrant(str(given), str(expanded(given).absolute()), "config", _read_config(given, game_name))
        except ConfigError as error:
            raise ConfigError(f"{given} cannot enter: {error}") from error
    path = given.path if isinstance(given, Run) else given
    if not isinstance(path, type):
        is_code = isinstance(path, str) and catalogue.is_reference(path) and not path.endswith(".ckpt")
        if isinstance(path, Path) or (path and expanded(path).exists()) or ("/" in path and ":" not in path):
            return Entrant(str(path), str(Run(path).path.absolute()), "run")
        if not is_code:
            kinds = "a method, a config file, a script of this game or a saved run"
            raise ConfigError(
                f"the entrant {path!r} is not {kinds}. {suggestion(path, [*methods, *script_names(game)])}"
            )
    reference = catalogue.named(path)
    catalogue.algorithm(reference)
    return Entrant(imports.label(reference), reference, "method")


def _read_config(path: str | Path, game_name: str | None) -> Flat:
    """Its algorithm and its settings, checked as `fit --config` would check them."""
    request = Request(None, game_name, path, {})
    if not request.algorithm:
        raise ConfigError("it names no algorithm. Give a file that fit --config takes, such as a search's best.yaml.")
    if issubclass(catalogue.algorithm(request.algorithm).load(), Lineup):
        raise ConfigError("it holds a line-up, and an entrant is one method.")
    with quiet_lightning():
        settings = SettingsCLI(request).chosen
    if settings.get("weights"):
        raise ConfigError("it sets weights, but every method learns from scratch. Remove that line.")
    return {"algorithm": request.algorithm} | settings
