"""Writes a release's tiny runs, what it makes of them, and its manual's programs. In the release's checkout, run:

    python -m tests.released.write tests/released/format_N

The folder is never written again: it stands for the files that users of that release hold.
"""

import contextlib
import gzip
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path

import lightning

import lightning_marl as lm
from lightning_marl.callbacks import Schedule
from tests.manual import example_files, only_blocks, page_files
from tests.released.behaviour import exact_values, latest_step, model_behaviour, plain_model, run_behaviour

ROOT = Path(lm.__file__).parents[1]
STEPS = 3
MAX_BYTES = 3_000_000
TINY = {
    "seed": 3,
    "seeds": 2,
    "model.num_envs": 4,
    "trainer.max_steps": STEPS,
    "trainer.log_every_n_steps": STEPS,
    "trainer.enable_progress_bar": False,
    "trainer.accelerator": "cpu",
    "evaluation.episodes": 4,
    "recording.plots": False,
}
GOODS = "own_code.my_game:PublicGoods"
GAMES = {
    GOODS: {"num_agents": 2},
    "coin": {"grid_size": 3, "horizon": 4},
    "escape_room": {},
    "ipd": {"horizon": 4},
    "lq": {},
    "pettingzoo": {"task": "mpe2.simple_spread_v4", "arguments": {"N": 2, "max_cycles": 4}},
    "spread": {"num_agents": 2, "horizon": 4, "actions": "force"},
}
SMALL = {"hidden": [6]}
MLP, TABLE = SMALL | {"policy": "mlp"}, {"policy": "table"}
GIFTS = SMALL | {"gift_hidden": [6]}
REPLAY = SMALL | {"rollout_steps": 3, "updates_per_step": 2, "batch_size": 8, "buffer_size": 24}
STEIN = REPLAY | {"particles": 4, "value_particles": 2}
CURIOUS = {"curiosity_hidden": 8, "curiosity_features": 4}
SAMPLER = {"resampling-interval": 2, "damping": {"sampler-type": "uniform", "min_value": 0.1, "max_value": 0.4}}

