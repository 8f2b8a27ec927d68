"""Starting a run from another's weights. With rates of 0, a run ends as it started."""

import shutil

import pytest
import torch

import lightning_marl as lm
from lightning_marl.cli import main
from lightning_marl.training.fit import start_from_weights
from lightning_marl.training.setups import setup_from
from tests.algorithms.replay_parts import SMALL_RUN, small_fit
from tests.toys import saved_state, toy_fit, train

FROZEN = {"model.lr": 0, "model.critic_lr": 0, "trainer.max_steps": 1}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return small_fit("maddpg", seed=3, seeds=2, out=tmp_path_factory.mktemp("source"))


def started(algorithm, path, game="spread", **overrides):
    setup = setup_from(algorithm, game, (), SMALL_RUN | {"weights": path} | overrides)
    start_from_weights(setup)
    return setup.model


def test_the_command_loads_a_bare_checkpoint_into_networks_and_targets_and_starts_at_step_0(source, capsys):
    shutil.copy(source.path / "checkpoints/last.ckpt", "bare.ckpt")
    flags = [f"--{key}={value}" for key, value in (SMALL_RUN | FROZEN | {"model.hidden": "6,5"}).items()]
    assert main(["fit", "maddpg", "spread", "--weights=bare.ckpt", "--seed=3", "--seeds=2", "--out=new", *flags]) == 0
    assert "Started from the weights of bare.ckpt: reward_unit, actor, critic" in capsys.readouterr().out
    old, new = saved_state(source), saved_state(lm.load("new"))
    # Training changes a critic's units even at a rate of 0, so it is compared before the first step.
    loaded = started("maddpg", "bare.ckpt", seed=3, seeds=2).state_dict()
    for name, state in (("actor.weights", new), ("critic.network.weights", loaded)):
        assert not torch.equal(old[f"target_{name}"], old[name])
        assert torch.equal(state[name], old[name])
        assert torch.equal(state[f"target_{name}"], old[name])
    assert lm.load("new").summary["steps"] == 1


@pytest.mark.parametrize(("seed", "seeds", "rows"), [(4, 1, [1]), (4, 3, [1, 0, 1]), (5, 1, [0]), (0, 2, [1, 0])])
def test_a_seed_gets_the_same_weights_alone_as_in_company(source, seed, seeds, rows):
    model = started("maddpg", source.path, seed=seed, seeds=seeds)
    assert torch.equal(model.actor.weights, saved_state(source)["actor.weights"][rows])


def test_a_seed_that_diverged_is_refused_and_the_others_are_not(source):
    checkpoint = torch.load(source.path / "checkpoints/last.ckpt", weights_only=True)
    checkpoint["state_dict"]["diverged"][1] = True
    torch.save(checkpoint, "half.ckpt")
    assert not started("maddpg", "half.ckpt", seed=3).diverged.any()
    with pytest.raises(lm.ConfigError, match="include a seed that diverged"):
        started("maddpg", "half.ckpt", seed=4)


def test_networks_that_do_not_fit_start_afresh(source):
    model, fresh = started("ddpg", source.path, seed=3), setup_from("ddpg", "spread", (), SMALL_RUN | {"seed": 3}).model
    assert torch.equal(model.actor.weights, saved_state(source)["actor.weights"][:1])
    assert torch.equal(model.critic.network.weights, fresh.critic.network.weights)
    assert "critic" not in model.run_info.notes[-1].rpartition(":")[2]


def test_a_gradient_method_starts_from_another_on_another_game_without_rounding():
    old = toy_fit("lola", "ipd", {"trainer.precision": 64, "env.horizon": 4})
    settings = {"trainer.precision": 64, "env.horizon": 4, "model.lr": 0, "trainer.max_steps": 1}
    new = toy_fit("gda", "imp", settings, weights=old.path)
    assert saved_state(old)["actor.weights"].any()
    assert torch.equal(saved_state(new)["actor.weights"], saved_state(old)["actor.weights"])


def test_input_statistics_and_curiosity_come_along():
    options = {"model.input_norm": "batch", "model.curiosity": "rnd"}
    old = small_fit(overrides=options)
    new, saved = started("iql", old.path, seed=8, **options).state_dict(), saved_state(old)
    assert saved["q.network.standardiser.mean"].any()
    for name in (name for name in new if "optimizer." not in name):
        assert torch.equal(new[name], saved[name.removeprefix("target_")]), name
    with pytest.raises(lm.ConfigError, match=r"their q is .* on standardised inputs, and this run needs .* on raw"):
        started("iql", old.path, **{"model.input_norm": "none"})


def test_weights_from_raw_inputs_go_on_seeing_raw_inputs():
    raw = small_fit("maddpg", overrides={"model.input_norm": "none"})
    model = started("maddpg", raw.path, seed=8)
    assert torch.equal(train(model, 1).actor.standardiser(inputs := 9 * torch.ones(1, 3, 2, 18)), inputs)


@pytest.mark.parametrize(
    ("algorithm", "game", "overrides", "message"),
    [
        ("iql", "spread", {}, "their q is missing"),
        ("maddpg", "spread", {"model.hidden": [6, 4]}, "their actor is .*6 → 5 → 5.* needs .*6 → 4 → 5"),
        ("maddpg", "spread", {"model.activation": "tanh"}, "relu.* needs .*tanh"),
        ("maddpg", "spread", {"env.actions": "continuous"}, r"actions Discrete\(size=5\), but this game has .*Box"),
        ("maddpg", "tag", {}, "play 3 agents .* has 4 agents"),
        ("maddpg", "spread", {"weights": "nowhere"}, "there is no run at nowhere"),
    ],
)
def test_weights_that_cannot_act_here_are_refused_before_anything_is_written(
    source, tmp_path, algorithm, game, overrides, message
):
    with pytest.raises(lm.ConfigError, match=message):
        small_fit(algorithm, game, {"weights": source.path} | overrides)
    assert not (tmp_path / "runs").exists()
