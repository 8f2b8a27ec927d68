"""Asking again for a run that has begun, as a sweep and `auto_resume` do. Defaults may have changed since."""

import hashlib
from dataclasses import dataclass

from lightning_marl.settings.catalogue import Flat
from lightning_marl.settings.origin import BUDGETS
from lightning_marl.settings.sources import Source

# No preset sets these, so they are always the request's own.
NEVER_KEPT = ("algorithm", "game", "seed", "seeds", "weights", "sampler", "callbacks", "opponents", "wandb")
NEVER_KEPT_TRAINER = ("trainer.logger", "trainer.accelerator", "trainer.devices", "trainer.num_nodes")


def request_digests(chosen: Flat) -> dict[str, str]:
    """The options that the user has set, each with a digest of its value as written."""
    return {key: hashlib.sha256(repr(value).encode()).hexdigest()[:16] for key, value in chosen.items()}


@dataclass(frozen=True)
class Begun:
    """A run's resolved `settings`, and the `request_digests` that it began with, if its folder has them."""

    settings: Flat
    request: dict[str, str]

    def around(self, sources: list[Source], request: dict[str, str]) -> list[Source]:
        """The request's own sources, with the saved values that go under them and over them."""
        under, over = (Source("the run", "saved", values) for values in (self._kept(request), self._unchanged(request)))
        return [under, *sources, over]

    def _kept(self, request: dict[str, str]) -> Flat:
        """The saved values of the options that the user set neither then nor now."""
        # An entry, such as env.arguments.N, stands for its whole option.
        chosen = {".".join(key.split(".")[:2]) for key in (*self.request, *request)}
        chosen |= {*self.request, *request, *NEVER_KEPT_TRAINER}
        kept = {
            key: value
            for key, value in self.settings.items()
            if key not in chosen and key.partition(".")[0] not in ("format", *NEVER_KEPT)
        }
        return {BUDGETS: [self.settings["trainer.max_steps"]]} | kept

    def _unchanged(self, request: dict[str, str]) -> Flat:
        """The saved values of the model's options that are written as before. Presets fill in a line-up's entries."""
        same = (key for key, digest in request.items() if self.request.get(key) == digest)
        return {key: self.settings[key] for key in same if key.startswith("model.") and key in self.settings}
