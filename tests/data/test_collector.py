import weakref

import pytest
import torch
from torch.testing import assert_close
from torchrl.collectors import BaseCollector, Collector
from torchrl.envs import RewardSum, StepCounter, TransformedEnv

import lightning_marl as lm
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.data.statistics import batch_totals
from tests.toys import Corridor, Fixed, Painters, Uniform


def walkers(*forward):
    """Environment k of the corridor always steps forward, or never."""
    moves = torch.nn.functional.one_hot(torch.tensor(forward), 2).float()[None, :, None]
    return lambda: [Fixed([0, 1], lambda observation: moves.expand(1, -1, 2, -1))]


def column(batch, *key):
    return batch[key][0].flatten(2)[..., 0].long().tolist()


def test_whole_episodes_are_padded_and_keep_their_true_last_observation():
    collector = lm.Collector(Corridor(), walkers(1, 0), [0], 2)
    batch = collector.collect()
    assert isinstance(collector, BaseCollector)
    assert batch["collector", "mask"][0].tolist() == [[1, 1, 1, 0], [1, 1, 1, 1]]
    assert column(batch, "next", "agents", "reward") == [[1, 2, 3, 0], [0, 0, 0, 0]]
    assert column(batch, "next", "terminated") == [[0, 0, 1, 0], [0, 0, 0, 0]]
    assert column(batch, "next", "truncated") == [[0, 0, 0, 0], [0, 0, 0, 1]]
    assert column(batch, "next", "agents", "observation")[0][:3] == [1, 2, 3]
    totals = batch_totals(batch)
    assert [totals[name].tolist() for name in ("steps", "episodes", "length", "return")] == [[7], [2], [7], [[6, -6]]]


def test_termination_wins_over_the_time_limit():
    batch = lm.Collector(Corridor(horizon=3), walkers(1), [0], 1).collect()
    assert (column(batch, "next", "terminated"), column(batch, "next", "truncated")) == ([[0, 0, 1]], [[0, 0, 0]])


