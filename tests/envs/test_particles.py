import importlib
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.envs.particles import (
    Adversary,
    Agent,
    Landmark,
    ParticleGame,
    Push,
    SpeakerListener,
    Spread,
    SpreadAssigned,
    Tag,
    distances,
)
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.metrics import sampled_metrics
from tests.toys import Fixed, Uniform

STAY, LEFT, RIGHT, DOWN, UP = range(5)
SCENARIOS = [Spread, SpreadAssigned, SpeakerListener, Adversary, Tag, Push]
MODULES = {
    Spread: "simple_spread_v4",
    SpeakerListener: "simple_speaker_listener_v4",
    Adversary: "simple_adversary_v3",
    Tag: "simple_tag_v4",
    Push: "simple_push_v3",
}


def in_float64(kind, **options):
    """Built in float64, as `.double()` would keep float32's rounding of the radii."""
    torch.set_default_dtype(torch.float64)
    try:
        return kind(**options)
    finally:
        torch.set_default_dtype(torch.float32)


def start(game, agents, landmarks=None, goal=0):
    """Everything at rest at the given points, by way of `reset`."""
    points = np.array([*agents, *([(0, 0)] * game.num_landmarks if landmarks is None else landmarks)], dtype=float)
    extents = np.array([[getattr(disc, "extent", 1)] for disc in game.discs])
    noise = [*((points / extents + 1) / 2).flat, *([(goal + 0.5) / game.num_landmarks] if game.has_goal else [])]
    return game.reset(torch.tensor(noise, dtype=game.dtype))


def step(game, state, action):
    return game.step(state, torch.as_tensor(action), torch.empty(0))


