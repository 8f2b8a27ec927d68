"""The game `unity`, as users reach it, against the peer. No test here may use the Editor's own port."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import lightning
import pytest
import torch

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.adapters.external import known_layout
from lightning_marl.adapters.simulator import Layout
from lightning_marl.cli import main
from lightning_marl.data.collector import Collector
from lightning_marl.policies.fixed import UNIFORM, scripted
from tests.adapters.unity.builds import Build, free_port, wait_until
from tests.toys import TOY, Batches

system = pytest.mark.system
SETTINGS = {key: value for key, value in TOY.items() if key != "model.num_envs"} | {"env.timeout": 120}
REPLAY = {"model.rollout_steps": 4, "model.batch_size": 8, "model.updates_per_step": 1, "model.hidden": [8]}
PRIZES = {"resampling-interval": 2, "prize": {"sampler-type": "uniform", "min_value": 2, "max_value": 3}}


@pytest.fixture(autouse=True)
def _fresh_consent():
    with imports.consent_scope():
        yield


def fit(build, algorithm="ippo", overrides=None, **arguments):
    return lm.fit(
        algorithm, "unity", overrides=SETTINGS | {"env.task": str(build.path)} | (overrides or {}), **arguments
    )


def random_segment(build, steps, **options):
    game = lm.make_game("unity", task=str(build.path), timeout=120, **options)
    with game.kept_open():
        players = [scripted(game, UNIFORM, seat) for seat in range(game.num_agents)]
        return Collector(game, lambda: players, [0], game.default_num_envs, steps).collect()[0]


def training_records(build):
    """The last process to start, after those that survey the scene and evaluate step 0."""
    return list(build.records().values())[-1]


@contextmanager
def editor(build):
    """The peer, started by hand as Play would start the Editor. Gives its port."""
    port = free_port()
    with subprocess.Popen([*build.command, "--mlagents-port", str(port)]) as process:
        try:
            yield port
            assert process.wait(120) == 0
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "missing.x86_64"}, "there is none at"),
        ({"task": None, "port": 0}, "port"),
        ({"port": 6000}, "port has no effect"),
        ({"time_scale": 0.5}, "time_scale"),
        ({"arenas": 0}, "arenas"),
        ({"horizon": 0}, "horizon"),
        ({"timeout": 0}, "timeout"),
        ({"base_port": 65_535, "worker_id": 1}, "worker_id"),
        ({"parameters": {"wind": "strong"}}, "parameters.*wind"),
        ({"parameters": {"größe": 1}}, "only ASCII"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(tmp_path, options, message):
    build = Build(tmp_path)
    with pytest.raises(lm.ConfigError, match=message):
        lm.make_game("unity", **{"task": str(build.path)} | options)
    assert not build.records()


@pytest.mark.parametrize(
    ("task", "unused"), [(None, ["graphics", "args", "base_port", "worker_id"]), (Path("game.x86_64"), ["port"])]
)
def test_the_editor_and_a_build_each_leave_options_unused(task, unused):
    with known_layout(Layout(("agent",), ((1,),), (lm.Discrete(2),)).to_plain()):  # so that nothing starts
        assert list(lm.UnityGame(task).unused_options()) == unused


def test_fit_refuses_a_port_for_a_build_before_it_starts(tmp_path):
    build = Build(tmp_path)
    with pytest.raises(lm.ConfigError, match=r"env\.port has no effect"):
        fit(build, overrides={"env.port": 6000})
    assert not build.records()


def test_a_missing_package_gives_the_install_commands(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlagents_envs", None)
    monkeypatch.delitem(sys.modules, "lightning_marl.adapters.unity.descriptors", raising=False)
    with pytest.raises(lm.ConfigError, match=r"mlagents_envs is not installed.*make unity.*--ignore-requires-python"):
        lm.make_game("unity", task=str(Build(tmp_path).path))


def test_help_lists_the_options(capsys):
    assert main(["fit", "ippo", "unity", "--help"]) == 0
    assert "--env.time_scale" in capsys.readouterr().out


def test_a_config_file_alone_launches_nothing(tmp_path):
    build = Build(tmp_path)
    (tmp_path / "theirs.yaml").write_text(f"env:\n  task: {build.path}\n")
    with pytest.raises(lm.ConfigError, match=r"--allow .*game\.x86_64"):
        lm.fit("ippo", "unity", config="theirs.yaml")
    assert not build.records()


@system
@pytest.mark.parametrize("interrupted", [True, False])
def test_a_batch_holds_true_final_observations_and_tells_time_limits_from_endings(tmp_path, interrupted):
    """An observation ends in its episode's age. Arena 1 ends on step 3, and the reset cuts arena 0."""
    batch = random_segment(Build(tmp_path, lengths=[2, 3], interrupted=interrupted, late_restart=True), 4, horizon=9)
    following = batch["next"]

    def ages(view):
        return (10 * view["agents", "observation"][..., 1, 4]).round().tolist()

    assert ages(batch) == [[0, 1, 0, 0], [0, 1, 2, 0]]
    assert following["done"][..., 0].tolist() == [[0, 1, 1, 0], [0, 0, 1, 0]]
    assert following["counted"][..., 0].tolist() == [[0, 1, 0, 0], [0, 0, 1, 0]]
    assert following["terminated"][..., 0].tolist() == [[0, not interrupted, 0, 0], [0, 0, not interrupted, 0]]
    assert ages(following) == [[1, 2, 1, 1], [1, 2, 3, 1]]


