"""A policy's module and its file act as the policy does."""

import copy
import io
import json
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_map

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.policies.acting import Acting
from lightning_marl.policies.combined import combine
from lightning_marl.policies.exported import as_file, traced
from tests.algorithms.contract import CASES, toy_algorithm
from tests.algorithms.test_heads import Dials
from tests.cli.saved_runs import command, saved_run
from tests.networks.cameras import Beacons
from tests.networks.own import Recurrent
from tests.released.test_released import RELEASES, unpack
from tests.toys import Fixed, Painters, algorithm_class, toy_fit, train

SMALL = {"num_envs": 4, "hidden": [8]}
REPLAY = SMALL | {"rollout_steps": 4, "batch_size": 8, "updates_per_step": 1}
ONE_OF_EACH_CLASS = {algorithm_class(name): case for case, (name, _) in CASES.items()}
WITH_TORCH_ALONE = """
import sys, torch
sys.modules["lightning_marl"] = sys.modules["lightning"] = sys.modules["tests"] = None
for file, calls in torch.load("calls.pt").items():
    module = torch.export.load(file).module()
    for inputs, outputs in calls:
        torch.testing.assert_close(module(*inputs), outputs, rtol=0, atol=1e-5)
"""


class Guesses(Dials):
    def __init__(self):
        super().__init__([lm.Discrete(3), lm.Discrete(4)])

    def step(self, state, action, noise):
        return super().step(state, nn.functional.one_hot(action, 4).to(self.dtype), noise)


class Attentive(nn.Module):
    def __init__(self, observation_shape, outputs):
        super().__init__()
        self.embed, self.norm = nn.Conv2d(observation_shape[0], 4, 1), nn.GroupNorm(2, 4)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
        self.head = nn.Linear(4, outputs)

    def forward(self, observation):
        tokens = self.norm(self.embed(observation)).view(len(observation), 4, -1).mT
        return self.head(self.block(tokens).mean(1))


def room(**options):
    return lm.make_game("escape_room", num_agents=3, **options)


def beacons(picture_size=None, **arguments):
    return lm.PettingZooGame(partial(Beacons, **arguments), **{"picture_size": picture_size} if picture_size else {})


MODELS = {
    "table": lambda: lm.GDA(lm.make_game("ipd", horizon=4), policy="table", table_std=1.0),
    "shared_recurrent": lambda: lm.PPO(
        lm.make_game("adversary", horizon=4), network=Recurrent, share_weights="team", agent_id=True, num_envs=4
    ),
    "attention": lambda: lm.PPO(lm.make_game("coin", horizon=4), network=Attentive, num_envs=4),
    "masked_products": lambda: lm.PPO(Dials(), **SMALL),
    "masked_values": lambda: lm.IQL(Dials([lm.Product((2, 3)), lm.Discrete(4)]), eval_epsilon=0.1, **REPLAY),
    "masked_choices": lambda: lm.PPO(Guesses(), **SMALL),
    "unequal_planes": lambda: lm.MADDPG(Painters(), policy="conv_lstm", **REPLAY),
    "own_units": lambda: lm.MASAC(lm.make_game("beauty", num_agents=3), **REPLAY),
    "rewards": lambda: lm.InequityAversion(room(), **SMALL),
    "gifts": lambda: lm.LIO(room(), **SMALL),
    "chosen_gifts": lambda: lm.DiscreteGifts(room(), **SMALL),
    "unseen_gifts": lambda: lm.DiscreteGifts(lm.make_game("ipd", horizon=4), **SMALL),
    "team": lambda: lm.SteinTeam(lm.make_game("spread", horizon=4, actions="force"), wiring="ccf", **REPLAY),
    "nested": lambda: lm.PPO(beacons(switch=True, blind=True), policy="gru", **SMALL),
    "shrunk": lambda: lm.PPO(beacons(8, shape=(20, 18, 3)), **SMALL),
    "script": lambda: lm.GDA(game := lm.make_game("coin", horizon=4), opponents=[lm.scripted(game, "greedy", 1)]),
}
INPUTS = {
    "shared_recurrent": ("state",),
    "unequal_planes": ("state",),
    "nested": ("state",),
    "rewards": ("state", "rewards"),
    "gifts": ("state", "actions"),
    "chosen_gifts": ("state", "actions"),
}


