"""A replay run of format 1 trains on otherwise, but from the same rows, moments and networks as it saved."""

import lightning
import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl import imports
from lightning_marl.algorithms.parts.critic import Critic, QCritics
from lightning_marl.algorithms.parts.transitions import Transitions
from lightning_marl.networks.steps import Step
from lightning_marl.upgrade import CHECKPOINT_KEY
from tests.released.test_released import RELEASES, REPLAY_RUNS, unpack
from tests.released.write import THREE_AGENTS

FIRST, HIDDEN = RELEASES[0], 6
# Each method's networks, in the order of their optimisers, and what format 1 gave them side by side. That is the own
# observation (o) or all (O), and the own action (a), the others' (b), all (A), or all with zeros for the own (B).
INPUTS = {
    lm.IQL: {"q": "o"},
    lm.MADDPG: {"actor": "o", "critic": "OA"},
    lm.DDPGOM: {"actor": "oB", "critic": "oA", "opponent_model": "o"},
    lm.MASAC: {"actor": "o", "critic": "Oab"},
    lm.MASQL: {"actor": "oab", "critic": "oab"},
    lm.GR2: {"actor": "ob", "opponent_model": "oab", "critic": "oab"},
    lm.ROMMEO: {"prior": "o", "opponent_model": "o", "actor": "ob", "critic": "oab"},
    lm.SteinTeam: {"actor": None, "critic": "OA"},
}
# The outputs that were about several agents.
OUTPUTS = {
    (lm.DDPGOM, "opponent_model"): "A",
    (lm.MASQL, "actor"): "ab",
    (lm.GR2, "opponent_model"): "b",
    (lm.ROMMEO, "prior"): "bb",
    (lm.ROMMEO, "opponent_model"): "bb",
}
OPTIMIZERS = {"q": "optimizer", "opponent_model": "model_optimizer"}


def learners(model):
    """Each with the prefix of its keys."""
    if isinstance(model, lm.Lineup):
        return [(f"seat_{member.seats[0]}.", member) for member in model.members]
    return [("", model)]


def check_rows(model, saved):
    """Format 1 kept a ring `[seed, row, number]`."""
    game, buffer, old = model.game, model.buffer, saved["filled"]
    steps = Transitions.of(buffer.newest(buffer.capacity), model)
    fields = [steps.rewards, steps.observations, steps.actions, steps.next_observations]
    fields += [steps.legal, steps.next_legal] * game.masks_actions + [steps.terminations[:, :1]]
    rows = torch.cat([field.transpose(1, 2).reshape(*old.shape[:2], -1) for field in fields], -1)
    assert torch.equal(rows, old.roll(-saved["written"], 1))
    assert_close(buffer.reward_moments()[0], steps.rewards.double().mean(-1))


def check_optimizers(model, raw):
    """Wherever a weight has moved to, its moments are with it."""
    ours = [model.curiosity_optimizer] if getattr(model, "curiosity_optimizer", None) else []
    for _, learner in learners(model):
        ours += [getattr(learner, OPTIMIZERS.get(name, f"{name}_optimizer")) for name in INPUTS[type(learner)]]
    old_names = {id(weights): name.replace(".network.", ".") for name, weights in model.named_parameters()}
    for optimizer, saved in zip(ours, raw["optimizer_states"][1:], strict=True):
        states = list(saved["state"].values())
        assert set(optimizer.steps.flatten().tolist()) == {state["step"].item() for state in states}
        old = [torch.cat([raw["state_dict"][old_names[id(weights)]] for weights in optimizer.weights], -1)]
        old += [torch.cat([state[moment] for state in states], -1) for moment in ("exp_avg", "exp_avg_sq")]
        new = [torch.cat(optimizer.weights, -1), optimizer.mean, optimizer.mean_square]
        for before, after in zip(*(torch.stack(x, -1).flatten(0, 1).tolist() for x in (old, new)), strict=True):
            assert set(map(tuple, after)) <= set(map(tuple, before))


def old_outputs(learner, weights, letters, seat, observations, actions):
    """One network of format 1. Agents were listed by their seats. Tensors are `[agent, sample, number]`."""
    everyone = range(len(actions))
    parts = {"o": [observations[seat]], "O": observations, "a": [actions[seat]], "A": actions}
    parts |= {"b": [actions[j] for j in everyone if j != seat], "B": [actions[j] * (j != seat) for j in everyone]}
    x = torch.cat([part for letter in letters for part in parts[letter]], 1)
    first, bias, last = weights.tensor_split([x.shape[1] * HIDDEN, (x.shape[1] + 1) * HIDDEN])
    last = last.view(HIDDEN + 1, -1)
    return getattr(torch, learner.networks.activation)(x @ first.view(-1, HIDDEN) + bias) @ last[:-1] + last[-1]


