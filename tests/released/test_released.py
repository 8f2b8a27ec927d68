"""The runs that released code wrote still open, act as they did, train on and are reported."""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
import yaml

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.callbacks import Schedule
from lightning_marl.functional.streams import Stream, choose
from tests.released.behaviour import exact_values, latest_step, model_behaviour, plain_model, run_behaviour
from tests.toys import plain_trainer

RELEASES = sorted(Path(__file__).parent.glob("format_*"))
# Runs whose next step is meant to differ from the one that their release took, each with the reason.
REPLAY_RUNS = ["iql_icm", "iql_count", "maddpg_rnd", "ddpg_tom", "masac", "masql", "gr2", "rommeo", "agpf", "lineup"]
TRAINS_OTHERWISE = {
    # test_replay_state.py checks what they resume from.
    f"format_1-{name}": "critics learn in standard units, noise is drawn use by use, and rows count from the oldest"
    for name in (*REPLAY_RUNS, "two_processes")
}


def every(kind, system=()):
    """A case for each record of that kind in each release. Those named in `system` start processes."""
    cases = [
        pytest.param(release, name, record, id=f"{release.name}-{name}", marks=[pytest.mark.system] * (name in system))
        for release in RELEASES
        for name, record in json.loads((release / f"{kind}.json").read_text()).items()
    ]
    return pytest.mark.parametrize(("release", "name", "record"), cases)


every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@pytest.fixture(autouse=True)
def own_code(release, monkeypatch):
    monkeypatch.syspath_prepend(release)
    monkeypatch.setenv(imports.VARIABLE, "own_code")


def unpack(release, name):
    """A copy of a run folder, in the test's own folder."""
    folder = Path(shutil.copytree(release / "folders" / name, name))
    for packed in folder.rglob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    return folder


def assert_same(found, recorded):
    assert found.keys() == recorded.keys()
    for name, values in recorded.items():
        assert found[name] == pytest.approx(values, rel=1e-4, abs=2e-5), name


def assert_keeps_rows(run, written):
    """Every number that the release logged is still in the run's metrics."""
    rows = pd.DataFrame(map(json.loads, (written / "metrics.jsonl").read_text().splitlines()))
    pd.testing.assert_frame_equal(run.metrics[rows.columns][: len(rows)], rows, check_dtype=False)


class AtStart(lightning.Callback):
    def __init__(self, look):
        self.look = look

    def on_train_start(self, trainer, module):
        self.seen = self.look(trainer)


@every("folders")
def test_a_run_opens_and_acts_as_it_did(release, name, record):
    run = lm.load(unpack(release, name))
    assert_same(run_behaviour(run), record["behaviour"])
    assert_same(exact_values(run), record["exact"])
    assert_keeps_rows(run, release / "folders" / name)


@every("three_agents")
def test_so_does_a_replay_run_of_three_agents(release, name, record):
    assert_same(run_behaviour(lm.load(release / f"three_agents/{name}.ckpt")), record["behaviour"])


@pytest.fixture(autouse=True)
def released_noise(monkeypatch):
    """Format 1's generator and blocks of steps. Only on its noise can play be compared with the records."""

    def start(stream, seeds, *key, device="cpu", dtype=torch.float32):
        digests = (hashlib.blake2b(repr((seed, *key)).encode(), digest_size=7).digest() for seed in seeds)
        stream.generators = [torch.Generator().manual_seed(int.from_bytes(each)) for each in digests]
        stream.size, stream.dtype = len(seeds), dtype

    def uniform(stream, *shape, dtype=None):
        return torch.stack([torch.rand(shape, generator=x, dtype=dtype or stream.dtype) for x in stream.generators])

    monkeypatch.setattr(Stream, "__init__", start)
    monkeypatch.setattr(Stream, "uniform", uniform)
    monkeypatch.setattr(Stream, "words", lambda stream, n: choose(uniform(stream, n, dtype=torch.float64), 2**31))
    monkeypatch.setattr("lightning_marl.data.collector.BLOCK_STEPS", 10)


@every("folders", system=["two_processes"])
def test_a_run_takes_the_next_step_that_its_release_took(release, name, record):
    """That step depends on its settings, critics, optimisers, schedules and buffer."""
    folder = unpack(release, name)
    steps = lm.load(folder).summary["steps"] + 1
    run = lm.resume(folder, overrides={} if name == "stopped" else {"trainer.max_steps": steps})
    assert (run.summary["steps"], {seed["status"] for seed in run.summary["seeds"]}) == (steps, {"finished"})
    assert_keeps_rows(run, release / "folders" / name)
    found = latest_step(lm.load(folder))
    if f"{release.name}-{name}" not in TRAINS_OTHERWISE:
        assert_same(found, record["continued"])


@every("folders")
def test_a_new_run_with_todays_defaults_starts_from_its_weights(release, name, record):
    request, start = record["request"], AtStart(lambda trainer: trainer.save_checkpoint("start.ckpt"))
    overrides = request["overrides"] | {"trainer.max_steps": 1, "trainer.devices": 1}
    if name == "saved_opponent":
        unpack(release, overrides["opponents.agent_1"])
    weights = unpack(release, name)
    run = lm.fit(request["algorithm"], request["game"], weights=weights, overrides=overrides, callbacks=[start])
    assert {seed["status"] for seed in run.summary["seeds"]} == {"finished"}
    assert_same(run_behaviour(lm.load("start.ckpt")), record["behaviour"])


@every("plain")
def test_a_plain_trainer_resumes_its_checkpoint(release, name, record):
    model, start = plain_model(record["request"]), AtStart(lambda trainer: model_behaviour(trainer.lightning_module))
    plain_trainer(5, callbacks=[Schedule("lr", 0.001), start]).fit(model, ckpt_path=release / f"plain/{name}.ckpt")
    assert_same(start.seen, record["behaviour"])
    assert (model.iteration, model.diverged.any()) == (5, False)
    assert model_behaviour(model) != start.seen


@every_release
@pytest.mark.usefixtures("blank_figures")
def test_one_report_scores_every_run(release):
    runs = [lm.load(unpack(release, folder.name)) for folder in sorted((release / "folders").iterdir())]
    seeds = sum(run.config["seeds"] for run in runs)
    page = lm.report([run.path for run in runs], out="report", crossplay=False)
    assert f"{len(runs)} runs, {seeds} seeds, of which {seeds} scored" in page.read_text()


@every_release
@pytest.mark.usefixtures("blank_figures")
def test_a_sweep_keeps_its_finished_cells_and_reports_them(release):
    shutil.copytree(release / "sweep", "sweep")
    cells, recorded = lm.sweep(release / "sweep.yaml", out="sweep"), json.loads((release / "sweep.json").read_text())
    assert dict(zip(cells["cell"], cells["status"], strict=True)) == dict.fromkeys(recorded, "finished")
    for name, path in zip(cells["cell"], cells["path"], strict=True):
        assert_same(exact_values(lm.load(path)), recorded[name]["exact"])
        assert_keeps_rows(lm.load(path), release / "sweep/cells" / name)
    assert "3 runs, 6 seeds, of which 6 scored" in cells.attrs["report"].read_text()


@every_release
def test_a_sweep_would_train_its_cells_on_under_a_larger_budget(release):
    shutil.copytree(release / "sweep", "sweep")
    plan = yaml.safe_load((release / "sweep.yaml").read_text())
    plan["settings"]["trainer.max_steps"] += 1
    assert lm.sweep(plan, out="sweep", dry_run=True)["status"].tolist() == ["unfinished"] * 3