def saved_policy(model, greedy=None):
    """Actions that have no probabilities are compared with the greedy ones."""
    own = model.policy(greedy if model.game.discrete else True)
    return lm.SavedPolicy(combine([own, *model.opponents]), model.game, 0)


def episode(policy, agent, batch, masked=True):
    """A few steps of made-up inputs for the agent's module, each with what the policy itself answered."""
    game, random, last = policy._game, np.random.default_rng(batch), {}
    actings = {name: Acting(policy._policy, game, seat) for seat, name in enumerate(game.agents)}

    def drawn(example):
        if game.one_hot_observations:
            return np.eye(example.shape[1])[random.integers(example.shape[1], size=batch)]
        if example.ndim == 4 and game.is_external:
            return random.integers(256, size=(batch, *example.shape[1:]), dtype=np.uint8)
        return random.uniform(size=(batch, *example.shape[1:]))

    policy.reset(0)
    for _ in range(3):
        seen, masks = {}, {}
        for (name, acting), space in zip(actings.items(), game.action_spaces, strict=True):
            example = acting.examples["observation"]
            seen[name] = tree_map(drawn, example[name] if acting.is_joint else example)
            masks[name] = np.ones((batch, space.size), bool)
            if masked and sum(lm.Product.of(space).branches) > 1:
                masks[name][np.arange(batch), random.integers(2, size=batch)] = random.uniform(size=batch) < 0.5
        expected = policy.probabilities(seen, masks) if game.discrete else None
        actions, rewards = policy.act(seen, masks), {name: random.normal(size=batch) for name in game.agents}
        policy.reward(rewards)
        inputs = {"observation": seen if actings[agent].is_joint else seen[agent], **last, "mask": masks[agent]}
        yield tree_map(torch.as_tensor, inputs), torch.as_tensor((expected or actions)[agent])
        last = {"rewards": np.stack(list(rewards.values()), 1)}
        if game.discrete:
            last["actions"] = np.stack(list(actions.values()), 1)


def calls(function, policy, agent, masked=True):
    """Checks a function of the agent's inputs in several batch sizes, and returns its inputs and outputs."""
    examples, made = dict(Acting(policy._policy, policy._game, policy.agents.index(agent)).examples), []
    if not masked:
        del examples["mask"]
    for batch in (1, 2, 5):
        held = {name: x[:1].expand(batch, -1) for name, x in examples.items() if name != "observation"}
        for given, expected in episode(policy, agent, batch, masked):
            inputs = tuple((held | given)[name] for name in examples)
            made.append((inputs, output := function(*inputs)))
            if "state" in examples:
                output, held["state"] = output
            assert_close(output, expected, rtol=0, atol=1e-5)
    return made


def reopened(policy, agent):
    acting = Acting(policy._policy, policy._game, policy.agents.index(agent))
    return torch.export.load(io.BytesIO(as_file(traced(acting, takes_mask=True)))).module()


def trained(name):
    with (model := MODELS[name]()).game.kept_open():
        return train(model, 1)


@pytest.mark.parametrize("name", MODELS)
def test_a_step_takes_only_what_it_needs_and_acts_as_the_policy_does(name):
    policy = saved_policy(model := trained(name), greedy=name == "chosen_gifts" or None)
    acting = Acting(policy._policy, model.game, model.game.num_agents - 1)
    assert tuple(acting.examples) == ("observation", *INPUTS.get(name, ()), "mask")
    with torch.no_grad(), acting.alone():
        calls(lambda *inputs: acting(**dict(zip(acting.examples, inputs, strict=True))), policy, policy.agents[-1])


@pytest.mark.system
@pytest.mark.parametrize("name", MODELS)
def test_so_does_its_file(name):
    policy = saved_policy(trained(name), greedy=name == "chosen_gifts" or None)
    calls(reopened(policy, policy.agents[-1]), policy, policy.agents[-1])


@pytest.mark.system
@pytest.mark.parametrize("case", ONE_OF_EACH_CLASS.values())
def test_every_method_can_be_exported(case):
    policy = saved_policy(toy_algorithm(case), greedy=case.startswith("gift") or None)
    calls(reopened(policy, policy.agents[-1]), policy, policy.agents[-1])


