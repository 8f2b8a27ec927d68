import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.envs.table import state_table
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.metrics import exact_metrics, sampled_metrics
from lightning_marl.signatures import refuse_unused
from lightning_marl.training.setups import setup_from
from tests.algorithms.gradient_parts import step_of, within_update
from tests.oracles import ExactDerivatives, dense_values
from tests.toys import Corridor, Fixed, Painters, plain_trainer, train

RAW = {"standardize_advantages": False}
PUBLISHED = RAW | {"rms": False, "max_correction": None}
RULES = ["rcgd", "cgd", "lookahead", "lola", "lola_full", "sos", "gda"]


def rollout_of(algorithm, batch=None):
    batch = algorithm.collector.collect() if batch is None else batch
    return Rollout(batch, algorithm)


def small_coin(**options):
    return lm.CoinGame(**{"grid_size": 3, "horizon": 8} | options)


@pytest.mark.parametrize(
    ("game", "options", "episodes"),
    [
        (lambda: lm.make_game("ipd", horizon=8, terminal_horizon=True), {"policy": "table"}, 10_000),
        (lambda: lm.CoinGame(grid_size=2, horizon=10, discount=0.6), {"hidden": [4], "activation": "tanh"}, 30_000),
    ],
)
def test_sampled_derivatives_agree_with_the_exact_ones(game, options, episodes):
    sampling = {"num_envs": episodes, "reduction": "episodes", "gae_lambda": 1, "lr": 0}
    algorithm = lm.MAVPG(game(), seed=100, **sampling, **RAW, **options).double()
    table, weights = state_table(algorithm.game), algorithm.actor.weights
    weights.data.normal_(0, 0.7, generator=torch.Generator().manual_seed(0))

    def values(weights):
        policy = algorithm.actor(table.observations.transpose(0, 1)[None], weights=weights).softmax(-1)
        return dense_values(table.markov_game, policy[0].transpose(0, 1))[None]

    exact = ExactDerivatives(values, weights)
    # Towards the Hessian's largest eigenvalue, where its products stand well clear of the noise.
    vector = exact.mixed(exact.mixed(exact.gradient))

    def terms(derivatives):
        return torch.stack([derivatives.gradient, derivatives.mixed(vector), derivatives.shaping(torch.ones(1))])

    truth = terms(exact).flatten(1)
    estimates = torch.stack([within_update(algorithm, terms) for _ in range(12)]).flatten(2)
    standard_error = (estimates.var(0).sum(1) / len(estimates)).sqrt()
    assert ((estimates.mean(0) - truth).norm(dim=1) < 2.5 * standard_error).all()
    along_truth = (estimates * truth).sum(2) / truth.square().sum(1)
    assert along_truth.mean(0).tolist() == pytest.approx([1, 1, 1], abs=0.15)


@pytest.mark.parametrize(
    ("game", "options"),
    [
        *((small_coin, {"rule": rule}) for rule in RULES),
        (lambda: small_coin(respawn="alternate", view="own"), {"policy": "conv", "rollout_steps": 5}),
        (lambda: small_coin(respawn="same", grid_size=2), {"objective": "zero_sum", "lr": 0.002}),
        (lambda: small_coin(num_agents=3, grid_size=2), {"rule": ["lola", "sos", "cgd"], "objective": "team"}),
        (lambda: lm.MatrixGame(payoffs=torch.arange(12.0).view(2, 2, 3).tolist(), horizon=4), {"policy": "table"}),
    ],
)
def test_tabulated_and_plain_paths_give_the_same_update(game, options):
    common = {"seeds": 2, "num_envs": 32, "entropy_coef": 0.1, "lr": 0.05, "hidden": [8, 8], **options}
    listed, plain = (train(lm.MAVPG(game(), tabulate=flag, **common).double(), 3) for flag in (True, False))
    assert "table_row" in listed.collector.collect()
    assert "table_row" not in plain.collector.collect()
    assert_close(listed.state_dict(), plain.state_dict(), rtol=1e-6, atol=1e-8)


def test_tabulation_is_chosen_when_it_saves_work():
    cases = [{"num_envs": 128}, {"num_envs": 64}, {"num_envs": 128, "policy": "lstm"}]
    assert [lm.GDA(lm.CoinGame(), **options).collector.tabulate for options in cases] == [True, False, False]


def test_the_order_of_episodes_and_the_padding_change_nothing():
    first, second = (lm.MAVPG(small_coin(), rule="lola_full", lr=1.0, num_envs=16).double() for _ in range(2))
    batch = first.collector.collect()
    other = batch[:, torch.arange(15, -1, -1)]
    padding = ~other["collector", "mask"]
    assert padding.any()
    other["agents", "observation"][padding], other["agents", "action"][padding] = 5.0, 3
    assert_close(step_of(first, batch), step_of(second, other))