def test_it_stops_once_every_episode_has_ended():
    assert lm.Collector(Corridor(horizon=1000), walkers(1, 1), [0], 2).collect().shape == (1, 2, 5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("transformed", [False, True])
def test_segments_equal_those_of_torchrls_own_collector(transformed):
    def act(step):
        return step.set(("agents", "action"), torch.tensor([[1, 1], [0, 0]]))

    env = lm.make_env(Corridor(), num_envs=2)
    if transformed:  # TorchRL's own counts and sums then replace ours.
        env = TransformedEnv(env, RewardSum()).append_transform(StepCounter())
    stock = Collector(env, act, frames_per_batch=10, total_frames=30, trust_policy=True)
    ours = lm.Collector(Corridor(), walkers(1, 0), [0], 2, rollout_steps=5, batches=3)
    assert len(ours) == len(stock)
    for batch, expected in zip(ours, stock, strict=True):
        for key in set(batch.keys(True, True)) - {("collector", "mask"), ("collector", "traj_ids")}:
            assert_close(batch[key][0], expected[key], msg=str(key))
        own, theirs = (each["collector", "traj_ids"].flatten() for each in (batch, expected))
        assert torch.equal(own[:, None] == own, theirs[:, None] == theirs)


def test_state_carries_unfinished_episodes_and_the_noise():
    game = lm.CoinGame(horizon=7)
    first, second = (lm.GDA(game, policy="lstm", num_envs=4, rollout_steps=5).collector for _ in range(2))
    first.collect()
    second.load_state_dict(first.state_dict())
    assert (first.collect() == second.collect()).all()


def test_pixels_and_continuous_actions_of_unequal_sizes():
    game = Painters()
    batch = lm.Collector(game, lambda: [Uniform(game)], [0, 1], 4, rollout_steps=5).collect()
    assert batch["agents", "observation"].shape == (2, 4, 5, 2, 3, 5, 5)
    assert (batch["agents", "action"] != 0).all(0).all(0).all(0).tolist() == [[True, False], [True, True]]


class Echo(lm.Policy):
    """Plays what another agent played last."""

    def __init__(self, seat, copied):
        super().__init__([seat])
        self.copied = copied

    def initial_memory(self, seeds, envs):
        return {"last": torch.zeros(seeds, envs, 1, dtype=torch.long)}

    def act(self, observation, legal, memory, noise):
        return memory["last"], memory

    def remember(self, memory, observation, joint_action):
        return {"last": joint_action[..., self.copied, None]}


def test_policies_share_the_seats_and_see_the_joint_action():
    game = lm.CoinGame(num_agents=3, respawn="alternate", horizon=3)
    batch = lm.Collector(game, lambda: [Uniform(game, [2, 0]), Echo(1, 2)], [0], 9, rollout_steps=6).collect()
    action = batch["agents", "action"][0].view(9, 2, 3, 3)
    assert torch.equal(action[:, :, 1:, 1], action[:, :, :-1, 2])
    assert not action[:, :, 0, 1].any()
    assert action[..., 2].any()


@pytest.mark.parametrize("seats", [[0], [0, 1, 1]])
def test_every_seat_needs_exactly_one_policy(seats):
    game = Corridor()
    with pytest.raises(lm.ConfigError, match="each of 2 seats once"):
        lm.Collector(game, lambda: [Uniform(game, seats)], [0], 1).collect()


@pytest.mark.parametrize("policy", ["mlp", "conv", "lstm", "gru", "conv_lstm"])
def test_replaying_across_episode_borders_gives_the_probabilities_seen_when_acting(policy):
    algorithm = lm.GDA(lm.CoinGame(horizon=4, view="own"), policy=policy, seeds=2, num_envs=5, rollout_steps=7).double()
    algorithm.actor.weights.data *= 3
    player, seen = algorithm.policy(), []

    class Watched(type(player)):
        def probabilities(self, *inputs):
            probabilities, memory = super().probabilities(*inputs)
            seen.append(probabilities)
            return probabilities, memory

    algorithm.collector.collect()  # so that the batch starts in mid-episode
    batch = algorithm.collector.collect([Watched(algorithm.actor, algorithm.seats)])
    assert batch["next", "done"][:, :, :-1].any()
    assert not any(value.requires_grad for value in batch.values(True, True))
    played = torch.stack(seen, 2).gather(-1, batch["agents", "action"][..., None])[..., 0].log()
    replayed, _ = Rollout(batch, algorithm).scores(algorithm.actor)
    assert_close(replayed.movedim(1, 3), played, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["foraging", "coin"])
def test_resetting_only_the_envs_that_ended_gives_the_same_batches(name, monkeypatch):
    game, batches = lm.make_game(name, horizon=9), []
    for limit in (0, 10**9):
        monkeypatch.setattr("lightning_marl.envs.episodes.MUCH_NOISE", limit)
        batches.append(lm.Collector(game, lambda: [Uniform(game)], [3, 4], 64, rollout_steps=30).collect())
    assert 0 < batches[0]["next", "terminated"].sum() < batches[0]["next", "done"].sum()
    assert (batches[0] == batches[1]).all()


def test_a_piece_is_handed_over_before_any_later_step_is_played():
    asked = []

    def forward(observation):
        asked.append(observation)
        return torch.tensor([0.0, 1.0]).expand(1, 1, 2, 2)

    pieces = lm.Collector(Corridor(), lambda: [Fixed([0, 1], forward)], [0], 1, rollout_steps=7).pieces(2)
    assert [len(asked) for _ in pieces] == [2, 4, 6, 7]


def test_the_last_batch_is_let_go_before_the_next_is_collected():
    collector, held = lm.Collector(Corridor(), walkers(1, 0), [0], 2, batches=2), []
    batches = collector.iterator()
    first = weakref.ref(next(batches)["agents", "action"])
    collector.pre_collect_hook = lambda: held.append(first() is not None)
    next(batches)
    assert held == [False]
