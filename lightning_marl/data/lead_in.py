"""Whole episodes from environments that cannot be restarted, and so first play the episode under way to its end."""

from collections.abc import Iterator

import torch

from lightning_marl.data.batches import Columns
from lightning_marl.envs.episodes import align


def without_lead_in(steps: Iterator[Columns]) -> Iterator[Columns]:
    """Each environment's counted episode, moved to the start of the batch and followed by padding."""
    played = list(steps)
    time = torch.arange(1, len(played) + 1, device=played[0]["next", "done"].device)
    done, counted = (torch.stack([step["next", key] for step in played], -1) for key in ("done", "counted"))
    starts, ends = (time * (done & ~counted)).amax(-1), (time * counted).amax(-1)
    # Whatever lies beyond the last step is padding. It allows every action, so that its scores are finite.
    ones = "padding", "step_count", "action_mask"
    padding = {key: torch.full_like(value, key[-1] in ones) for key, value in played[-1].items()}
    shares = {start: starts == start for start in starts.unique().tolist()}
    for t in range(int((ends - starts).max())):
        columns = dict(padding)
        for start, share in shares.items():
            for key, value in (played[start + t] if start + t < len(played) else {}).items():
                columns[key] = torch.where(align(share, value), value, columns[key])
        yield columns