@pytest.mark.parametrize(("target", "values"), [("gae", [-1.75, -1.5]), ("td0", [-1, -1])])
def test_the_critic_fits_each_states_own_target(target, values):
    """Three rounds of cooperation pay -1 each, and then really end."""
    game = lm.MatrixGame(horizon=3, terminal_horizon=True, discount=0.5)
    algorithm = lm.GDA(game, policy="table", gae_lambda=1, critic_target=target, num_envs=2)
    algorithm.actor.weights.data.view(2, 5, 2)[..., 0], algorithm.iteration = 50, 1
    advantage, _, metrics = algorithm.advantages(rollout_of(algorithm))
    assert advantage[0, 0, 0].tolist() == [-1.75, -1.5, -1]
    after_cooperation = (values[1] - 1) / 2
    assert algorithm.critic.network.weights[0, 0].tolist() == pytest.approx([after_cooperation, 0, 0, 0, values[0]])
    assert metrics["loss/critic"][0, 0].item() == pytest.approx((values[0] ** 2 + values[1] ** 2 + 1) / 3)


def test_a_network_critic_follows_the_gradient_of_its_squared_error_in_standard_units():
    algorithm = lm.GDA(Corridor(), num_envs=8).double()
    batch, network = algorithm.collector.collect(), algorithm.critic.network
    algorithm.critic.mean.fill_(3), algorithm.critic.std.fill_(2)
    output = network(batch["agents", "observation"].flatten(1, 2).transpose(1, 2))
    target = batch["next", "agents", "reward"][..., 0].movedim(3, 1)
    errors = output[..., 0] - (target.flatten(2) - 3) / 2
    (expected,) = torch.autograd.grad(
        errors[..., batch["collector", "mask"].flatten()].square().mean(2).sum(), network.weights
    )
    algorithm.fit_critic(rollout_of(algorithm, batch), target)
    assert_close(algorithm.critic_optimizer.mean, 0.1 * expected)  # Adam's first moment


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [2, 8]),
        ({"objective": "team"}, [5, 5]),
        ({"objective": "zero_sum"}, [-3, 3]),
        ({"objective": "zero_sum", "objective_weights": [1, 0]}, [2, -2]),
        ({"objective": "team", "objective_weights": [2, 1]}, [12, 12]),
    ],
)
def test_objectives(options, expected):
    algorithm = lm.GDA(lm.MatrixGame(), num_envs=1, **RAW, **options)
    advantage = algorithm.objective_advantage(rollout_of(algorithm), torch.tensor([2.0, 8]).view(1, 2, 1, 1))
    assert advantage.flatten().tolist() == expected


def test_standardised_advantages():
    algorithm = lm.GDA(lm.MatrixGame(), num_envs=2)
    rollout, advantage = rollout_of(algorithm), torch.tensor([2.0, 8, 5, 1]).view(1, 2, 2, 1)
    coefficients = algorithm.step_weights(rollout) * algorithm.objective_advantage(rollout, advantage)
    assert coefficients.flatten().tolist() == pytest.approx([-0.5, 0.5, 0.5, -0.5])


@pytest.mark.parametrize(("optimizer", "factor"), [("adam", 1), ("rmsprop", 2)])
def test_the_first_adaptive_step_moves_every_weight_by_each_agents_rate(optimizer, factor):
    decay = {"rms_decay": 0.75} if optimizer == "rmsprop" else {}
    algorithm = lm.GDA(lm.make_game("pennies"), policy="table", optimizer=optimizer, lr=[0.1, 0.3], **decay)
    assert step_of(algorithm).abs().flatten().tolist() == pytest.approx(
        [0.1 * factor] * 2 + [0.3 * factor] * 2, rel=1e-4
    )


@pytest.mark.parametrize("rule", ["gda", "lola", "sos", "cgd"])
def test_without_lookahead_mavpg_is_plain_sgd(rule):
    common = {"lr": [0.1, 0.2], "entropy_coef": 0.1, "num_envs": 8}
    ahead = {} if rule == "gda" else {"lookahead_lr": 0}
    second_order = train(lm.MAVPG(small_coin(), rule=rule, rms=False, **ahead, **common).double(), 2)
    assert_close(
        second_order.actor.weights, train(lm.GDA(small_coin(), optimizer="sgd", **common).double(), 2).actor.weights
    )


def test_a_naive_learner_beside_lola_steps_as_a_naive_learner_does():
    def step(rule):
        return step_of(lm.MAVPG(lm.make_game("ipd"), rule=rule, policy="table", reduction="episodes", lr=0.3))[0]

    mixed, naive, shaping = step(["lola", "gda"]), step("gda"), step("lola")
    assert_close(mixed, torch.stack([shaping[0], naive[1]]))
    assert not torch.allclose(naive, shaping)


