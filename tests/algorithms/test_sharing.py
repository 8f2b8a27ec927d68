"""Shared weights, by team or among all, and agent identity, in every family."""

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.functional.processes import Processes
from lightning_marl.networks.sharing import Sharing
from lightning_marl.networks.standardiser import Standardiser
from tests.toys import train, train_and_log

NAMES = ("big_cat_0", "mouse_0", "big_cat_1", "owl")
SMALL = {"num_envs": 8, "hidden": [8]}
REPLAY = SMALL | {"rollout_steps": 4, "batch_size": 16, "updates_per_step": 2}


class Doors(lm.Game):
    """All see which of three doors is lit. Agent k is paid for the door that lies `shifts[k]` beyond it."""

    def __init__(self, shifts=(0, 1, 0, 2), continuous=False):
        actions = lm.Box(1) if continuous else lm.Discrete(3)
        super().__init__(NAMES, (3,), actions, horizon=2, discount=0.5, reset_noise=1, step_noise=1)
        self.shifts = torch.nn.Buffer(torch.tensor(shifts), persistent=False)

    def reset(self, noise):
        return {"lit": (3 * noise).long()}

    def step(self, state, action, noise):
        door = (state["lit"] + self.shifts) % 3
        reward = (action == door).to(self.dtype) if self.discrete else -(action[..., 0] - (door - 1) / 2).square()
        return lm.Outcome(self.reset(noise), reward, torch.zeros_like(door[..., 0], dtype=torch.bool))

    def observe(self, state):
        lit = torch.nn.functional.one_hot(state["lit"], 3).to(self.dtype)
        return 3 * lit.expand(*lit.shape[:-2], 4, 3)


def greedy_actions(learner):
    """`[door, agent, ...]`, for the first seed."""
    game, policy = learner.game, learner.policy(greedy=True)
    observation = game.observe({"lit": torch.arange(3).view(1, 3, 1)})
    noise = torch.full((1, 3, 4, policy.noise_size), 0.5, dtype=game.dtype)
    return policy.act(observation, None, policy.initial_memory(1, 3), noise)[0][0].detach()


def test_a_team_is_the_names_that_agree_up_to_the_last_underscore():
    assert Sharing(NAMES, "team").rows == (0, 1, 0, 2)
    assert Sharing(NAMES, True).rows == (0, 0, 0, 0)
    assert not Sharing(NAMES).is_on


def test_asking_for_teams_among_names_that_form_none_has_no_effect():
    assert "share_weights" not in lm.PPO(Doors(), share_weights="team").unused_options()
    game = lm.make_game("speaker_listener")
    assert "share_weights" in lm.IQL(game, share_weights="team").unused_options()


