"""Brings what earlier releases saved up to today's format. No other module knows the past."""

from typing import Any

FORMAT = 2
CHECKPOINT_KEY = "lightning_marl"


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A run's nested settings, with every value written out whose default or meaning has changed since."""
    if settings.get("format") != 1:
        return settings
    return settings | {"format": 2}


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Upgrade its settings in place, and those of the runs that it holds as opponents."""
    saved = checkpoint[CHECKPOINT_KEY]
    for run in (saved, *saved.get("opponents", {}).values()):
        if run["settings"] is not None:
            run["settings"] = upgrade_settings(run["settings"])
    saved["format"] = FORMAT
