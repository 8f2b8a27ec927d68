from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl.functional import capacity


def test_the_limits_of_a_control_group_and_its_parents_are_found_in_either_version():
    limits = {"job/step/memory.max": "max", "job/memory.max": 2048, "other/memory.max": 1}
    limits |= {"memory/memory.limit_in_bytes": 4096}  # a container sees its own group as the root
    for name, limit in limits.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{limit}\n")
    Path("groups").write_text("5:cpu:/other\n4:memory:/docker/abc\n0::/job/step\n")
    assert capacity.group_limits(Path("groups"), Path()) == [4096, 2048]
    assert capacity.group_limits(Path("absent"), Path()) == []


def test_a_jobs_limit_counts_rather_than_the_machines_memory(monkeypatch):
    monkeypatch.setattr(capacity, "group_limits", lambda: [2**29])
    capacity.require_memory("cpu", 4, weights=2**22, batch=2**25, buffer=2**26)
    with pytest.raises(lm.ConfigError, match=r"0\.8 GiB.*0\.5 GiB.*model\.buffer_size"):
        capacity.require_memory("cpu", 4, weights=2**22, batch=2**25, buffer=2**27)