def test_rcgd_is_cgd_with_rms_and_keeps_no_graph():
    named, scaled = (
        train(lm.MAVPG(small_coin(), num_envs=8, **each), 2) for each in ({}, {"rule": "cgd", "rms": True})
    )
    assert torch.equal(named.actor.weights, scaled.actor.weights)
    assert all(buffer.grad_fn is None for buffer in named.buffers())


def test_conjugate_gradients_and_gmres_agree_on_a_zero_sum_objective():
    def build():
        return lm.MAVPG(
            small_coin(),
            objective="zero_sum",
            lr=0.01,
            solver_rtol=1e-11,
            solver_max_iterations=200,
            num_envs=16,
            hidden=[4],
        ).double()

    general = build()
    general.solver.zero_sum = False
    assert_close(step_of(build()), step_of(general))


@pytest.mark.parametrize("options", [{}, {"rule": "cgd", "rms": False, "lookahead_lr": 0.1, "solver_reuse": True}])
def test_copg_is_cgd_on_the_zero_sum_objective(options):
    common = {"objective": "zero_sum", "entropy_coef": 0.1, "num_envs": 8, "hidden": [4], **options}
    copg, cgd = (train(kind(small_coin(), **common).double(), 2) for kind in (lm.CoPG, lm.MAVPG))
    assert_close(copg.state_dict(), cgd.state_dict())


def test_an_unbounded_solve_that_hits_its_cap_warns_once():
    algorithm = lm.MAVPG(small_coin(), solver_max_iterations=1, max_correction=None, num_envs=16)
    with pytest.warns(UserWarning, match="best iterate") as caught:
        plain_trainer(3, log_every_n_steps=1).fit(algorithm)
    assert sum("best iterate" in str(each.message) for each in caught) == 1


def test_a_solve_that_meets_its_tolerance_is_not_remarked_on():
    """In the last of these steps the right-hand side all but vanishes, so that zero solves the system."""
    algorithm = lm.MAVPG(lm.make_game("pennies"), policy="table", num_envs=16)
    plain_trainer(7).fit(algorithm)
    assert not algorithm.run_info.notes


def test_the_joint_step_is_clipped():
    assert step_of(lm.MAVPG(small_coin(), max_step_norm=0.01, num_envs=8)).norm().item() == pytest.approx(
        0.01, rel=1e-3
    )


def test_the_entropy_bonus_evens_a_policy_out():
    game = lm.MatrixGame(payoffs=[[[0, 0], [0, 0]]] * 2)
    algorithm = train(lm.MAVPG(game, rule="lola", policy="table", lr=1.0, entropy_coef=1.0, num_envs=4), 40)
    assert algorithm.actor.weights.diff().abs().max() < 1e-3


def test_shared_weights_learn_from_every_seat():
    common = {"optimizer": "sgd", "lr": 1.0, "num_envs": 8, **RAW}
    shared, apart = (lm.GDA(small_coin(view="own"), share_weights=flag, **common).double() for flag in (True, False))
    apart.actor.weights.data[:], batch = shared.actor.weights, shared.collector.collect()
    advantage = batch["next", "agents", "reward"][..., 0].movedim(3, 1)
    shared.advantages = apart.advantages = lambda rollout: (advantage, advantage, {})
    ours, theirs = step_of(shared, batch), step_of(apart, batch)
    assert ours.any()
    assert_close(ours, theirs.sum(1, keepdim=True))


@pytest.mark.parametrize("seat", [0, 1])
@pytest.mark.parametrize("objective", ["general", "zero_sum"])
@pytest.mark.parametrize("rule", ["cgd", "rcgd", "lookahead"])
def test_each_seat_learns_to_beat_a_frozen_opponent(seat, objective, rule):
    rates = [0.3 * (agent == seat) for agent in range(2)]
    algorithm = lm.MAVPG(lm.make_game("pennies"), rule=rule, policy="table", objective=objective, lr=rates, seed=100)
    algorithm.actor.weights.data[0, seat], algorithm.actor.weights.data[0, 1 - seat] = (0, torch.tensor([1.0, -1.0]))
    train(algorithm, 60)
    assert algorithm.actor.weights[0, 1 - seat].tolist() == [1, -1]
    assert exact_metrics(algorithm.game, [algorithm.policy()], 1)[f"exact/value/agent_{seat}"] > 0.65


