"""Actions that are products of discrete branches and real numbers."""

import itertools

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.policies.fixed import scripted
from tests.toys import train

INF = float("inf")
UNLIKE = [lm.Product((2, 3), lm.Box(1, -INF, INF)), lm.Discrete(4), lm.Box(2, -INF, INF)]


class Dials(lm.Game):
    """Each branch should show the cue, modulo its size, and each number half of the cue less 1.

    The last entry of a branch of 3 or more is legal only under cue 2.
    """

    def __init__(self, actions=tuple(UNLIKE)):
        super().__init__(len(actions), (3,), actions, horizon=2, discount=0.5, reset_noise=1, step_noise=1)

    def reset(self, noise):
        return {"cue": (3 * noise).long()}

    def step(self, state, action, noise):
        cue, rewards = state["cue"], []
        for product, own in zip(self.action_products, action.unbind(-2), strict=True):
            choices, numbers = product.split(own)
            right = choices == cue % torch.tensor(product.branches, dtype=torch.long)
            rewards.append(torch.cat([right, 1 - (numbers - (cue - 1) / 2).square()], -1).mean(-1))
        return lm.Outcome(self.reset(noise), torch.stack(rewards, -1), torch.zeros_like(cue[..., 0], dtype=torch.bool))

    def observe(self, state):
        cue = torch.nn.functional.one_hot(state["cue"], 3).to(self.dtype)
        return cue.expand(*cue.shape[:-2], self.num_agents, 3)

    def action_mask(self, state):
        guarded = torch.zeros_like(self.existing_actions)
        for seat, product in enumerate(self.action_products):
            for size, end in zip(product.branches, itertools.accumulate(product.branches), strict=True):
                guarded[seat, end - 1] = size > 2
        return self.existing_actions & ~(guarded & (state["cue"][..., None] != 2))


def greedy_reward(learner):
    collector = lm.Collector(learner.game, lambda: [learner.policy(greedy=True)], learner.seeds, 64)
    return collector.collect()["next", "agents", "reward"].mean((0, 1, 2, 4))


def test_scores_are_those_of_independent_categoricals_and_gaussians():
    learner = lm.PPO(Dials(), num_envs=16, initial_log_std=-0.3).double()
    rollout = learner.rollout(learner.collector.collect())
    log_prob, entropy = (each.flatten(2)[0] for each in rollout.scores(learner.actor))
    outputs, actions, legal = learner.actor(rollout.now)[0], rollout.action.flatten(2, 3)[0], rollout.now.legal[0]
    for seat, product in enumerate(learner.game.action_products):
        logits = outputs[seat].masked_fill(~legal[seat], -INF)[:, : product.size]
        *logits, mean = logits.split([*product.branches, product.box.size], -1)
        choices, numbers = product.split(actions[seat])
        branches, real = [Categorical(logits=each) for each in logits], Normal(mean, np.exp(np.float32(-0.3)).item())
        expected = sum(each.log_prob(choice) for each, choice in zip(branches, choices.T, strict=True))
        assert_close(log_prob[seat], expected + real.log_prob(numbers).sum(-1), atol=1e-6, rtol=0)
        assert_close(
            entropy[seat], sum(each.entropy() for each in branches) + real.entropy().sum(-1), atol=1e-6, rtol=0
        )


def test_branches_are_drawn_from_their_own_softmax():
    heads, generator = Dials([lm.Product((2, 3))]).heads([0]), torch.Generator().manual_seed(0)
    chances, legal = torch.tensor([0.2, 0.8, 0.1, 0.6, 0.3]), torch.tensor([True, True, True, False, True])
    noise = torch.rand(40_000, 1, 5, generator=generator)
    actions = heads.action(chances.log().expand_as(noise), legal, noise, noise)[:, 0]
    assert_close(actions.mean(0), torch.tensor([0.2, 0.8, 0.25, 0, 0.75]), atol=0.01, rtol=0)
    assert (actions[:, 0] * actions[:, 2]).mean() == pytest.approx(0.05, abs=0.005)
    assert heads.best(torch.zeros(1, 5), None).tolist() == [[1, 0, 1, 0, 0]]