def random_start(game, num_envs, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return game.reset(torch.rand(num_envs, game.reset_noise, generator=generator, dtype=game.dtype))


def measure(game, policy, episodes):
    return {name[5:]: value.item() for name, value in sampled_metrics(game, [policy], [100], episodes).items()}


def staying(game):
    return Fixed(range(game.num_agents), lambda seen: torch.eye(5)[STAY].expand(*seen.shape[:-1], 5))


@pytest.mark.parametrize("actions", ["discrete", "continuous"])
@pytest.mark.parametrize(
    ("kind", "options", "theirs"),
    [
        *((kind, {}, {}) for kind in MODULES),
        (Spread, {"num_agents": 5, "local_ratio": 0.2}, {"N": 5, "local_ratio": 0.2}),
        (Spread, {"num_agents": 1}, {"N": 1}),
        (Adversary, {"num_good": 4}, {"N": 4}),
        (Tag, *[{"num_adversaries": 2, "num_good": 3, "num_obstacles": 1}] * 2),
        (Tag, *[{"num_adversaries": 4, "num_good": 2, "num_obstacles": 0}] * 2),
    ],
)
def test_plays_as_mpe2_does(kind, options, theirs, actions):
    env = importlib.import_module(f"mpe2.{MODULES[kind]}").parallel_env(
        **theirs, continuous_actions=actions == "continuous"
    )
    game, single = in_float64(kind, **options, actions=actions), kind(**options, actions=actions)
    world, random = env.unwrapped.world, np.random.default_rng(0)
    ours = lm.pettingzoo_env(game)
    assert ours.possible_agents == env.possible_agents
    for agent in game.agents:
        assert ours.action_space(agent) == env.action_space(agent)
        assert ours.observation_space(agent) == env.observation_space(agent)

    def joined(by_agent, width):
        return np.stack([np.pad(by_agent[agent], (0, width - len(by_agent[agent]))) for agent in game.agents])

    touches = 0
    for episode in range(4):
        env.reset(seed=episode)
        if episode % 2:  # crowd the discs, so that they collide
            for entity in world.entities:
                entity.state.p_pos *= 0.06 if kind is Push else 0.3
        first = world.agents[0]
        goal = world.landmarks.index(getattr(first, "goal_b", first.goal_a)) if game.has_goal else 0
        points = [[entity.state.p_pos for entity in group] for group in (world.agents, world.landmarks)]
        state = start(game, *points, goal)
        seen = joined({agent: env.unwrapped.observe(agent) for agent in game.agents}, *game.observation_shape)
        assert game.observe(state).numpy() == pytest.approx(seen, abs=1e-6)
        for time in range(game.horizon):
            sizes = {agent: space.size for agent, space in zip(game.agents, game.action_spaces, strict=True)}
            if game.discrete:
                chosen = {agent: random.integers(size) for agent, size in sizes.items()}
                action = torch.tensor(list(chosen.values()))
            else:  # multiples of 1/64 are exact in mpe2's float32
                chosen = {agent: np.float32(random.integers(65, size=size) / 64) for agent, size in sizes.items()}
                action = torch.tensor(2 * joined(chosen, game.action_size) - 1)
            seen, rewards, terminated, truncated, _ = env.step(chosen)
            assert (any(terminated.values()), all(truncated.values())) == (False, time == game.horizon - 1)
            # Collisions magnify rounding, so float32 starts each step from the float64 state.
            rounded = {name: value.float() for name, value in state.items()}
            rough = step(single, rounded, action if game.discrete else action.float())
            fine = step(game, state, action if game.discrete else action.double())
            state = fine.state
            for each, outcome, tolerance in ((game, fine, 1e-6), (single, rough, 1e-4)):
                found = each.observe(outcome.state)
                np.testing.assert_allclose(found, joined(seen, found.shape[1]), rtol=0, atol=tolerance)
                expected = [rewards[agent] for agent in game.agents]
                np.testing.assert_allclose(outcome.reward, expected, rtol=tolerance, atol=tolerance)
                assert not outcome.terminated
            touches += int(game.touching(game.world(state)).sum())
    assert touches or game.num_agents == 1


def test_position_moves_before_velocity():
    game = Spread(1)
    state, path = start(game, [(0, 0)]), []
    for _ in range(3):
        state = step(game, state, [RIGHT]).state
        path += [game.world(state).velocity[0, 0].item(), game.world(state).position[0, 0].item()]
    assert path == pytest.approx([0.5, 0, 0.875, 0.05, 1.15625, 0.1375])


@pytest.mark.parametrize(("half_gap", "speed"), [(0.1, 1), (0, 0)])
def test_overlapping_agents_repel_unless_they_coincide(half_gap, speed):
    game, points = Spread(2), [(-half_gap, 0.0), (half_gap, 0.0)]
    outcome = step(game, start(game, points), [STAY, STAY])
    assert_close(game.world(outcome.state).velocity, torch.tensor([[-speed, 0.0], [speed, 0.0]]))
    assert_close(game.world(outcome.state).position, torch.tensor(points))
    assert outcome.reward.tolist() == pytest.approx([-0.5 * 2 * half_gap - 0.5] * 2)


@pytest.mark.parametrize("kind", [Spread, SpreadAssigned])
def test_agents_resting_on_separate_landmarks_earn_exactly_zero(kind):
    """No agent collides with itself."""
    game, points = kind(), [(-0.7, 0.1), (0.0, 0.6), (0.7, -0.3)]
    assert step(game, start(game, points, points), [STAY] * 3).reward.tolist() == [0, 0, 0]


def test_assigned_agents_pay_for_their_own_landmark_and_touches():
    game = SpreadAssigned()
    state = start(game, [(0, 0), (0.2, 0), (-0.8, 0)], [(0.3, 0.4), (0.2, 0), (0, 0)])
    assert step(game, state, [STAY] * 3).reward.tolist() == pytest.approx([-1.5, -1, -0.8])
    assert_close(game.observe(state), Spread().observe(state))


@pytest.mark.parametrize(("x", "cost"), [(0.89, 0), (-0.95, 0.5), (1.5, math.e), (-3, 10), (100, 10)])
def test_prey_pay_for_straying(x, cost):
    game = Tag(1, 1, 0)
    assert step(game, start(game, [(0, 0), (x, x)]), [STAY] * 2).reward.tolist() == pytest.approx([0, -2 * cost], 1e-5)


@pytest.mark.parametrize("kind", SCENARIOS)
def test_the_kinds_of_action_agree_and_are_clipped(kind):
    discrete, continuous, force = (kind(actions=actions) for actions in ("discrete", "continuous", "force"))
    state = random_start(discrete, 50)
    noise = torch.rand(50, discrete.num_agents, 5, generator=torch.Generator().manual_seed(0))
    action, _ = Uniform(discrete).act(None, discrete.action_mask(state), {}, noise)
    weights = 2 * torch.eye(5)[action] - 1
    pushes = torch.tensor([[0.0, 0, 0], [-1, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0]])[action]
    if kind is SpeakerListener:
        pushes[:, 0] = weights[:, 0, :3]
    expected = step(discrete, state, action).state
    for size in (1, 7):
        assert_close(step(continuous, state, size * weights).state, expected)
        assert_close(step(force, state, size * pushes[..., : force.action_size]).state, expected)


def test_the_speakers_padding_is_masked():
    masks = {actions: SpeakerListener(actions=actions).action_mask({}) for actions in ("discrete", "force")}
    assert masks["discrete"].tolist() == [[True] * 3 + [False] * 2, [True] * 5]
    assert masks["force"].tolist() == [[True] * 3, [True, True, False]]


@pytest.mark.parametrize("kind", SCENARIOS)
def test_the_matrix_shows_what_the_views_say(kind):
    game, generator = kind(), torch.Generator().manual_seed(0)
    state = {name: torch.randn(value.shape, generator=generator) for name, value in random_start(game, 20).items()}
    fast = game.observe(state)
    game.affine_view = False
    assert_close(fast, game.observe(state))
    assert all(not fast[:, seat, width:].any() for seat, (width,) in enumerate(game.observation_shapes))


@pytest.mark.parametrize("kind", SCENARIOS)
def test_starts_are_uniform_and_at_rest(kind):
    game = kind()
    world = game.world(random_start(game, 4000))
    points = torch.cat([world.position, world.landmarks / (0.9 if kind is Tag else 1)], 1).flatten(1)
    assert 0.99 < points.abs().max() <= 1
    assert_close(points.T.cov(), torch.eye(points.shape[1]) / 3, atol=0.025, rtol=0)
    assert not world.velocity.any()
    if game.has_goal:
        goal, message = world.signals.tensor_split([game.num_landmarks], 1)
        assert goal.mean(0).tolist() == pytest.approx([1 / game.num_landmarks] * game.num_landmarks, abs=0.025)
        assert_close(goal[:, None] @ world.landmarks, world.goal)
        assert not message.any()


@pytest.mark.parametrize("name", ["damping", "force_scale", "local_ratio"])
def test_each_copy_follows_its_own_tuned_value(name):
    values, game, action = [0.1, 0.9], Spread(), torch.tensor([RIGHT, UP, LEFT])
    moving = step(game, start(game, [(0, 0), (0.2, 0), (0.5, 0.5)]), action).state
    states = {"bodies": moving["bodies"].expand(2, -1, -1), f"tuned/{name}": torch.tensor(values)[:, None]}
    together = step(game, states, action.expand(2, -1))
    alone = [step(Spread(**{name: value}), moving, action) for value in values]
    assert_close(together.state["bodies"], torch.stack([each.state["bodies"] for each in alone]))
    assert_close(together.reward, torch.stack([each.reward for each in alone]))
    first, second = (torch.cat([each.reward, each.state["bodies"].flatten()]) for each in alone)
    assert not torch.allclose(first, second)


@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 3), st.integers(0, 99))
def test_tag_keeps_its_speed_limits_and_obstacles(chasers, prey, obstacles, seed):
    game, generator = Tag(chasers, prey, obstacles, force_scale=3), torch.Generator().manual_seed(seed)
    state = first = random_start(game, 30, seed)
    for _ in range(6):
        outcome = step(game, state, torch.randint(5, (30, game.num_agents), generator=generator))
        state, speed = outcome.state, game.world(outcome.state).velocity.norm(dim=-1)
        assert (speed <= torch.tensor([1] * chasers + [1.3] * prey) + 1e-6).all()
        assert (outcome.reward[:, :chasers] == 10 * outcome.events["catches"][:, None]).all()
        assert (outcome.reward[:, chasers:].sum(1) <= -outcome.reward[:, 0]).all()
    assert torch.equal(game.world(state).landmarks, game.world(first).landmarks)


