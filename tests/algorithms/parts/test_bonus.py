"""Curiosity inside a learner, against modules written plainly."""

from collections import Counter
from itertools import product

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.evaluation.metrics import sampled_metrics
from tests.algorithms.replay_parts import Scramble, Wage, advance, learner, sources
from tests.algorithms.replay_reference import Trained, as_sequential, assert_same_networks

HIDDEN, FEATURES, RATE, COEF = 7, 5, 0.02, 0.1
LEARNED = {"curiosity_hidden": HIDDEN, "curiosity_features": FEATURES, "curiosity_lr": RATE}
ONLY_BONUS = {"reward_mode": "none", "curiosity_coef": COEF, "updates_per_step": 1}
ACTIONS = (3, 2, 4)


def inputs(steps, agents):
    """x, u and x′ of seed 0, those agents side by side."""
    return [
        torch.cat([x[0, i] for i in agents], 1) for x in (steps.observations, steps.actions, steps.next_observations)
    ]


def plain_networks(model, row, agents):
    module, x, u = model.novelty.module, 3 * agents, 4 * agents
    encoding = (x, HIDDEN, HIDDEN, FEATURES)
    shapes = {"fixed": encoding, "predictor": encoding}
    if model.novelty.kind == "icm":
        shapes = {"encoder": encoding, "inverse_model": (2 * FEATURES, HIDDEN, u)}
        shapes["forward_model"] = (FEATURES + u, HIDDEN, FEATURES)
    return [as_sequential(getattr(module, name).weights[0, row], widths) for name, widths in shapes.items()]


def icm_round(networks, x, u, next_x, sizes, discrete):
    encoder, inverse, forward = networks
    now, following = encoder.online(x), encoder.online(next_x)
    error = (forward.online(torch.cat([now, u], 1)) - following).square().sum(1) / 2
    guess, loss = inverse.online(torch.cat([now, following], 1)), error.mean()
    for k, size in enumerate(sizes):
        guessed, played = guess[:, 4 * k : 4 * k + size], u[:, 4 * k : 4 * k + size]
        if discrete:
            loss += nn.functional.cross_entropy(guessed, played.argmax(1))
        else:
            loss += (guessed - played).square().sum(1).mean()
    for network in networks:
        network.set_gradient(loss, 0.5)
    for network in networks:
        network.adam.step()
    return error.detach()


def rnd_round(networks, x, u, next_x, sizes, discrete):
    fixed, predictor = networks
    error = (predictor.online(next_x) - fixed.online(next_x)).square().sum(1)
    predictor.step(error.mean(), 0.5)
    return error.detach()


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize(("kind", "discrete"), [("icm", True), ("icm", False), ("rnd", True)])
def test_each_row_is_scored_before_the_module_takes_its_one_step(kind, discrete, joint):
    game = Scramble(actions=ACTIONS, discrete=discrete)
    model = learner(lm.MADDPG, game, seeds=2, curiosity=kind, joint_curiosity=joint, **LEARNED | ONLY_BONUS)
    groups = [(0, 1, 2)] if joint else [(0,), (1,), (2,)]
    plain = [[Trained(each, RATE) for each in plain_networks(model, k, len(groups[0]))] for k in range(len(groups))]
    for _ in range(4):
        _, metrics = advance(model)
        steps, _ = model.rounds[-1]
        for networks, agents in zip(plain, groups, strict=True):
            one_round = icm_round if kind == "icm" else rnd_round
            scores = one_round(networks, *inputs(steps, agents), [ACTIONS[i] for i in agents], discrete)
            assert_close(steps.reward[0, list(agents)], COEF * scores.expand(len(agents), -1))
        assert_close(metrics["train/bonus"], steps.reward.mean(-1))
        assert not steps.reward.requires_grad
    for k, networks in enumerate(plain):
        assert_same_networks(plain_networks(model, k, len(groups[0])), [each.online for each in networks])


@pytest.mark.parametrize("joint", [False, True])
def test_counts_are_of_collected_frames_not_of_replayed_or_evaluated_ones(joint):
    options = {"curiosity": "count", "joint_curiosity": joint, "count_bits": 5, "updates_per_step": 3}
    model = learner(lm.IQL, seeds=2, warmup_frames=20, **ONLY_BONUS | options)
    early, _ = advance(model, 2)
    sampled_metrics(model.game, [model.policy()], model.seeds, 20)
    seen = torch.cat([early, advance(model)[0]], 2)["agents", "observation"][0].flatten(0, 1)
    steps, _ = model.rounds[-1]
    for agent in range(3):
        agents, matrix = [0, 1, 2] if joint else [agent], model.novelty.module.projection[0, 0 if joint else agent]
        visits = Counter(map(tuple, (seen[:, agents].flatten(1) @ matrix > 0).tolist()))
        expected = [COEF / visits[tuple(key)] ** 0.5 for key in (inputs(steps, agents)[0] @ matrix > 0).tolist()]
        assert len(set(expected)) > 2
        assert steps.reward[0, agent].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("decay", "bonuses"), [(1, [0.1, 0.05, 0.01]), (0.5, [0.1, 0.1, 0.02])])
def test_known_count_bonuses(decay, bonuses):
    found = []
    for visits in (1, 4, 100):
        sizes = {"num_envs": visits, "rollout_steps": 1, "batch_size": 1}
        model = learner(lm.IQL, Wage(wage=0), curiosity="count", joint_curiosity=True, count_decay=decay, **sizes)
        found.append(advance(model)[1]["train/bonus"].unique().item())
    assert found == pytest.approx(bonuses)


def test_the_bonus_is_added_to_the_standardised_reward_and_never_stored():
    curious = learner(lm.IQL, curiosity="rnd", standardize_rewards=True, epsilon=1, updates_per_step=1)
    batch, metrics = advance(curious, 3)
    raw = batch["next", "agents", "reward"][0, ..., 0].flatten(0, 1)
    steps, _ = curious.rounds[-1]
    reward = ((sources(batch, steps)["next", "agents", "reward"][..., 0] - raw.mean(0)) / raw.std(0, correction=0)).T
    assert_close(steps.reward[0], reward + 0.1 * curious.novelty.latest[0])
    assert_close(metrics["train/abs_reward"][0], reward.abs().mean(1))


@pytest.mark.parametrize(("kind", "discrete"), [(lm.IQL, True), (lm.MADDPG, False)])
def test_a_coefficient_of_zero_reproduces_the_run_without_curiosity(kind, discrete):
    def weights(**options):
        model = learner(kind, Scramble(discrete=discrete), dropout=0.1, **options).float()
        advance(model, 2)
        return {
            name: value for name, value in model.state_dict().items() if not name.startswith(("novelty", "curiosity"))
        }

    plain = weights()
    for curiosity, joint in product(["icm", "rnd", "count"], [False, True]):
        assert_close(weights(curiosity=curiosity, joint_curiosity=joint, curiosity_coef=0), plain, rtol=0, atol=0)
