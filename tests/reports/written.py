"""Run folders with known results, written without training."""

import json
from pathlib import Path

from lightning_marl.runs.folder import RunFolder
from lightning_marl.settings.catalogue import nest
from lightning_marl.upgrade import FORMAT

STEPS = (0, 5, 10)


def write_run(
    path, scores, seed=0, algorithm="gda", status="finished", diverged=(), agents="ab", settings=None, summary=None
):
    """The first agent's return rises evenly from 0 to each seed's score, which is its NashConv; the second's is 1."""
    folder, steps = RunFolder(Path(path)), STEPS if status == "finished" else STEPS[:-1]
    usual = {"algorithm": algorithm, "game": "ipd", "seed": seed, "seeds": len(scores), "env.horizon": 50}
    folder.write_config(
        nest({"format": FORMAT} | usual | {"model.lr": 0.1, "trainer.max_steps": STEPS[-1]} | (settings or {}))
    )
    folder.write_summary(
        {"status": status, "steps": steps[-1], "evaluated_step": steps[-1], "headline": [], "notes": []}
        | {"modes": {"returns": "sampled"}, "labels": {}}
        | (summary or {})
    )
    rows = [
        {
            "step": step,
            "frames": 100 * step,
            "seconds": step,
            "seed": k,
            "train/diverged": int(k in diverged and step > 0),
        }
        | {f"eval/return/{agents[0]}": score * step / STEPS[-1], f"eval/return/{agents[1]}": 1}
        | {"eval/team_return": score * step / STEPS[-1] + 1, "train/entropy/a": 1 / (1 + step)}
        | {"exact/nash_conv": score}
        for step in steps
        for k, score in enumerate(scores, seed)
    ]
    folder.metrics.path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder.path
