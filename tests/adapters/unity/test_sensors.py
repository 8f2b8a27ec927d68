"""Cameras and grid sensors, as both versions of the C# package send them."""

import pytest
import torch

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.upgrade import upgrade_settings
from tests.adapters.unity.builds import Build
from tests.adapters.unity.test_game import fit
from tests.adapters.unity.test_teams import random_batches

pytestmark = pytest.mark.system


@pytest.fixture(autouse=True)
def _fresh_consent():
    with imports.consent_scope():
        yield


@pytest.mark.parametrize("png", [True, False])
@pytest.mark.parametrize("package", [2, 3])
@pytest.mark.parametrize(("sensor", "channels"), [("CameraSensor", 3), ("GridSensor", 11)])
def test_a_picture_arrives_whole_and_only_a_camera_gets_graphics(tmp_path, sensor, channels, package, png):
    build = Build(tmp_path, sensor=sensor, package=package, png=png)
    game, (batch,) = random_batches(build, 1)
    observation = batch["agents", "observation"]
    seen = game.observation_tree.nested(game.unpack(observation)[:, :, 0].flatten(0, 1))["Pointer_0"]
    (part,) = (part for part in game.observation_tree.parts if part.is_picture)
    planes = seen[sensor].movedim(-1, 1) if part.channels == "last" else seen[sensor]
    action, paid = batch["agents", "action"][:, :, 0].flatten(), batch["next", "agents", "reward"][:, :, 0].flatten()
    expected = torch.zeros(10, channels, 8, 10)
    for row, side in enumerate(torch.where(paid == 1, action, 1 - action)):
        expected[row, -1, :, 5 * side : 5 * side + 5] = 255 if png else 1
    assert torch.equal(planes, expected)
    assert (10 * seen["vector"][:, 0]).round().tolist() == [0, 1, 2, 3, 4] * 2
    assert (observation.dtype == torch.uint8) == png
    draws = sensor == "CameraSensor"
    assert ("-nographics" not in build.values("arguments")[-1][0], build.values("window")[-1]) == (draws, [84] * draws)


@pytest.mark.parametrize(
    "settings", [{"sensor": "CameraSensor", "needs_graphics": True}, {"sensor": "GridSensor", "package": 2}]
)
def test_an_agent_learns_from_a_picture_alone(tmp_path, settings):
    """Chance earns the Pointer 2.5 of 5."""
    build = Build(tmp_path, arenas=8, vector=False, **settings)
    run = fit(build, overrides={"trainer.max_steps": 25, "evaluation.every": 0}, seed=100)
    assert run.evaluate(32)["eval/return/Pointer_0"][0] > 4.3


def test_a_build_that_crashes_with_and_without_graphics_shows_both_failures(tmp_path):
    with pytest.raises(lm.RunError, match=r"(?s)NullReference.*also failed with graphics.*NullReference"):
        random_batches(Build(tmp_path, fault="raise"), 1)


def test_an_earlier_run_goes_on_without_the_pictures(tmp_path):
    env = upgrade_settings({"format": 1, "game": "unity", "env": {"graphics": False}})["env"]
    build = Build(tmp_path, sensor="CameraSensor")
    run = fit(build, overrides={"trainer.max_steps": 1, "env.visual_sensors": env["visual_sensors"]})
    assert run.policy().act({"Pointer_0": [0.1]})["Pointer_0"] in (0, 1)
    assert all("-nographics" in arguments for (arguments,) in build.values("arguments"))