def test_a_team_standardises_by_all_its_members_samples():
    x = torch.randn(2, 4, 50, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    standardiser = Standardiser(2, 3, 3).double()
    standardiser.sharing = Sharing(NAMES, "team")
    standardiser.track(x, torch.ones(2, 1, 50, dtype=torch.float64), Processes())
    cats = x[:, [0, 2]].flatten(1, 2)
    expected = (x[:, 2] - cats.mean(1, keepdim=True)) / cats.std(1, correction=0, keepdim=True)
    assert_close(standardiser(x)[:, 2], expected)


@pytest.mark.parametrize(
    ("kind", "continuous", "options"),
    [
        (lm.PPO, False, SMALL | {"critic": "all", "lr": [0.01, 0.02, 0.01, 0.03]}),
        (lm.GDA, True, SMALL | {"policy": "gru"}),
        (lm.MAVPG, False, SMALL | {"rule": ["lola", "cgd", "lola", "sos"]}),
        (lm.IQL, False, REPLAY | {"policy": "lstm"}),
        (lm.MADDPG, True, REPLAY | {"twin_critics": True, "policy": "gru"}),
        (lm.GR2, True, REPLAY | {"particles": 4}),
        (lm.ROMMEO, True, REPLAY),
        (lm.LIO, False, SMALL | {"actor_critic": True}),
        (lm.Reinforce, False, SMALL),
    ],
)
def test_a_team_acts_alike_after_training_unless_its_members_see_who_they_are(kind, continuous, options):
    for agent_id in (False, True):
        learner = kind(Doors(continuous=continuous), share_weights="team", agent_id=agent_id, **options).double()
        metrics = train_and_log(learner, 2)
        assert not learner.diverged.any()
        assert any(name.startswith("loss/") and name.endswith("/owl") for name in metrics) or kind is lm.Reinforce
        network = learner.networks.policies[0]
        assert network.weights.shape[1] == 3
        outputs = network(torch.ones(1, 4, 1, 3, dtype=torch.float64))[0]
        assert torch.equal(outputs[0], outputs[2]) != agent_id
        assert not torch.equal(outputs[0], outputs[1])


def test_a_teams_gradient_is_the_sum_of_its_members():
    def step(share_weights):
        options = {"optimizer": "sgd", "standardize_observations": False, "gae_lambda": 1.0, "gamma": 0.0}
        learner = lm.GDA(Doors(), share_weights=share_weights, **SMALL, **options).double()
        learner.actor.weights.data[:] = torch.linspace(-1, 1, learner.actor.weights.shape[-1]).sin()
        before = learner.actor.weights.detach().clone()
        return train(learner, 1).actor.weights.detach() - before

    apart = step(False)
    assert_close(step("team"), torch.stack([apart[:, 0] + apart[:, 2], apart[:, 1], apart[:, 3]], 1))


def test_a_gift_is_judged_through_all_the_policies_that_it_moves():
    """By finite differences of the giver's loss on a fixed second batch."""
    options = {"cost": "joint", "gift_optimizer": "sgd", "gift_lr": 1.0, "reward_scale": 1.0, "lr": 0.1}
    options |= SMALL | {"standardize_observations": False, "gift_hidden": [4]}
    learner, twin = (lm.LIO(Doors(), share_weights="team", **options).double() for _ in range(2))
    batches, collect = [learner.collector.collect()], learner.collect
    learner.collect = lambda policy: batches.append(collect(policy)) or batches[-1]
    learner.iterate(batches[0])
    step = (learner.gifts.network.weights - twin.gifts.network.weights).detach()
    first, second = map(twin.observe, batches)
    direction = torch.linspace(-9, 9, step.shape[-1], dtype=torch.float64).cos()

    def loss(giver, shift):
        twin.gifts.network.weights.data[0, giver] += shift * direction
        reward = first.reward + twin.gifts.amounts(twin.gifts.logits(first)).detach().sum(1)
        twin.gifts.network.weights.data[0, giver] -= shift * direction
        gradient, _ = twin.policy_gradient(first, twin.actor.weights, twin.credit(first, reward, True))
        log_prob, _ = second.scores(twin.actor, twin.actor.weights + 0.1 * gradient, twin.epsilon)
        return -second.per_episode(log_prob.sum(1) * twin.credit(second, second.reward, True)[:, giver]).item()

    for giver in range(4):
        slope = (loss(giver, 1e-6) - loss(giver, -1e-6)) / 2e-6
        assert -(step[0, giver] @ direction).item() == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "steps"),
    [
        (lm.PPO, {"num_envs": 64, "lr": 0.01, "entropy_coef": 0.2}, 40),
        (lm.IQL, {"rollout_steps": 4, "batch_size": 64, "lr": 0.01}, 15),
    ],
)
def test_one_set_of_weights_learns_four_jobs_if_it_sees_who_acts(kind, options, steps):
    learner = train(kind(Doors(), seed=100, share_weights=True, agent_id=True, **options), steps)
    assert torch.equal(greedy_actions(learner), (torch.arange(3)[:, None] + learner.game.shifts) % 3)


@pytest.mark.parametrize(
    ("kind", "options", "option"),
    [
        (lm.PPO, {"share_weights": "team", "lr": [0.1, 0.1, 0.2, 0.1]}, "lr"),
        (lm.MAVPG, {"share_weights": "team", "rule": ["lola", "lola", "gda", "lola"]}, "rule"),
        (lm.LIO, {"share_weights": True, "decentralized": True}, "share_weights"),
    ],
)
def test_what_shared_weights_cannot_do_is_refused(kind, options, option):
    with pytest.raises(lm.ConfigError, match=option):
        kind(Doors(), **options)
