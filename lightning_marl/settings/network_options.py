"""The options of a user's networks, from their signatures."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lightning_marl.networks.custom import CustomModule, has_options
from lightning_marl.options import members
from lightning_marl.settings.networks import KEYS, references
from lightning_marl.settings.sources import OptionTable


def add_networks(table: OptionTable, settings: Mapping[str, Any]) -> None:
    """An option such as model.network.width for each further argument of the networks that `settings` name."""
    for key in KEYS:
        # A user's algorithm may lack the option, or mean something else by it.
        if key not in table or not {str, dict[str, Any]} <= {*members(table[key].hint)}:
            continue
        table[key] = replace(table[key], hint=str | None)
        if reference := references(settings).get(key):
            factory: Any = CustomModule.named_by(key, reference).factory
            if has_options(factory):
                supplied = list(inspect.signature(factory).parameters)[:2]
                table.add_class(key, factory, skip={*supplied, "observation_shape", "outputs"})