@given(st.integers(2, 8), st.integers(0, 99))
def test_contacts_conserve_momentum(agents, seed):
    game = Spread(agents)
    state = step(game, random_start(game, 100, seed), torch.full((100, agents), STAY)).state
    assert game.world(state).velocity.abs().max() > 0.1
    assert game.world(state).velocity.sum(1).abs().max() < 1e-5


@pytest.mark.parametrize(
    ("kind", "policy", "returns"),
    [
        (Spread, Uniform, [-26.5] * 3),
        (Spread, staying, [-24.2] * 3),
        (SpeakerListener, Uniform, [-39.7] * 2),
        (SpeakerListener, staying, [-33.3] * 2),
        (Adversary, Uniform, [-28.3, 7.6, 7.6]),
        (Tag, Uniform, [4.3, 4.3, 4.3, -15.7]),
        (Push, Uniform, [0, -28.4]),
    ],
)
def test_known_floors(kind, policy, returns):
    game = kind()
    found = measure(game, policy(game), 10_000)
    assert [found[f"return/{agent}"] for agent in game.agents] == pytest.approx(returns, rel=0.03, abs=0.4)
    assert found["episode_length"] == 25


@pytest.mark.parametrize(
    ("kind", "team_return"),
    [
        (Spread, lambda found: -0.5 * 3 * 3 * 25 * found["landmark_distance"] - found["collisions"]),
        (SpreadAssigned, lambda found: -3 * 25 * found["landmark_distance"] - 2 * found["collisions"]),
        (Adversary, lambda found: 25 * (found["goal_distance/adversary_0"] - 2 * found["goal_distance/nearest_good"])),
        (Push, lambda found: -25 * found["goal_distance/adversary_0"]),
        (Tag, lambda found: 30 * found["catches"] + found["return/agent_0"]),
    ],
)
def test_metrics_account_for_the_return(kind, team_return):
    game = kind()
    found = measure(game, Uniform(game), 200)
    assert found["team_return"] == pytest.approx(team_return(found), rel=1e-4)
    assert set(game.headline) <= set(found)