# The algorithm, the game, the model's options, and any other settings.
RUNS = {
    "gda_adam": ("gda", GOODS, SMALL),
    "gda_rmsprop": ("gda", "ipd", MLP | {"optimizer": "rmsprop"}),
    "gda_sgd_table": ("gda", "ipd", TABLE | {"optimizer": "sgd"}),
    "gda_conv": ("gda", "coin", SMALL | {"policy": "conv", "conv_filters": 2}),
    "gda_lstm": ("gda", GOODS, {"policy": "lstm", "hidden": [4], "rollout_steps": 3}),
    "gda_conv_lstm": ("gda", "coin", {"policy": "conv_lstm", "hidden": [3], "conv_filters": 2}),
    "mavpg": ("mavpg", GOODS, SMALL),
    "mavpg_two_rules": ("mavpg", GOODS, SMALL | {"rule": ["rcgd", "gda"], "lr": [0.01, 0.3]}),
    "cgd_unscaled": ("cgd", GOODS, SMALL | {"lr": 0.3, "critic_target": "td0"}),
    "copg_linear": ("copg", "lq", SMALL | {"policy": "linear", "lr": 0.01}),
    "lola_rms": ("lola", GOODS, SMALL | {"rms": True, "lookahead_lr": 0.1}),
    "lola_table": ("lola", "ipd", TABLE),
    "sos_exact": ("sos", "ipd", TABLE | {"exact": True, "table_std": 1}),
    "lola_dice": ("lola_dice", GOODS, SMALL),
    "alignment_traces": ("advantage_alignment", GOODS, SMALL | {"trace_decay": 0.6, "share_weights": True}),
    "ippo_continuous": ("ippo", "spread", SMALL | {"share_weights": True}),
    "mappo_clock": ("mappo", GOODS, SMALL | {"critic_clock": True, "minibatches": 2}),
    "lio": ("lio", "escape_room", GIFTS),
    "lio_ac": ("lio_ac", "escape_room", GIFTS, {"seeds": 1}),
    "lio_decentralized": ("lio_decentralized", "escape_room", GIFTS, {"seeds": 1}),
    "pg": ("pg", "escape_room", SMALL),
    "gift_discrete": ("gift_discrete", "escape_room", SMALL),
    "gift_continuous": ("gift_continuous", "escape_room", GIFTS),
    "inequity_aversion": ("inequity_aversion", "escape_room", SMALL),
    "iql_icm": ("iql", "ipd", REPLAY | CURIOUS | {"curiosity": "icm"}),
    "iql_count": ("iql", GOODS, REPLAY | {"curiosity": "count", "joint_curiosity": True}, {"seeds": 1}),
    "maddpg_rnd": ("maddpg", GOODS, REPLAY | CURIOUS | {"curiosity": "rnd", "input_norm": "batch"}),
    "matd3_sampler": ("matd3", "spread", REPLAY, {"sampler": SAMPLER, "seeds": 1}),
    "ddpg_tom": ("ddpg_tom", "spread", REPLAY, {"seeds": 1}),
    "masac": ("masac", "spread", REPLAY, {"seeds": 1}),
    "masql": ("masql", "spread", STEIN, {"seeds": 1}),
    "gr2": ("gr2", "spread", STEIN | {"particle_stride": 2}, {"seeds": 1}),
    "rommeo": ("rommeo", "spread", REPLAY, {"seeds": 1}),
    "agpf": ("agpf", "spread", STEIN, {"seeds": 1}),
    "lineup": ("lineup", "ipd", REPLAY | {"methods": ["iql", "maddpg"]}),
    "saved_opponent": ("gda", GOODS, SMALL, {"opponents.agent_1": "lola_rms"}),
    "scripted_opponent": ("gda", "ipd", TABLE, {"opponents.agent_1": "tit_for_tat"}),
    "external": ("ippo", "pettingzoo", SMALL, {"seeds": 1}),
    "from_classes": ("lightning_marl:MAVPG", "lightning_marl:CoinGame", SMALL, {"env": GAMES["coin"], "seeds": 1}),
    "own_algorithm": ("own_code.my_algorithm:Prosocial", GOODS, {}, {"callbacks": ["own_code.my_callback:WorstSeed"]}),
    "stopped": ("gda", GOODS, SMALL, {"trainer.max_steps": STEPS + 1, "lr.end": 0.001, "trainer.precision": 64}),
    "two_processes": ("maddpg", "ipd", REPLAY, {"trainer.devices": 2}),
}
# Only with three agents does it matter in which order a network lists the others. Just the checkpoints are kept.
NORMALISED = {"input_norm": "batch"}
THREE_AGENTS = {
    "matd3": REPLAY | NORMALISED,
    "ddpg_tom": REPLAY,
    "masac": REPLAY,
    "masql": STEIN,
    "gr2": STEIN,
    "rommeo": REPLAY,
    "lineup": REPLAY | NORMALISED | {"methods": ["maddpg", "ddpg_tom", "rommeo"]},
}
# Checkpoints of a plain Trainer: the class, the game and the model's options.
PLAIN = {
    "GDA_defaults": ("GDA", GOODS, {}),
    "MAVPG_defaults": ("MAVPG", GOODS, {}),
    "MAVPG_lola": ("MAVPG", GOODS, SMALL | {"rule": "lola", "num_envs": 4}),
    "MAVPG_table": ("MAVPG", "ipd", TABLE | {"rule": "cgd", "num_envs": 4}),
    "PPO_continuous": ("PPO", "spread", SMALL | {"num_envs": 4}),
    "LIO": ("LIO", "escape_room", GIFTS | {"num_envs": 4}),
    "MADDPG": ("MADDPG", "spread", REPLAY | {"num_envs": 4}),
}
SWEEP = {
    "algorithms": {"gda": None, "lola": {"grid": {"model.lookahead_lr": [0.5, 2]}}},
    "games": ["ipd"],
    "seeds": 2,
    "settings": {"env.horizon": 4} | {key: value for key, value in TINY.items() if "." in key},
}


class StopEarly(lightning.Callback):
    def on_train_batch_start(self, trainer, module, *_):
        if module.iteration == STEPS - 1:
            signal.raise_signal(signal.SIGTERM)


