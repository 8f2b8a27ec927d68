from functools import partial

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.modules import ValueOperator
from torchrl.objectives import DDPGLoss

import lightning_marl as lm
from tests.algorithms.replay_parts import (
    SMALL,
    Scramble,
    Wage,
    advance,
    assert_unused,
    fixed_steps,
    learner,
    set_outputs,
)
from tests.algorithms.replay_reference import (
    ROUNDS,
    PlainMADDPG,
    as_sequential,
    assert_same_networks,
    assert_same_units,
    by_agent,
    in_raw_units,
    observe,
    rescale_often,
)
from tests.toys import Fixed, train

COMMON = {"lr": 0.05, "critic_lr": 0.03, "gamma": 0.8, "logit_coef": 0.1, "updates_per_step": 1}
DEFAULTS = {
    "tau": 0.01,
    "grad_clip": 0.5,
    "input_norm": "none",
    "critic": "all",
    "other_actions": "policy",
    "target_networks": True,
    "policy_delay": 1,
    "target_noise": 0,
    "target_noise_clip": 0.5,
    "gumbel_temperature": 1,
}
MATD3 = {"twin_critics": True, "policy_delay": 2, "target_noise": 0.9, "target_noise_clip": 0.95, "tau": 0.3}
CASES = {
    "discrete": (True, {"tau": 0.3, "gumbel_temperature": 0.7}),
    "discrete-buffer": (True, {"other_actions": "buffer", "grad_clip": None, "activation": "tanh"}),
    "discrete-ddpg": (True, {"critic": "own", "grad_clip": 0.01}),
    "discrete-twins": (True, {"twin_critics": True, "input_norm": "batch", "tau": 0.3}),
    "continuous": (False, {"tau": 0.3}),
    "continuous-buffer": (False, {"other_actions": "buffer", "grad_clip": 0.01}),
    "ddpg": (False, {"critic": "own", "tau": 0.3}),
    "madpg": (False, {"target_networks": False, "input_norm": "batch"}),
    "matd3": (False, MATD3),
    "matd3-normalised": (False, MATD3 | {"input_norm": "batch", "critic": "own"}),
}


def plain_networks(model, seed, prefix=""):
    """Each agent's actor, and each agent's list of critics."""
    game, hidden, activation = (
        model.game,
        SMALL["hidden"],
        {"relu": nn.ReLU, "tanh": nn.Tanh}[model.networks.activation],
    )
    actors, critics = getattr(model, f"{prefix}actor").weights, getattr(model, f"{prefix}critic").network.weights
    seen, existing = game.seen, game.existing_actions

    def actor(i):
        widths = *game.observation_shape, *hidden, game.action_size
        return as_sequential(actors[seed, i], widths, activation, seen[i], game.action_spaces[i].size)

    def twins(i):
        """Ours list the agents in a circle from i, and the plain ones by their seats."""
        circle = [i, (i + 1) % 3, (i + 2) % 3] if model.central else [i]
        names = [(kind, j, k) for kind, x in enumerate((seen, existing)) for j in circle for k in range(x.shape[1])]
        inputs = [names.index((kind, j, k)) for kind, j, k in sorted(names) if (seen, existing)[kind][j, k]]
        return [as_sequential(row, (len(names), *hidden, 1), activation, inputs) for row in critics[seed, i::3]]

    return [actor(i) for i in range(3)], [twins(i) for i in range(3)]


@pytest.mark.parametrize("sizes", [((3, 3, 3), (4, 4, 4)), ((2, 4, 3), (3, 2, 4))], ids=["equal", "unequal"])
@pytest.mark.parametrize("case", CASES)
def test_rounds_of_updates_equal_a_plain_implementation(case, sizes, monkeypatch):
    rescale_often(monkeypatch)
    discrete, options = CASES[case]
    model = learner(lm.MADDPG, Scramble(*sizes, discrete), seeds=2, **COMMON | options)
    plain = PlainMADDPG(model.game, *plain_networks(model, seed=1), DEFAULTS | COMMON | options)
    for _ in range(ROUNDS):
        batch, metrics = advance(model)
        observe(plain, model.game, batch, seed=1)
        critic_losses, actor_losses = plain.round(by_agent(model.game, *model.rounds[-1], seed=1))
        assert metrics["loss/critic"][1].tolist() == pytest.approx(critic_losses, rel=1e-9)
        assert (metrics["loss/actor"][1].tolist() if "loss/actor" in metrics else None) == pytest.approx(actor_losses)
    for prefix, which in [("", "online"), ("target_", "target")][: 1 + plain.options.target_networks]:
        actors, critics = plain_networks(model, 1, prefix)
        assert_same_networks(actors, [getattr(each, which) for each in plain.actors])
        for ours, theirs in zip(critics, plain.critics, strict=True):
            assert_same_networks(ours, [getattr(each, which) for each in theirs.twins])
        assert_same_units(getattr(model, f"{prefix}critic"), 1, plain.critics, which)


