import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lightning_marl as lm
from lightning_marl.envs.table import state_table
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.metrics import sampled_metrics
from tests.toys import Fixed, Uniform

UP, DOWN, LEFT, RIGHT, STAY = range(5)


def step(game, players, coins, colours, action, noise=0.0):
    state = {"players": players, "coins": coins} | ({} if colours is None else {"colours": colours})
    state = {name: torch.tensor(value) for name, value in state.items()}
    return game.step(state, torch.tensor(action), torch.full((game.step_noise,), noise))


@pytest.mark.parametrize(
    ("players", "action", "after"),
    [
        ([5, 10], [UP, DOWN], [1, 14]),
        ([0, 3], [LEFT, RIGHT], [0, 3]),  # walls
        ([4, 6], [RIGHT, LEFT], [4, 6]),  # one target
        ([4, 5], [RIGHT, STAY], [4, 5]),  # at a player who stays
        ([1, 0], [LEFT, UP], [1, 0]),  # at a player who walks into a wall
        ([4, 5], [RIGHT, RIGHT], [5, 6]),  # into a cell being vacated
        ([4, 5], [RIGHT, LEFT], [5, 4]),  # a swap
        ([4, 5, 6, 8], [RIGHT, RIGHT, STAY, UP], [4, 5, 6, 8]),  # each one sent back blocks the next
    ],
)
def test_moves(players, action, after):
    outcome = step(lm.CoinGame(num_agents=len(players)), players, [15], [0], action)
    assert outcome.state["players"].tolist() == after
    assert not outcome.terminated


@pytest.mark.parametrize("colour", [0, 1])
@pytest.mark.parametrize(("takers", "owner_then_other"), [("owner", [1, 0]), ("other", [-2, 1]), ("both", [-1, 1])])
def test_rewards_do_not_depend_on_the_seat(colour, takers, owner_then_other):
    moves = [takers in ("both", "owner" if seat == colour else "other") for seat in range(2)]
    game = lm.CoinGame()
    outcome = step(game, [4, 6], [5], [colour], [RIGHT if moves[0] else STAY, LEFT if moves[1] else STAY])
    assert outcome.reward[[colour, 1 - colour]].tolist() == owner_then_other
    assert outcome.events["picks"][:, colour].tolist() == moves
    assert outcome.events["ties"] == (takers == "both")
    assert outcome.terminated
    assert game.observe(outcome.state)[0, 2:].sum() == 2


def test_the_owner_pays_for_each_thief_at_the_given_rates():
    game = lm.CoinGame(num_agents=3, own_reward=5, other_reward=0.5, penalty=-3)
    assert step(game, [4, 6, 1], [5], [2], [RIGHT, LEFT, DOWN]).reward.tolist() == [0.5, 0.5, -1]


def test_lola_coins_wrap_alternate_and_avoid_the_players():
    game = lm.make_game("coin_lola")
    outcomes = [step(game, [0, 4], [2], [1], [LEFT, UP], (k + 0.5) / 7) for k in range(7)]
    assert [outcome.state["coins"].item() for outcome in outcomes] == [0, 3, 4, 5, 6, 7, 8]
    assert outcomes[0].state["players"].tolist() == [2, 1]
    assert (outcomes[0].state["colours"].item(), bool(outcomes[0].terminated)) == (0, False)


def test_a_coin_that_lands_under_a_player_pays_only_after_the_next_move():
    game = lm.make_game("coin_two")
    first = step(game, [0, 8], [1, 5], None, [RIGHT, STAY], noise=8.5 / 9)
    assert (first.state["coins"].tolist(), first.reward.tolist()) == ([8, 5], [1, 0])
    assert step(game, [1, 8], [8, 5], None, [STAY, STAY]).reward.tolist() == [-2, 1]


def test_planes():
    state = {"players": torch.tensor([0, 1, 2]), "coins": torch.tensor([7]), "colours": torch.tensor([1])}

    def cells(view, agent):
        planes = lm.CoinGame(num_agents=3, view=view).observe(state)[agent].flatten(1)
        return [plane.nonzero().flatten().tolist() for plane in planes]

    assert cells("shared", 0) == cells("shared", 2) == [[], [7], [], [0], [1], [2]]
    assert cells("own", 1) == [[1], [2], [0], [7], [], []]
    assert cells("own", 2) == [[2], [0], [1], [], [], [7]]


def test_every_start_is_equally_likely():
    start = state_table(lm.CoinGame()).markov_game.start
    assert start[start > 0] == pytest.approx([1 / 6720] * 16 * 15 * 14 * 2)


