"""Run folders that a crash, a bad disk or a user has changed."""

import random
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.runs.checkpoints import DamagedCheckpointError, read_checkpoint
from lightning_marl.training.quiet import quiet_lightning
from tests.toys import StopAt
from tests.training.faults.runs import METHODS, assert_nothing_lost, fit

LAST, METRICS = Path("run/checkpoints/last.ckpt"), Path("run/metrics.jsonl")


def crash_at(step):
    return [StopAt(step, lambda: 1 / 0)]


@pytest.fixture(scope="module", params=METHODS)
def originals(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with quiet_lightning():
        fit(request.param, folder / "unbroken")
        with pytest.raises(ZeroDivisionError):
            fit(request.param, folder / "run", callbacks=crash_at(5))
    return request.param, folder


@pytest.fixture
def method(originals):
    """With `unbroken`, and a `run` that crashed after its checkpoints of steps 2 and 4. Both have been moved."""
    shutil.copytree(originals[1], ".", dirs_exist_ok=True)
    return originals[0]


@pytest.mark.parametrize("damage", ["truncated", "flipped", "missing"])
def test_a_damaged_checkpoint_falls_back_aloud(damage, method):
    content = bytearray(LAST.read_bytes())
    weights = max(torch.load(LAST)["state_dict"].values(), key=torch.numel)
    content[content.index(weights.numpy().tobytes())] ^= 1
    LAST.unlink() if damage == "missing" else LAST.write_bytes(content if damage == "flipped" else content[:500])
    with pytest.warns(UserWarning, match=r"Using .*previous\.ckpt"), pytest.raises(ZeroDivisionError):
        lm.resume("run", callbacks=crash_at(5))
    # The whole one was kept, and the damaged one dropped.
    assert read_checkpoint(LAST.with_name("previous.ckpt"))["global_step"] == 2
    lm.resume("run")
    assert_nothing_lost("run", "unbroken")


@pytest.mark.parametrize("originals", ["ippo"], indirect=True)
def test_no_flipped_bit_of_the_archives_directory_goes_unnoticed(method):
    whole, content, chance = read_checkpoint(LAST), LAST.read_bytes(), random.Random(0)
    entry = content.rindex(b"PK\x01\x02", 0, content.rindex(b"data/2"))  # that of one tensor; no checksum covers it
    flips = [(entry + offset, bit) for offset in range(46) for bit in (3, 4)]
    for place, bit in flips + [(chance.randrange(len(content)), chance.randrange(8)) for _ in range(40)]:
        LAST.write_bytes(content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :])
        try:
            loaded = read_checkpoint(LAST)
        except DamagedCheckpointError:
            continue
        assert_close(loaded["state_dict"], whole["state_dict"], rtol=0, atol=0)


def test_a_run_without_a_whole_checkpoint_is_left_as_it_is(method):
    for path in LAST.parent.iterdir():
        path.write_bytes(b"")
    rows = METRICS.read_bytes()
    with pytest.raises(lm.RunError, match=r"last\.ckpt is not a whole checkpoint"):
        fit(method, auto_resume=True)
    assert METRICS.read_bytes() == rows


@pytest.mark.filterwarnings("ignore:.*has a hole at line")
@pytest.mark.parametrize(
    ("tear", "whole_rows"),
    [
        (lambda rows: rows + b'{"step": 6, "fra', 8),
        (lambda rows: rows[:-20], 7),  # a row that resuming will not compute again
        (lambda rows: rows + bytes(100) + b'"seed": 1}\n', 8),
    ],
)
def test_a_torn_last_line_of_metrics(tear, whole_rows, method):
    METRICS.write_bytes(tear(METRICS.read_bytes()))
    assert len(lm.load("run").metrics) == whole_rows
    lm.resume("run")
    assert_nothing_lost("run", "unbroken")


def test_a_finished_run_is_mended_too(method):
    shutil.copytree("unbroken", "copy")
    torn = Path("copy/metrics.jsonl")
    torn.write_bytes(torn.read_bytes()[:-20])
    for name in ("summary.json", "checkpoints/last.ckpt"):
        Path(f"copy/{name}.partial").write_text("half")
    with pytest.warns(UserWarning, match="finished at step 6"):
        fit(method, "copy", auto_resume=True)
    assert_nothing_lost("copy", "unbroken")


def test_auto_resume_continues_only_the_same_run(method):
    config = Path("run/config.yaml").read_bytes()
    with pytest.raises(lm.ConfigError, match=r"seed cannot change from 0 to 1 on resuming\. Choose another --out"):
        fit(method, changes={"seed": 1}, auto_resume=True)
    with pytest.raises(lm.ConfigError, match="auto_resume needs --out"):
        fit(method, None, auto_resume=True)
    assert Path("run/config.yaml").read_bytes() == config
    with pytest.raises(ZeroDivisionError):
        fit(method, auto_resume=True, callbacks=crash_at(5))
    fit(method, auto_resume=True, callbacks=crash_at(4))  # which it has passed
    assert_nothing_lost("run", "unbroken")