@pytest.mark.parametrize("seat", [0, 1])
def test_a_learner_reads_its_own_view_beside_a_fixed_policy(seat):
    """The other agent alternates, so only the learner's own view of the last round tells it what comes next."""
    table = torch.tensor([[0, 1], [0, 1], [1, 0], [1, 0], [1, 0.0]])
    alternating = Fixed([1 - seat], lambda observation: observation @ table)
    game = lm.make_game("imp", horizon=10)
    algorithm = train(lm.GDA(game, opponents=[alternating], policy="table", lr=0.2, num_envs=32, seed=100), 40)
    assert algorithm.actor.weights.shape[1] == 1
    assert sampled_metrics(game, [algorithm.policy(), alternating], [100], 64)[f"eval/return/agent_{seat}"] > 9


@pytest.mark.parametrize("policy", ["mlp", "conv", "lstm", "gru", "conv_lstm"])
def test_many_players_and_coins_train_with_every_network(policy):
    game = lm.CoinGame(num_agents=3, num_coins=2, horizon=5)
    assert step_of(lm.MAVPG(game, rule=["rcgd", "sos", "lola"], policy=policy, hidden=[16], num_envs=64)).any(-1).all()


@pytest.mark.parametrize(
    ("algorithm", "changes", "low", "high"),
    [
        ("gda", {}, -2.0, -1.9),
        ("cgd", {}, -2.0, -1.9),
        ("lola", {}, -1.2, -1.0),
        ("gda", {"model.objective": "team"}, -1.1, -1.0),
    ],
)
def test_who_cooperates_in_the_prisoners_dilemma(algorithm, changes, low, high):
    model = train(setup_from(algorithm, "ipd", (), {"seed": 100, "seeds": 5, **changes}).model, 80)
    values = exact_metrics(model.game, [model.policy()], 5)
    assert low <= (0.02 * (values["exact/value/agent_0"] + values["exact/value/agent_1"])).median() <= high


@pytest.mark.system
def test_tiny_batches_and_unscaled_steps_stay_finite_on_coin():
    model = lm.MAVPG(lm.CoinGame(), rule="lookahead", lr=0.5, num_envs=10, seed=100, seeds=2, **PUBLISHED)
    before = model.actor.weights.detach().clone()
    assert not train(model, 151).diverged.any()
    assert (model.actor.weights != before).any(-1).all()


@pytest.mark.parametrize(
    ("game", "options", "option"),
    [
        (Painters, {"trace_decay": 0.9}, "trace_decay"),
        (lm.CoinGame, {"policy": "linear"}, "policy"),
        (lm.CoinGame, {"initial_log_std": 0.0}, "initial_log_std"),
        (Painters, {"initial_gain": 0.1}, "initial_gain"),
        (lm.CoinGame, {"critic_clock": True, "tabulate": True}, "tabulate"),
        (lm.MatrixGame, {"policy": "table", "critic": "all"}, "critic"),
        (lm.CoinGame, {"share_weights": True}, "share_weights"),
        (lm.CoinGame, {"policy": "table"}, "policy"),
        (lambda: lm.MatrixGame(actions="mixed"), {"policy": "table"}, "policy"),
        (lm.MatrixGame, {"policy": "conv"}, "policy"),
        (lm.CoinGame, {"policy": "lstm", "tabulate": True}, "tabulate"),
        (lm.CoinGame, {"critic_network": "gru", "tabulate": True}, "tabulate"),
        (lambda: lm.CoinGame(num_agents=3), {"objective": "zero_sum"}, "objective"),
        (lm.CoinGame, {"rule": ["lola"] * 3}, "rule"),
        (lm.CoinGame, {"lr": float("nan")}, "lr"),
        (lm.CoinGame, {"objective_weights": [1, 0]}, "objective_weights"),
        (lm.CoinGame, {"rule": "gda", "max_correction": 1}, "max_correction"),
        (lm.CoinGame, {"max_correction": -1}, "max_correction"),
        (lm.CoinGame, {"rms": False}, "rms"),
        (lm.CoinGame, {"sos_a": 0.1}, "sos_a"),
        (lm.CoinGame, {"rule": "lola", "solver_rtol": 0.1}, "solver_rtol"),
        (lm.CoinGame, {"rule": "gda", "lookahead_lr": 0.1}, "lookahead_lr"),
        (lm.MatrixGame, {"policy": "table", "hidden": [8]}, "hidden"),
        (lm.MatrixGame, {"hidden": [], "activation": "tanh"}, "activation"),
        (lm.CoinGame, {"reduction": "episodes", "rollout_steps": 4}, "rollout_steps"),
        (lm.CoinGame, {"hidden": [4097]}, "hidden"),
    ],
)
def test_refusals(game, options, option):
    with pytest.raises(OptionError) as refusal:
        refuse_unused(lm.MAVPG(game(), **options))
    assert refusal.value.option == option
