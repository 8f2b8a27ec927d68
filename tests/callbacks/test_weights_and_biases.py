import json
import struct

import pytest
from wandb.proto.wandb_internal_pb2 import Record

import lightning_marl as lm
from tests.toys import toy_fit

BLOCK, HEADER = 32768, 7


def records(path):
    """A .wandb file is blocks of fragments, each with a checksum, a length and a type."""
    data, position, pending = path.read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        if (left := BLOCK - position % BLOCK) < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def items(entries):
    return {entry.key or ".".join(entry.nested_key): json.loads(entry.value_json) for entry in entries}


def test_one_offline_run_with_config_means_spreads_and_figures(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    run = toy_fit(overrides={"wandb.name": "a: [b]", "wandb.tags": ["x"]}, seeds=3)
    run = lm.resume(run.path, overrides={"trainer.max_steps": 8, "recording.plots": True})
    parts = [list(records(path)) for path in sorted(run.path.glob("wandb/offline-run-*/*.wandb"))]
    starts = [record.run for part in parts for record in part if record.HasField("run")]
    assert len(parts) == 2
    assert {(start.run_id, start.display_name) for start in starts} == {
        ((run.path / "wandb/run_id").read_text(), "a: [b]")
    }
    assert items(starts[-1].config.update)["model"] == run.config["model"]

    history = [items(record.history.item) for part in parts for record in part if record.HasField("history")]
    curve = {
        row["step"]: (row["exact/nash_conv"], row["exact/nash_conv_std"]) for row in history if "exact/nash_conv" in row
    }
    expected = run.metrics.groupby("step")["exact/nash_conv"].agg(["mean", "std"]).dropna()
    assert list(curve) == [0, 3, 6, 8]
    assert [x for pair in curve.values() for x in pair] == pytest.approx(expected.to_numpy().ravel().tolist())
    image = history[-1]["plots/rewards.path"]
    assert any(run.path.glob(f"wandb/offline-run-*/files/{image}"))
    assert all(any(record.HasField("exit") for record in part) for part in parts)