@given(st.integers(2, 5), st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_coins_stay_apart_and_rewards_add_up(players, coins, wrap, seed):
    game = lm.CoinGame(players, coins, 3, wrap=wrap, respawn="alternate")
    generator = torch.Generator().manual_seed(seed)
    state = game.reset(torch.rand(50, game.reset_noise, generator=generator))
    assert torch.cat([state["players"], state["coins"]], 1).sort().values.diff().all()
    for _ in range(10):
        action = torch.randint(5, (50, players), generator=generator)
        outcome = game.step(state, action, torch.rand(50, coins, generator=generator))
        state, picks = outcome.state, outcome.events["picks"]
        assert state["coins"].sort().values.diff().all()
        assert (state["coins"][:, None] != state["players"][:, :, None]).all()
        assert torch.equal(outcome.reward.sum(1), 2 * picks.diagonal(dim1=1, dim2=2).sum(1) - picks.sum((1, 2)))


def seeker(game, seat, own_only=False):
    """Takes a random shortest path to the coin; `own_only` instead keeps off another's coin."""
    side, wraps = game.grid_size, game.respawn != "none"
    moves = torch.tensor([[-1, 0], [1, 0], [0, -1], [0, 1], [0, 0]][: game.action_size])

    def rule(planes):
        me, coins = (
            (planes[..., 0, :, :], planes[..., 2:, :, :])
            if wraps
            else (planes[..., 2 + seat, :, :], planes[..., :2, :, :])
        )
        cells = torch.stack([me, coins.sum(-3)], -3).flatten(-2).argmax(-1)
        here, coin = torch.stack([cells // side, cells % side], -1).split(1, -2)
        gap = ((here + moves) % side - coin if wraps else (here + moves).clamp(0, side - 1) - coin).abs()
        distance = (torch.minimum(gap, side - gap) if wraps else gap).sum(-1)
        wanted = distance == distance.amin(-1, keepdim=True)
        if own_only:
            wanted = torch.where(coins[..., 0, :, :].flatten(-2).any(-1, keepdim=True), wanted, distance > 0)
        return wanted / wanted.sum(-1, keepdim=True)

    return Fixed([seat], rule)


def measure(game, policies, episodes):
    return {name[5:]: value.item() for name, value in sampled_metrics(game, policies, [100], episodes).items()}


def test_known_figures_of_coin():
    game = lm.make_game("coin", horizon=500)
    uniform = measure(game, [Fixed([0, 1], lambda planes: torch.full((*planes.shape[:3], 5), 0.2))], 20_000)
    greedy = measure(game, [seeker(game, 0), seeker(game, 1)], 20_000)
    for found in (uniform, greedy):
        assert [found["return/agent_0"], found["return/agent_1"]] == pytest.approx([0, 0], abs=0.03)
    assert (uniform["episode_length"], greedy["episode_length"]) == pytest.approx((19.8, 2.09), rel=0.025)
    assert uniform["ties"] == pytest.approx(0.009, abs=0.002)
    assert greedy["ties"] == pytest.approx(0.18, abs=0.01)


@pytest.mark.parametrize(
    ("own_only", "rewards", "picks"),
    [
        (None, (0, 0), 0.113),
        ((False, False), (0, 0), 0.664),
        ((True, True), (0.335, 0.335), 0.335),
        ((False, True), (0.625, -0.262), None),
    ],
)
def test_known_figures_of_coin_lola(own_only, rewards, picks):
    game = lm.make_game("coin_lola")
    policies = [Uniform(game)] if own_only is None else [seeker(game, seat, own_only[seat]) for seat in range(2)]
    found = measure(game, policies, 2000)
    assert (found["reward_per_step/agent_0"], found["reward_per_step/agent_1"]) == pytest.approx(rewards, abs=0.008)
    assert picks is None or found["picks_per_step"] / 2 == pytest.approx(picks, abs=0.005)


def test_outcome_rates_divide_by_the_episodes_played():
    game = lm.CoinGame(horizon=10)
    found = measure(game, [Uniform(game)], 777)
    picks = sum(value for name, value in found.items() if name.startswith("picks/"))
    assert 0.3 < found["draws"] < 0.9
    assert picks - found["ties"] + found["draws"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "option"),
    [
        ({"num_agents": 4, "grid_size": 2}, "grid_size"),
        ({"respawn": "same", "num_coins": 3}, "num_coins"),
        ({"respawn": "alternating"}, "respawn"),
        ({"discount": 1}, "discount"),
    ],
)
def test_refusals(options, option):
    with pytest.raises(OptionError) as refusal:
        lm.make_game("coin", **options)
    assert refusal.value.option == option


@pytest.mark.parametrize(("view", "second"), [("own", [1, 7]), ("shared", [3, 5])])
def test_the_last_joint_action_fills_a_plane_per_player(view, second):
    game, plain = (lm.make_game("coin_lola", view=view, last_actions=flag) for flag in (True, False))
    state = game.reset(torch.full((game.reset_noise,), 0.3))
    assert not game.observe(state)[:, 4:].any()
    state = game.step(state, torch.tensor([3, 1]), torch.zeros(1)).state
    assert torch.equal(game.observe(state)[:, :4], plain.observe(state))
    assert torch.equal(game.observe(state)[:, 4:].mean((2, 3)), torch.eye(8)[torch.tensor([[3, 5], second])].sum(1))


def test_a_misspelt_option_gets_the_nearest_name():
    with pytest.raises(lm.ConfigError, match="Did you mean 'grid_size'"):
        lm.make_game("coin", gridsize=3)