@pytest.mark.filterwarnings("ignore:No target network updater")
def test_the_critics_loss_is_torchrls():
    model = learner(lm.MADDPG, Scramble(discrete=False), critic="own", updates_per_step=1, tau=1, critic_lr=0.1)
    advance(model, 3)
    actors, critics = plain_networks(model, 0)
    critics = [in_raw_units(twins[0], model.critic, 0, i) for i, twins in enumerate(critics)]
    _, metrics = advance(model)
    for i, agent in enumerate(by_agent(model.game, *model.rounds[-1], seed=0)):

        class Critic(nn.Sequential):
            def forward(self, observation, action):
                return super().forward(torch.cat([observation, action], -1))

        actor = TensorDictModule(nn.Sequential(actors[i], nn.Tanh()), ["observation"], ["action"])
        loss = DDPGLoss(actor, ValueOperator(Critic(*critics[i]), ["observation", "action"]), delay_actor=True)
        loss.make_value_estimator(gamma=0.9)
        ended = agent.ended[:, None]
        following = {"observation": agent.next_o, "reward": agent.r[:, None], "terminated": ended, "done": ended}
        theirs = loss(TensorDict({"observation": agent.o, "action": agent.a, "next": following}, [12]))["loss_value"]
        assert metrics["loss/critic"][0, i].item() == pytest.approx(theirs.item(), rel=1e-6)


def test_matd3_bootstraps_from_the_lesser_target_critic():
    model = learner(lm.MADDPG, Wage(actions=lm.Box(1)), **MATD3)
    set_outputs(model.critic, [0])
    set_outputs(model.target_critic, [[2], [3], [3], [2]])
    steps = fixed_steps(model, [[1], [1]], [0])
    losses = model.learn(steps, model.stream("test"), 1)["loss/critic"]
    assert losses[0].tolist() == pytest.approx([2 * 2.8**2] * 2)


def test_a_critic_reaches_values_far_outside_the_unit_range():
    model = learner(lm.MADDPG, Wage(wage=30, horizon=1, actions=lm.Box(1), terminal=True), updates_per_step=1)
    set_outputs(model.critic, [28])
    assert advance(model)[1]["loss/critic"][0].tolist() == pytest.approx([4, 4])


def test_all_networks_start_different_and_continuous_actors_near_zero():
    model = learner(lm.MADDPG, Scramble(discrete=False), seeds=2, twin_critics=True)
    for network in (model.actor, model.critic.network):
        assert len(network.weights[..., 0].unique()) == network.weights[..., 0].numel()
    last_layer = model.actor.weights[..., -(5 * 4 + 4) :]
    assert 0.0025 < last_layer.abs().max() <= 0.003


def test_discrete_actors_explore_by_their_softmax_log_its_entropy_and_evaluate_greedily():
    model = learner(lm.MADDPG, Wage(), lr=0, num_envs=500)
    probabilities = torch.tensor([0.2, 0.5, 0.3], dtype=torch.float64)
    set_outputs(model.actor, probabilities.log().tolist())
    batch, metrics = advance(model)
    assert batch["agents", "action"].flatten().bincount() / 5000 == pytest.approx(probabilities, abs=0.02)
    assert metrics["train/entropy"][0].tolist() == pytest.approx(
        [-(probabilities * probabilities.log()).sum().item()] * 2
    )
    assert (model.collector.collect([model.policy()])["agents", "action"] == 1).all()


@pytest.mark.parametrize("actions", [lm.Discrete(3), lm.Box(3)])
def test_extreme_logits_stay_finite(actions):
    model = lm.MADDPG(Wage(actions=actions), **SMALL)
    set_outputs(model.actor, [1e8, -1e8, 1e8])
    _, metrics = advance(model, 2)
    assert all(each.isfinite().all() for each in (*metrics.values(), *model.parameters()))


def test_coincident_agents_train_finitely():
    class Stacked(type(lm.make_game("spread"))):
        def reset(self, noise):
            return super().reset(0 * noise)

    model = train(lm.MADDPG(Stacked(horizon=3), **SMALL, input_norm="batch", standardize_rewards=True), 3)
    assert not model.diverged.any()
    assert model.collector.collect()["next", "agents", "reward"].isfinite().all()


def test_a_critic_bootstraps_from_what_a_fixed_opponent_would_play():
    second = Fixed([0], lambda seen: torch.tensor([0.0, 1, 0]).expand(*seen.shape[:-1], 3))
    model = learner(lm.MADDPG, Wage(), opponents=[second], hidden=(), updates_per_step=1)
    set_outputs(model.critic, [0])
    # Inputs: two observations, then its own one-hot action and the opponent's, whose second alone pays.
    set_outputs(model.target_critic, [0, 0, 0, 0, 0, 0, 5, 0, 0])
    assert advance(model)[1]["loss/critic"].item() == pytest.approx((1 + 0.9 * 5) ** 2)


@pytest.mark.parametrize(
    ("actions", "options", "named"),
    [
        (lm.Discrete(2), {"target_networks": False}, "continuous"),
        (lm.Discrete(2), MATD3, "continuous"),
        (lm.Box(1), {"policy_delay": 0}, "policy_delay"),
        (lm.Box(1, -torch.inf, torch.inf), {}, "bounded"),
    ],
)
def test_refusals(actions, options, named):
    with pytest.raises(lm.ConfigError, match=named):
        lm.MADDPG(Wage(actions=actions), **options)


@pytest.mark.parametrize(
    ("discrete", "options", "option", "value"),
    [
        (True, {}, "noise", 0.1),
        (True, {}, "ou_sigma", 0.1),
        (False, {}, "gumbel_temperature", 0.5),
        (False, {"target_networks": False}, "tau", 0.5),
        (False, {"critic": "own"}, "other_actions", "buffer"),
        (False, {}, "target_noise_clip", 1),
    ],
)
def test_unused_options(discrete, options, option, value):
    assert_unused(partial(learner, lm.MADDPG, Scramble(discrete=discrete), **options), option, value)