@system
def test_an_agent_that_ends_early_is_masked_and_sent_zeros(tmp_path):
    build = Build(tmp_path, arenas=1, lengths=[4], pointer_length=2, continuous=True)
    batches = Batches()
    fit(build, "maddpg", REPLAY | {"model.rollout_steps": 8, "trainer.max_steps": 2}, callbacks=[batches])
    batch = batches.batches[0][0, 0]
    assert batch["agents", "mask"].T.tolist() == [[1, 1, 0, 0] * 2, [1] * 8]
    assert not batch["next", "agents", "reward"][~batch["agents", "mask"]].any()
    records = training_records(build)
    pointer, seeker = (torch.tensor([each["action"] for each in records if each.get("agent") == k]) for k in (1, 0))
    assert (pointer[:8, 0] != 0).tolist() == [True, True, False, False] * 2
    torch.testing.assert_close(pointer[:8], batch["agents", "action"][:, 0, :1])
    torch.testing.assert_close(seeker[:8], batch["agents", "action"][:, 1])


@system
def test_check_plays_the_scene_and_explains_a_fault(tmp_path):
    build = Build(tmp_path)
    options = {"task": str(build.path), "horizon": 6, "timeout": 120}
    findings = lm.check_game("unity", **options)
    assert "2 episodes terminated" in findings[0][1]
    assert [verdict for verdict, _ in findings] == ["ok", "skipped", "skipped"]
    build.change(fault="nan")
    with pytest.raises(lm.RunError, match="NaN"):
        lm.check_game("unity", **options)
    assert not build.running()