def test_a_relaxed_action_has_the_gradient_of_each_branchs_softmax():
    heads, generator = Dials([lm.Product((2, 3), lm.Box(1))]).heads([0]), torch.Generator().manual_seed(0)
    logits, noise, weights = torch.rand(3, 1, 6, generator=generator, dtype=torch.float64)
    logits.requires_grad_()
    first, second, _ = ((logits - (-noise.log()).log()) / 0.5).split([2, 3, 1], -1)
    plain = torch.cat([first.softmax(-1), second.softmax(-1), logits[:, 5:].tanh()], -1)
    ours = heads.relaxed(logits, None, noise, logits.tanh(), 0.5)
    assert_close(*(torch.autograd.grad((each * weights).sum(), logits)[0] for each in (ours, plain)))
    assert ours[0, :5].sum() == 2


BOUNDED = [lm.Product((2, 3), lm.Box(1)), lm.Discrete(4), lm.Box(2)]
BRANCHED = [lm.Product((3,) * 12), lm.Discrete(3)]
REPLAY = {"rollout_steps": 4, "batch_size": 64, "lr": 0.01, "warmup_frames": 100}


@pytest.mark.parametrize(
    ("kind", "actions", "options", "steps"),
    [
        (lm.PPO, UNLIKE, {"num_envs": 64, "lr": 0.01}, 30),
        (lm.IQL, BRANCHED, REPLAY | {"targets": "double", "epsilon": 0.5, "lr": 0.003}, 50),
        (lm.MADDPG, BOUNDED, REPLAY | {"critic": "own", "lr": 0.001, "critic_lr": 0.01}, 40),
    ],
)
def test_every_head_is_learned_and_no_illegal_choice_is_played(kind, actions, options, steps):
    learner = kind(Dials(actions), seed=100, **options)
    for _ in range(steps):
        batch = learner.collector.collect()
        assert not (batch["agents", "action"] * ~batch["agents", "action_mask"]).any()
        learner.iterate(batch)
    assert greedy_reward(learner).min() > 0.93


def test_a_uniform_opponent_makes_one_legal_choice_in_each_branch():
    game = Dials(BRANCHED)
    learner = train(lm.MAVPG(game, opponents=[scripted(game, "uniform", 0)], num_envs=256), 1)
    choices = learner.collector.collect()["agents", "action"][..., 0, :].unflatten(-1, (12, 3))
    assert (choices.sum(-1) == 1).all()
    assert_close(choices.mean((0, 1, 2, 3)), torch.tensor([4 / 9, 4 / 9, 1 / 9]), atol=0.03, rtol=0)


def test_a_saved_policy_gives_each_agent_its_own_kind_of_action():
    game = Dials([lm.Product((2, 3), lm.Box(1, 10, 20)), lm.Discrete(4), lm.Box(2), lm.Product((2, 2))])
    actions = lm.SavedPolicy(lm.PPO(game).policy(), game, 0).act(dict.fromkeys(game.agents, np.eye(3)[0]))
    assert [np.shape(action) for action in actions.values()] == [(3,), (), (2,), (2,)]
    assert [np.asarray(action).dtype.kind for action in actions.values()] == list("fifi")
    assert 10 <= actions["agent_0"][2] <= 20


def test_the_game_plays_in_pettingzoo():
    game = Dials([lm.Product((2, 3), lm.Box(1, 10, 20)), lm.Discrete(4), lm.Box(2), lm.Product((2, 2))])
    env = lm.pettingzoo_env(game)
    cue = int(env.reset(seed=0)[0]["agent_0"].argmax())
    right = ([cue % 2, cue], [12.5 + 2.5 * cue]), cue, [(cue - 1) / 2] * 2, [cue % 2] * 2
    assert list(env.step(dict(zip(game.agents, right, strict=True)))[1].values()) == [1] * 4


@pytest.mark.parametrize(("kind", "actions"), [(lm.IQL, BOUNDED), (lm.MASAC, BOUNDED), (lm.LIO, BRANCHED)])
def test_a_method_that_cannot_learn_them_names_one_that_can(kind, actions):
    with pytest.raises(lm.ConfigError, match="ippo"):
        kind(Dials(actions))