def test_a_still_listener_is_as_far_as_two_random_points_are():
    game = SpeakerListener()
    in_unit_square = (2 + math.sqrt(2) + 5 * math.asinh(1)) / 15
    assert measure(game, staying(game), 2000)[game.headline[0]] == pytest.approx(2 * in_unit_square, abs=0.03)


def test_a_scenario_of_ones_own_may_see_anything():
    class Huddle(ParticleGame):
        def __init__(self, **kwargs):
            super().__init__([Agent("left"), Agent("right", radius=0.1)], [Landmark()], False, **kwargs)

        def view(self, world, seat):
            return [world.velocity[..., seat, :], world.surroundings(seat).tanh()]

        def score(self, world, state):
            return -distances(world.position, world.landmarks)[..., 0], {}

    game = Huddle(actions="force")
    state = start(game, [(0, 0), (0.6, 0.8)])
    assert_close(game.observe(state)[0], torch.tensor([0, 0, 0, 0, 0.6, 0.8]).tanh())
    assert step(game, state, torch.zeros(2, 2)).reward.tolist() == pytest.approx([0, -1])


def test_the_picture_follows_the_agents_and_the_message():
    game = SpeakerListener()
    near, far = (start(game, [(0, 0), (x, 0.5)]) for x in (0.5, 30))
    pictures = [game.render(state) for state in (near, far, step(game, near, [1, STAY]).state)]
    assert len({picture.tobytes() for picture in pictures}) == 3
    assert len({picture.shape for picture in pictures}) == 1


@pytest.mark.parametrize(
    ("kind", "options", "option"),
    [
        (Spread, {"actions": "continous"}, "actions"),
        (Spread, {"num_agents": 1000}, "num_agents"),
        (Spread, {"local_ratio": 1.5}, "local_ratio"),
        (SpreadAssigned, {"num_agents": 0}, "num_agents"),
        (Adversary, {"num_good": 0}, "num_good"),
        (Tag, {"num_obstacles": -1}, "num_obstacles"),
        (Push, {"damping": 2}, "damping"),
        (Push, {"force_scale": -1}, "force_scale"),
        (SpeakerListener, {"horizon": 0}, "horizon"),
    ],
)
def test_refusals(kind, options, option):
    with pytest.raises(OptionError) as refusal:
        kind(**options)
    assert refusal.value.option == option