@system
def test_a_build_is_launched_as_ml_agents_launches_it(tmp_path):
    build = Build(tmp_path, arenas=None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        launch = {"env.num_areas": 3, "env.args": ["--level", 7], "env.base_port": port - 2, "env.worker_id": 2}
        run = fit(build, overrides=launch | {"trainer.max_steps": 1})
    assert run.config["model"]["num_envs"] == 3
    assert (build.values("capture_frame_rate"), build.values("target_frame_rate")) == ([[60]] * 3, [[-1]] * 3)
    for (arguments,) in build.values("arguments"):
        assert arguments[-2:] == ["--level", "7"]
        assert port < int(arguments[arguments.index("--mlagents-port") + 1]) < port + 100


@system
def test_one_arena_can_hold_all_the_agents(tmp_path):
    game = lm.make_game("unity", task=str(Build(tmp_path).path), arenas=1, timeout=120)
    assert game.agents == ("Pointer_0", "Pointer_1", "Seeker_0", "Seeker_1")
    assert (game.observation_shapes, [space.size for space in game.action_spaces]) == (
        [(2,), (2,), (5,), (5,)],
        [2, 2, 6, 6],
    )


@system
@pytest.mark.parametrize(
    ("algorithm", "continuous", "overrides", "margin"),
    [
        ("ippo", False, {"trainer.max_steps": 40}, 4),
        (
            "maddpg",
            True,
            {"trainer.max_steps": 25, "model.rollout_steps": 5, "model.batch_size": 64, "model.gamma": 0.5},
            2.5,
        ),
    ],
)
def test_a_trained_policy_clearly_beats_random_play(tmp_path, algorithm, continuous, overrides, margin):
    """Over 5 steps, chance earns 2.5 + 5 of a possible 5 + 10; with continuous actions, 3.9 of 10."""
    build = Build(tmp_path, arenas=8, continuous=continuous, late_restart=True)
    run = fit(build, algorithm, overrides | {"evaluation.every": 0}, seed=100)
    chance = run.evaluate(64, overrides={"opponents.Pointer_0": "uniform", "opponents.Seeker_0": "uniform"})
    trained = run.evaluate(64)
    assert chance["eval/team_return"][0] == pytest.approx(3.9 if continuous else 7.5, abs=0.8)
    assert trained["eval/team_return"][0] > chance["eval/team_return"][0] + margin
    assert not build.running()


@system
@pytest.mark.parametrize(
    ("settings", "flatten", "space"),
    [
        ({"hybrid": True}, False, lm.Product((3, 2), lm.Box(2))),
        ({"idle_branches": [4, 4]}, False, lm.Product((3, 2, 4, 4))),
        ({"idle_branches": [4, 4]}, True, lm.Discrete(96)),
    ],
)
def test_unity_gets_every_part_of_an_action_that_the_batch_holds(tmp_path, settings, flatten, space):
    """The peer itself refuses a masked choice."""
    build = Build(tmp_path, arenas=1, **settings)
    action = random_segment(build, 30, flatten=flatten)["agents", "action"][0, :, 1]
    if flatten:
        expected = torch.stack(torch.unravel_index(action, (3, 2, 4, 4)), 1)
    else:
        expected = torch.cat(space.split(action)[::-1], 1)
    sent = torch.tensor([each["action"] for each in training_records(build) if each.get("agent") == 0])
    torch.testing.assert_close(sent, expected, check_dtype=False)
    assert (sent.float().std(0) > 0).all()
    assert lm.make_game("unity", task=str(build.path), flatten=flatten).action_spaces == [lm.Discrete(2), space]


@system
def test_a_scene_with_mixed_actions_and_a_grid_is_learned(tmp_path):
    """Over 5 steps, chance earns the Seeker 6.9 of 15, and the best choices with a constant number 12.5."""
    build = Build(tmp_path, arenas=8, hybrid=True, sensor="GridSensor", png=False)
    overrides = {"trainer.max_steps": 45, "model.rollout_steps": 20, "evaluation.every": 0}
    scores = fit(build, overrides=overrides, seed=100).evaluate(64)
    assert scores["eval/return/Seeker_0"][0] > 12.8
    assert scores["eval/return/Pointer_0"][0] > 4.3


@system
def test_no_op_prefill_and_the_sampler_act_from_the_first_step_and_the_sampler_resumes(tmp_path):
    build = Build(tmp_path, lengths=[4], continuous=True)
    warm_up = {"model.warmup_frames": 16, "model.warmup_policy": "noop", "trainer.max_steps": 3}
    run = fit(build, "maddpg", REPLAY | warm_up | {"sampler": PRIZES, "env.parameters": {"wind": 0.5, "prize": 9}})
    records = training_records(build)
    moved = [any(record["action"]) for record in records if "action" in record]
    assert moved == [False] * 32 + [True] * 16
    assert [record["time_scale"] for record in records if "time_scale" in record] == [20]
    resets = [record["reset"] for record in records if "reset" in record]
    first, second = (reset["prize"] for reset in resets)
    assert {reset["wind"] for reset in resets} == {0.5}
    assert 2 <= min(first, second) < max(first, second) <= 3
    assert run.metrics["train/tuned/prize"].dropna().tolist() == pytest.approx([first, second])

    with pytest.warns(UserWarning, match="Resumed at step 3 with new episodes"):
        resumed = lm.resume(run.path, overrides={"trainer.max_steps": 4})
    assert any("new episodes" in note for note in resumed.summary["notes"])
    third = resumed.metrics["train/tuned/prize"].dropna().iloc[-1]
    assert third != pytest.approx(first)
    assert 2 <= third <= 3


@system
def test_each_seed_gets_whole_scenes_on_ports_of_their_own(tmp_path):
    build, batches = Build(tmp_path, lengths=[2, 3]), Batches()
    short = {"model.num_envs": 4, "trainer.max_steps": 1, "evaluation.episodes": 3}
    fit(build, "iql", REPLAY | short, seeds=2, callbacks=[batches])
    assert batches.batches[0].shape == (2, 4, 4)
    # One surveys the scene, two evaluate and four train.
    assert len({seed for (seed,) in build.values("seed")}) == len(build.records()) == 7
    assert not build.running()


@system
@pytest.mark.parametrize(
    ("settings", "overrides", "seeds", "message"),
    [
        ({}, {"model.num_envs": 5}, 1, "must be a multiple of 2, as the scene has 2 arenas; try 4"),
        ({}, {"trainer.devices": 2}, 1, "must be a multiple of 4, as the scene has 2 arenas on each of 2 devices"),
        ({}, {}, 65, "takes 65 Unity processes"),
        ({}, {"env.arenas": 3}, 1, r"env\.arenas cannot be 3.*These fit: 1, 2"),
        ({"sensor": "GridSensor", "vector": False}, {"env.visual_sensors": False}, 1, "visual_sensors cannot be false"),
        ({"sensor": "CameraSensor"}, {"env.graphics": False}, 1, "graphics cannot be false"),
        ({}, {"env.visual_sensors": False}, 1, "visual_sensors has no effect"),
    ],
)
def test_a_scene_that_cannot_serve_the_request_is_refused_at_the_start(tmp_path, settings, overrides, seeds, message):
    build = Build(tmp_path, **settings)
    with pytest.raises(lm.ConfigError, match=message):
        fit(build, overrides=overrides, seeds=seeds, out="run")
    assert not (tmp_path / "run").exists()
    assert not build.running()


@system
@pytest.mark.parametrize("fault", ["raise", "nan", "shape", "die", "hang"])
def test_a_fault_in_training_leaves_a_whole_checkpoint_and_no_process(tmp_path, fault):
    """Each iteration takes 25 steps, in two scenes at once; the survey and the evaluation take fewer."""
    build = Build(tmp_path, fault=fault, fault_at=60)
    overrides = {"model.rollout_steps": 25, "model.num_envs": 4, "checkpoint.every": 1, "trainer.max_steps": 4}

    class Impatient(lightning.Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if fault == "hang" and module.iteration == 2:
                for scene in module.collector.external.simulator._scenes.values():
                    scene.engine.timeout = scene.engine._communicator._timeout = 1

    with pytest.raises(lm.RunError, match="Unity"):
        fit(build, "iql", REPLAY | overrides | {"evaluation.every": 0}, out="run", callbacks=[Impatient()])
    assert not build.running()
    run = lm.load("run")
    assert run.summary["status"] == "failed"
    checkpoint = torch.load(run.path / "checkpoints/last.ckpt", weights_only=True)
    assert checkpoint["global_step"] == 2
    assert all(tensor.isfinite().all() for tensor in checkpoint["state_dict"].values())
    if fault == "die":
        build.change()
        with pytest.warns(UserWarning, match="Resumed at step 2 with new episodes"):
            assert lm.resume("run").summary["steps"] == 4


@system
def test_play_and_evaluate_run_in_real_time_and_draw_when_asked(tmp_path):
    build, shown, lines = Build(tmp_path), Build(tmp_path, "shown"), []
    run = fit(build, overrides={"trainer.max_steps": 1, "env.time_scale": 50, "sampler": PRIZES})
    assert build.values("time_scale") == [[50]] * 3
    assert all("-nographics" in arguments for (arguments,) in build.values("arguments"))

    assert run.policy().act({"Pointer_0": [1.0, 0.0]})["Pointer_0"] in (0, 1)
    assert len(build.records()) == 3
    run.evaluate(2)
    assert (build.values("time_scale")[-1], build.values("target_frame_rate")[-1]) == ([1], [60])
    run.evaluate(2, overrides={"env.time_scale": 10})
    assert build.values("time_scale")[-1] == [10]

    watched = {"env.task": str(shown.path), "env.graphics": True}
    assert lm.play(run.path, episodes=3, resample_probability=0, overrides=watched, report=lines.append) is None
    assert len(lines) == 3
    assert len({line.partition("prize")[2] for line in lines}) == 1
    assert (shown.values("time_scale")[-1], "-nographics" in shown.values("arguments")[-1][0]) == ([1], False)
    assert not build.running() + shown.running()


@system
def test_the_editor_connects_once_and_evaluation_borrows_it(tmp_path, capsys):
    build, batches = Build(tmp_path), Batches()
    with editor(build) as port:
        overrides = SETTINGS | REPLAY | {"env.port": port, "trainer.max_steps": 4, "evaluation.every": 2}
        run = lm.fit("iql", "unity", overrides=overrides, callbacks=[batches])
    assert capsys.readouterr().err.count("Press Play") == 1
    assert run.metrics["eval/episode_length"].dropna().tolist() == [5] * 3
    ages = torch.cat([batch["agents", "observation"][0, 0, :, 0, 1] for batch in batches.batches])
    counts = torch.cat([batch["step_count"][0, 0, :, 0] for batch in batches.batches])
    assert (10 * ages).round().tolist() == counts.tolist() == [0, 1, 2, 3, 4, 0, 1, 2] * 2


@system
def test_the_editor_refuses_a_second_seed_and_stays_connected_for_another_try(tmp_path):
    build = Build(tmp_path)
    with editor(build) as port:
        overrides = SETTINGS | {"env.port": port, "trainer.max_steps": 1}
        with pytest.raises(lm.ConfigError, match=r"takes 1 seed, 1 device and model\.num_envs 2; got 2, 1 and 2"):
            lm.fit("ippo", "unity", seeds=2, overrides=overrides)
        assert lm.fit("ippo", "unity", overrides=overrides).summary["frames"] == 10


@system
def test_two_devices_each_train_on_a_scene_of_their_own(tmp_path):
    build = Build(tmp_path)
    run = fit(build, overrides={"trainer.devices": 2, "model.num_envs": 4, "trainer.max_steps": 2})
    assert run.summary["frames"] == 40
    # Besides the surveys' 0, one seed is common to both evaluations.
    assert len({seed for (seed,) in build.values("seed")} - {0}) == 3
    wait_until(lambda: not build.running())