def write_run(name, algorithm, game, model, others=None):
    overrides = TINY | {f"model.{key}": value for key, value in model.items()}
    others = dict(others or {})
    overrides |= {f"env.{key}": value for key, value in others.pop("env", GAMES.get(game)).items()} | others
    named = (algorithm, game)
    if name == "from_classes":
        named = (getattr(lm, reference.partition(":")[2]) for reference in named)
    with contextlib.suppress(lm.Interrupted):
        lm.fit(*named, out=name, overrides=overrides, callbacks=[StopEarly()] * (name == "stopped"))
    run = lm.load(name)
    assert run.summary["steps"] == STEPS
    with tempfile.TemporaryDirectory() as scratch:
        continued = latest_step(lm.resume(name, out=scratch, overrides={"trainer.max_steps": STEPS + 1}))
    request = {"algorithm": algorithm, "game": game, "overrides": overrides}
    return {"request": request, "behaviour": run_behaviour(run), "exact": exact_values(run), "continued": continued}


def write_three_agents(name, model):
    others = {"env": GAMES["spread"] | {"num_agents": 3}, "seeds": 1, "model.warmup_frames": 0}
    record = write_run(name, name, "spread", model, others)
    Path(name, "checkpoints/last.ckpt").rename(f"{name}.ckpt")
    shutil.rmtree(name)
    return {key: record[key] for key in ("request", "behaviour")}


def write_plain(name, kind, game, options):
    request = {"class": kind, "game": game, "env": GAMES[game], "model": options}
    model, quiet = plain_model(request), {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_steps=STEPS, accelerator="cpu", callbacks=[Schedule("lr", 0.001)], **quiet)
    trainer.fit(model)
    trainer.save_checkpoint(f"{name}.ckpt")
    return {"request": request, "behaviour": model_behaviour(model)}


def write_sweep():
    Path("sweep.yaml").write_text(json.dumps(SWEEP, indent=2) + "\n")
    cells = lm.sweep("sweep.yaml", out="sweep", workers=1)
    for leftover in ("sweep/report", "sweep/logs"):
        shutil.rmtree(leftover)
    return {cell.cell: {"exact": exact_values(lm.load(cell.path))} for cell in cells.itertuples()}


def write_manual(folder):
    """The examples, and the blocks of each page."""
    files = {path: only_blocks(path.read_text()) for path in page_files(ROOT)}
    for path, text in (files | {path: path.read_text() for path in example_files(ROOT)}).items():
        if text:
            copy = folder / path.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text)


def write_records(name, records):
    """JSON with a line per record."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(record)}" for key, record in records.items())
    Path(f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


def tidy(folder):
    for pattern in ("**/.lock", "**/previous.ckpt", "**/*.pyc"):
        for path in folder.glob(pattern):
            path.unlink()
    private = [str(folder), sys.prefix, str(Path.home()) + os.sep, tempfile.gettempdir() + os.sep, socket.gethostname()]
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        assert not [text for text in private if len(text) > 3 and text.encode() in content], path
        if len(content) > MAX_BYTES:  # count tables, which are nearly all zeros
            path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(content, mtime=0))
            path.unlink()
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) < MAX_BYTES


def main(folder):
    os.environ["WANDB_MODE"] = "disabled"
    for part in ("own_code", "folders", "plain", "three_agents"):
        (folder / part).mkdir(parents=True)
    # A run names a file by its full path, but a package's module by its name.
    for name in ("my_game.py", "my_algorithm.py", "my_callback.py"):
        shutil.copy(ROOT / "examples" / name, folder / "own_code")
    sys.path.append(str(folder))
    lm.allow("own_code")
    with contextlib.chdir(folder / "folders"):
        runs = {name: write_run(name, *request) for name, request in RUNS.items()}
    with contextlib.chdir(folder / "plain"):
        plain = {name: write_plain(name, *request) for name, request in PLAIN.items()}
    with contextlib.chdir(folder / "three_agents"):
        three = {name: write_three_agents(name, model) for name, model in THREE_AGENTS.items()}
    with contextlib.chdir(folder):
        for name, records in {"folders": runs, "plain": plain, "three_agents": three, "sweep": write_sweep()}.items():
            write_records(name, records)
    write_manual(folder)
    tidy(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
