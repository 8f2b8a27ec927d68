"""What a GPU needs, as far as it shows without one. `make gpu-check` does the rest."""

import pytest
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy

import lightning_marl as lm
from lightning_marl.runs.checkpoints import read_checkpoint
from lightning_marl.training.launcher import loopback_interface
from lightning_marl.training.strategy import BACKENDS, among_ranks
from lightning_marl.upgrade import CHECKPOINT_KEY
from tests.algorithms.contract import toy_algorithm, toy_request
from tests.toys import plain_trainer, toy_fit, train


def test_episodes_the_buffer_and_opponents_move_with_the_model():
    algorithm, game, overrides = toy_request("masql")
    saved = lm.fit(algorithm, game, overrides=overrides | {"trainer.max_steps": 2})
    model = train(toy_algorithm("masql", **{"opponents.agent_1": str(saved.path)}), 2).to("meta")
    assert model.collector.collect()["agents", "action"].is_meta
    assert model.buffer.newest(1)["agents", "action"].is_meta
    assert (model.collector.collected, len(model.buffer)) == (3, 64)


def test_a_line_up_moves_with_its_members():
    model = train(toy_algorithm("reasoning_lineup"), 2).to("meta")
    assert all(member.buffer.newest(1)["agents", "action"].is_meta for member in model.members)


def test_the_device_is_recorded_and_resuming_on_another_is_not_silent(recwarn):
    run = toy_fit("gda", "pennies", {"trainer.max_steps": 1})
    run = lm.resume(run.path, overrides={"trainer.max_steps": 2})
    assert run.summary["device"] == "cpu"
    assert not any("resumed on" in text for text in [*run.summary["notes"], *map(str, recwarn)])

    checkpoint = read_checkpoint(last := run.path / "checkpoints/last.ckpt")
    assert checkpoint[CHECKPOINT_KEY]["device"] == "cpu"
    checkpoint[CHECKPOINT_KEY]["device"] = "cuda (Some GPU)"
    torch.save(checkpoint, last)
    with pytest.warns(UserWarning, match=r"Some GPU\) up to step 2, and resumed on cpu") as warned:
        run = lm.resume(run.path, overrides={"trainer.max_steps": 3})
    assert {str(each.message) for each in warned} & set(run.summary["notes"])


def test_another_kind_of_accelerator_is_refused_with_a_remedy_that_works():
    model = lm.GDA(lm.make_game("pennies"))
    model.trainer = plain_trainer(1, strategy=SingleDeviceStrategy("mps"))
    with pytest.raises(lm.ConfigError, match="accelerator='cpu'"):
        model.setup("fit")


def test_more_devices_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(lm.ConfigError, match=r"trainer\.devices.*trainer\.accelerator"):
        toy_fit(overrides={"trainer.devices": 2, "trainer.accelerator": "auto"})


@pytest.mark.parametrize(("device", "fails", "waits"), [("cuda", True, 0), ("cuda", False, 1), ("cpu", True, 1)])
def test_a_rank_that_failed_does_not_wait_for_nccl_to_shut_down(device, fails, waits, monkeypatch):
    """The group is gloo's, under the name that it would have on that device."""
    distributed, shutdowns = torch.distributed, []
    destroy = distributed.destroy_process_group
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback_interface())
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    monkeypatch.setattr(distributed, "get_backend", lambda: BACKENDS[device])
    monkeypatch.setattr(distributed, "destroy_process_group", lambda: shutdowns.append(destroy()))
    if fails:
        with pytest.raises(ZeroDivisionError), among_ranks():
            divmod(1, 0)
    else:
        with among_ranks():
            distributed.barrier()
    assert (len(shutdowns), distributed.is_initialized()) == (waits, False)