def in_a_circle(outputs, letters, seat, agents):
    """Today's outputs list the others from the next seat on, and predict no action of one's own."""
    others, circle = [j for j in range(agents) if j != seat], [(seat + k) % agents for k in range(1, agents)]
    owners = {"a": [seat], "b": others, "A": range(agents)}
    old = [(part, j) for part, letter in enumerate(letters) for j in owners[letter]]
    new = [(part, j) for part, letter in enumerate(letters) for j in ([seat] if letter == "a" else circle)]
    blocks = outputs.chunk(len(old), 1)
    return torch.cat([blocks[old.index(each)] for each in new], 1)


def new_outputs(learner, module, letters, step):
    """`[seed, network, sample, output]`."""
    if isinstance(learner, lm.IQL):
        return module.per_action(step)
    if isinstance(learner, lm.SteinTeam):
        return module(step, step.actions.transpose(1, 2).flatten(2)[:, None])[..., None]
    given = {"a": [step.action], "b": [step.others], "A": [step.action, step.others], "B": [step.others]}
    outputs = module(step, *(x for letter in letters[1:] for x in given[letter]))
    if isinstance(module, QCritics):
        outputs = torch.cat(outputs.unbind(), 1)
    return outputs[..., None] if isinstance(module, Critic) else outputs


def check_networks(prefix, learner, state):
    game, generator = learner.game, torch.Generator().manual_seed(0)
    shape = len(learner.seeds), game.num_agents, 20
    observations = 4 * torch.randn(*shape, *game.observation_shape, generator=generator)
    actions = 4 * torch.randn(*shape, game.action_size, generator=generator)
    step = Step(observations, learner.seats, actions=actions)
    if f"{prefix}normaliser.mean" in state:  # Targets had a slow copy of these statistics, and now share them.
        mean, variance = (state[f"{prefix}normaliser.{name}"] for name in ("mean", "variance"))
        observations = (observations - mean) / (variance + 1e-5).sqrt()
    for key in (key for key in state if key.startswith(prefix) and key.endswith(".weights") and "novelty" not in key):
        name = key.removeprefix(prefix).removesuffix(".weights")
        role = type(learner), name.removeprefix("target_")
        if (letters := INPUTS[role[0]][role[1]]) is None:  # A team's sampler shows in how it acts.
            continue
        found = new_outputs(learner, getattr(learner, name), letters, step)
        for seed, rows in enumerate(state[key]):
            for row, weights in enumerate(rows):
                seat = learner.seats[row % len(learner.seats)]
                expected = old_outputs(learner, weights, letters, seat, observations[seed], actions[seed])
                if role in OUTPUTS:
                    expected = in_a_circle(expected, OUTPUTS[role], seat, game.num_agents)
                assert_close(found[seed, row], expected, rtol=1e-4, atol=1e-5 * expected.abs().max().item())


def check_state(model, raw, rank=0):
    check_optimizers(model, raw)
    for prefix, learner in learners(model):
        check_rows(learner, raw[CHECKPOINT_KEY]["ranks"][rank]["algorithm"]["buffer"])
        check_networks(prefix, learner, raw["state_dict"])


@pytest.mark.parametrize("name", [*REPLAY_RUNS, "two_processes", *(f"three_agents/{name}" for name in THREE_AGENTS)])
def test_a_loaded_run_holds_what_was_saved(name, monkeypatch):
    monkeypatch.syspath_prepend(FIRST)
    monkeypatch.setenv(imports.VARIABLE, "own_code")
    path = FIRST / f"{name}.ckpt" if "/" in name else unpack(FIRST, name) / "checkpoints/last.ckpt"
    raw, upgraded = (torch.load(path, weights_only=True) for _ in range(2))
    model = lm.Algorithm.load_from_checkpoint(path)
    model.on_load_checkpoint(upgraded)
    ranks = upgraded[CHECKPOINT_KEY]["ranks"]
    learners(model)[0][1].buffer.capacity //= len(ranks)
    for rank, state in enumerate(ranks):
        model.load_process_state(state["algorithm"])
        check_state(model, raw, rank)


def test_a_line_up_that_is_asked_for_again_keeps_its_entries():
    folder, again = unpack(FIRST, "lineup"), {"seed": 3, "seeds": 2, "auto_resume": True}
    entries = lm.load(folder).config["model"]["methods"]
    with pytest.raises(lm.ConfigError, match=r"model\.methods cannot change"):
        lm.fit([{"method": "iql", "lr": 0.5}, "maddpg"], "ipd", out=folder, **again)
    run = lm.fit("iql,maddpg", "ipd", out=folder, overrides={"trainer.max_steps": 4}, **again)
    assert (run.summary["steps"], run.summary["method"]) == (4, "iql vs maddpg")
    assert run.config["model"]["methods"] == entries


def test_a_resumed_run_starts_from_that_too():
    path, checked = FIRST / "three_agents/lineup.ckpt", []

    class BeforeUpdate(lightning.Callback):
        def on_train_batch_start(self, trainer, module, *_):
            check_state(module, torch.load(path, weights_only=True))
            checked.append(module.iteration)

    run = lm.resume(path, out="run", overrides={"trainer.max_steps": 4}, callbacks=[BeforeUpdate()])
    assert checked == [3]
    assert (run.summary["steps"], run.summary["seeds"][0]["status"]) == (4, "finished")