@pytest.mark.system
@pytest.mark.parametrize("name", ["gda_conv_lstm", "lio", "iql_icm", "lineup", "saved_opponent", "own_algorithm"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_released_run_can_be_exported(release, name, monkeypatch):
    monkeypatch.syspath_prepend(release)
    monkeypatch.setenv(imports.VARIABLE, "own_code")
    assert name in json.loads((release / "folders.json").read_text())
    run = lm.load(unpack(release, name))
    policy = run.policy(greedy=None if run.policy()._game.discrete else True)
    calls(reopened(policy, policy.agents[-1]), policy, policy.agents[-1])


def test_a_module_is_a_frozen_copy_of_one_agent_with_defaults_for_its_inputs():
    model = trained("shared_recurrent")
    policy, agent = saved_policy(model), model.game.agents[1]
    module = policy.module(agent).eval()
    (observation, state, mask), _ = calls(module, policy, agent)[-3]
    first = module(observation, state, torch.ones_like(mask))
    model.actor.weights.data += 1
    assert_close(module(observation), first)
    assert_close(module(observation, state=module.initial_state(5)), first)
    assert not first[0].requires_grad
    assert max(each.numel() for each in module.parameters()) == model.actor.weights.shape[-1]
    assert_close(copy.deepcopy(module).double()(observation), tuple(x.double() for x in first), rtol=0, atol=1e-5)
    with pytest.raises(TypeError, match="observation, state, mask"):
        module(observation, reward=first[0])
    with pytest.raises(lm.ConfigError, match="agent"):
        policy.module("nobody")
    assert module.to("meta")(observation.to("meta"))[0].is_meta


@pytest.mark.system
def test_a_policy_that_cannot_be_traced_is_named_and_still_acts():
    branching = Fixed([0, 1], lambda seen: seen[..., :2] * 0 + (0.5 if seen.sum() >= 0 else 0))
    policy = lm.SavedPolicy(branching, lm.make_game("ipd"), 0)
    with pytest.raises(lm.RunError, match=r"agent_1.*must not branch"):
        policy.module("agent_1")
    assert policy.probabilities({"agent_1": np.eye(5)})["agent_1"].shape == (5, 2)


def test_the_command_writes_the_seed_that_is_asked_for_and_spares_other_files(capsys, tmp_path_factory):
    run = saved_run("table", tmp_path_factory)
    assert "--out" in command(capsys, f"export {run}", 2).err
    assert "seeds 3 to 4" in command(capsys, f"export {run} --out files --seed 5", 2).err
    printed = command(capsys, f"export {run} --out files --seed 4").out
    assert "agent_1.pt2: observation [batch, 5] -> probabilities [batch, 2]" in printed
    calls(torch.export.load("files/agent_1.pt2").module(), lm.load(run).policy(4), "agent_1", masked=False)
    with zipfile.ZipFile("files/agent_1.pt2") as archive:
        assert not any(str(Path(lm.__file__).parent).encode() in archive.read(name) for name in archive.namelist())
    Path("files/agent_0.pt2").write_text("mine")
    assert "in the way" in command(capsys, f"export {run} --out files", 2).err


class Guarded(Beacons):
    possible_agents = ("../up", "team?a=1")

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], {agent: {"action_mask": np.int8([1, 0])} for agent in self.agents}


@pytest.mark.system
def test_the_files_need_only_torch_and_take_a_mask_where_the_game_has_one(capsys, tmp_path_factory):
    short, made = {"trainer.max_steps": 1}, {}
    with imports.consent_scope():
        runs = {
            "own": (toy_fit("ippo", Guesses, short | {"model.network": Recurrent}).path, True),
            "guarded": (toy_fit("ippo", "pettingzoo", short | {"env.task": Guarded}).path, True),
            "open": (toy_fit("ippo", "pettingzoo", short | {"env.task": Beacons}).path, False),
            "double": (saved_run("matd3", tmp_path_factory), False),
        }
        for name, (path, masked) in runs.items():
            file = command(capsys, f"export {path} --out {name}").out.partition(": ")[0]
            assert Path(file).parent == Path(name)
            policy = lm.load(path).policy()
            made[file] = calls(torch.export.load(file).module(), policy, policy.agents[0], masked)
    torch.save(made, "calls.pt")
    subprocess.run([sys.executable, "-I", "-c", WITH_TORCH_ALONE], check=True)
