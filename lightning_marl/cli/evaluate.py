"""lightning-marl evaluate"""

import json
import math

from lightning_marl.cli.words import GAME_CHANGES, read_words
from lightning_marl.errors import ConfigError
from lightning_marl.options import Count
from lightning_marl.training.startup import importing

USAGE = """\
usage: lightning-marl evaluate RUN [options]

Plays fresh episodes with every seed of a run folder or a checkpoint, and prints each agent's return.

  --episodes N      per seed (default: 1024, or in an external environment as many as the run's own evaluation)
  --greedy BOOL     play the likeliest action, or sample (default: as in the run's own evaluation)
  --env.NAME VALUE  change an option of the game
  --evaluation.steps N, --evaluation.burn_in N
                    how many steps of a continuing game are scored, and after how many
  --sampler FILE    use another sampler, or null for none
  --opponents.AGENT NAME
                    let uniform, a strategy of the game or another run play that seat
  --best_response N also train a PPO agent for N iterations in each seat, and show what it gains
  --json            print every metric as JSON instead
  --out FILE        also write that JSON to a file, or if it ends in .csv a row per seed and episode"""
HINTS = {"episodes": int, "greedy": bool | None, "out": str, "best_response": Count, "json": bool}


def run(arguments: list[str]) -> None:
    (path,), options = read_words("evaluate", arguments, HINTS, "a run folder or a checkpoint", GAME_CHANGES)

    with importing():
        from lightning_marl.cli.results import evaluation_table
        from lightning_marl.files import expanded, write_atomically
        from lightning_marl.runs.run import load
        from lightning_marl.runs.run_files import protect_runs
        from lightning_marl.training.responses import best_response

    out, as_json = options.pop("out", None), options.pop("json", False)
    if out is not None and expanded(out).is_dir():
        raise ConfigError(f"--out takes a file, and {out} is a folder.")
    iterations, is_changed = (
        options.pop("best_response", None),
        options["overrides"] or options.get("greedy") is not None,
    )
    if iterations and (is_changed or (out or "").lower().endswith(".csv")):
        raise ConfigError("--best_response judges the run as it was trained, and has no rows for a CSV file.")
    saved = load(path)
    if out is not None:
        protect_runs(expanded(out), saved.path)
    by_episode = saved.episodes(**options) if out is not None and out.lower().endswith(".csv") else None
    results = saved.evaluate(**options)
    if iterations is not None:
        size = {key: options[key] for key in options.keys() & {"episodes"}}
        responses = best_response(path, **size, overrides={"trainer.max_steps": iterations}).filter(like="response/")
        results[responses.columns] = responses
    rows = [{name: _finite(value) for name, value in row.items()} for row in results.to_dict("records")]
    seeds = [{"seed": row.pop("seed"), "status": row.pop("status"), "metrics": row} for row in rows]
    text = json.dumps({"run": path, **results.attrs, "seeds": seeds}, indent=2)
    print(text if as_json else evaluation_table(results))
    if out is not None:
        content = f"{text}\n" if by_episode is None else by_episode.to_csv(index=False)
        write_atomically(expanded(out), content.encode())


def _finite(value: object) -> object:
    """JSON has neither NaN nor infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
