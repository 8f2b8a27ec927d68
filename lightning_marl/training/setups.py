"""From a request to a setup that a Trainer can run."""

from pathlib import Path

from lightning_marl.errors import naming
from lightning_marl.runs.run import Run
from lightning_marl.settings.begun import Begun
from lightning_marl.settings.catalogue import Flat
from lightning_marl.settings.cli import Setup
from lightning_marl.settings.flags import Overrides
from lightning_marl.settings.opponents import Snapshot
from lightning_marl.settings.request import Choice, Paths, Request
from lightning_marl.settings.sources import Source
from lightning_marl.training.checks import check_trainer
from lightning_marl.training.trainer import build_trainer


def setup_from(
    algorithm: Choice | None,
    game: str | type | None,
    config: Paths,
    overrides: Overrides | Source,
    saved: Flat | None = None,
    held: dict[str, Snapshot] | None = None,
    begun: Begun | None = None,
) -> Setup:
    """`saved` are the whole settings of a run that goes on, and take the place of `config`."""
    sources = config if saved is None else [Source("the run", "saved", saved)]
    request = Request(algorithm, game, sources, overrides, [each["settings"] for each in (held or {}).values()])
    setup = Setup(request, lambda path: Run(path)._snapshot, held, resumed=saved is not None, begun=begun)
    trainer = build_trainer(setup, Path())
    with naming("model"):
        check_trainer(trainer, setup.model)
    return setup
