"""Our collector keeps TorchRL's contract, and TorchRL's collector feeds our methods."""

import lightning
import pytest
import torch
from torch.testing import assert_close
from torchrl.collectors import Collector
from torchrl.collectors.utils import split_trajectories

import lightning_marl as lm
from lightning_marl.algorithms.parts.rollout import Rollout
from tests.adapters.parts import relay, uniform_collector


@pytest.fixture(params=["tensor", "external"])
def collector(request):
    game = lm.CoinGame(horizon=7) if request.param == "tensor" else relay()
    collector = uniform_collector(game, steps=2, seeds=(0, 1), num_envs=4)
    collector.batches = 3
    yield collector
    collector.shutdown()


def test_it_yields_the_frames_that_it_states(collector):
    assert (len(collector), collector.frames_per_batch, collector.total_frames) == (3, 8, 24)
    assert not collector.stats()["completed"]
    assert [batch[0].numel() for batch in collector] == [8, 8, 8]
    assert collector.stats().items() >= {"frames": 24, "batches": 3, "completed": True}.items()


def test_next_gives_the_same_batches_and_then_none(collector):
    expected = list(collector)
    collector.set_seed(0)
    assert all((collector.next() == batch).all() for batch in expected)
    assert collector.next() is None


def test_hooks_surround_each_batch(collector):
    calls = []
    collector.pre_collect_hook = lambda: calls.append("before")
    collector.set_post_collect_hook(calls.append)
    batches = list(collector)
    assert calls[::2] == ["before"] * 3
    assert list(map(id, calls[1::2])) == list(map(id, batches))


def test_set_seed_returns_the_last_seed_and_selects_the_noise(collector):
    first = collector.collect()["agents", "action"]
    assert collector.set_seed(1) == 2
    assert torch.equal(collector.collect()["agents", "action"][0], first[1])
    assert collector.set_seed(0, static_seed=True) == 0
    assert (collector.collect()["agents", "action"] == first[0]).all()


def test_segments_continue_their_episodes_until_a_reset(collector):
    collector.collect()
    assert collector.collect()["step_count"][:, :, 0].any()
    collector.reset()
    assert not collector.collect()["step_count"][:, :, 0].any()


@pytest.mark.parametrize("steps", [3, None])
def test_each_episode_has_one_id_of_its_own_over_seeds_batches_and_pieces(collector, steps):
    collector.rollout_steps = steps
    batch = torch.cat([*collector, *collector.pieces(2)], 2)
    played = batch[batch["collector", "mask"]]
    ids, begins = played["collector", "traj_ids"], played["step_count"][:, 0] == 0
    assert torch.equal(ids[1:] != ids[:-1], begins[1:])
    assert len(ids.unique()) == begins.sum() > 8
    episodes = split_trajectories(played.exclude(("collector", "mask")), prefix="collector")
    assert len(episodes) == begins.sum()
    assert not episodes["step_count"][:, 0].any()


def test_a_batch_has_torchrls_flags_at_its_root(collector):
    batch = torch.cat([collector.collect() for _ in range(4)], 2)
    assert batch["next", "done"].any()
    for flag in ("done", "terminated", "truncated"):
        assert torch.equal(batch[flag], torch.zeros_like(batch["next", flag]))


def test_a_partial_step_leaves_the_other_environments_as_they_are():
    env = lm.make_env(Cue(), 2)
    now = env.reset()
    counts = []
    for stepped in ([True, False], [True, False], [False, True]):
        stepped = torch.tensor(stepped)
        now["agents", "action"] = (now["agents", "observation"][..., 0] > 0).long()
        step = env.step(now.set("_step", stepped))
        following = step["next"]
        assert torch.equal(following["agents", "observation"][~stepped], step["agents", "observation"][~stepped])
        for paid in (following["agents", "reward"][..., 0], following["events", "hit"]):
            assert torch.equal(paid, stepped[:, None].expand(2, 2).float())
        counts.append((following["step_count"][:, 0].tolist(), following["terminated"][:, 0].tolist()))
        now = env.step_mdp(step)
    assert counts == [([1, 0], [False, False]), ([2, 0], [True, False]), ([2, 1], [True, False])]
    assert following["agents", "episode_reward"].flatten().tolist() == [2, 2, 1, 1]


def test_a_state_dict_is_a_snapshot(collector):
    collector.collect()
    state = collector.state_dict()
    if collector.external:  # Its episodes cannot be saved.
        collector.reset()
    expected = collector.collect()
    collector.load_state_dict(state)
    assert (collector.collect() == expected).all()


def test_shutdown_may_be_repeated_and_an_error_calls_it():
    collector = uniform_collector(relay(), steps=2)
    collector.collect()
    simulator = collector.external.simulator
    collector.pre_collect_hook = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        collector.next()
    assert not collector.game.holds(simulator)
    collector.shutdown()


def test_it_always_plays_the_current_weights():
    model = lm.PPO(lm.make_game("ipd", horizon=5))
    first = model.collector.collect()
    model.collector.set_seed(0)
    next(model.actor.parameters()).data.normal_(generator=torch.Generator().manual_seed(0))
    model.collector.update_policy_weights_()
    assert not torch.equal(model.collector.collect()["agents", "action"], first["agents", "action"])
    with pytest.raises(lm.ConfigError, match="update_policy_weights_"):
        model.collector.update_policy_weights_(weights=model.state_dict())


class Cue(lm.Game):
    """Each agent is paid for naming the bit that it sees. Random play earns half of what perfect play does."""

    def __init__(self):
        super().__init__(2, (1,), lm.Discrete(2), horizon=2, terminal_horizon=True, reset_noise=2, step_noise=2)

    def reset(self, noise):
        return {"bit": noise.round()}

    def step(self, state, action, noise):
        hit = (action == state["bit"]).to(noise.dtype)
        return lm.Outcome(self.reset(noise), hit, torch.zeros_like(hit[..., 0], dtype=torch.bool), {"hit": hit})

    def observe(self, state):
        return 2 * state["bit"][..., None] - 1

    def metrics(self, totals):
        return {"hit_rate": totals["hit"].mean(1) / totals["steps"]}


def stock_collector(model, batches, steps=3):
    """Its batches end in mid-episode."""
    seeds, envs = len(model.seeds), len(model.seeds) * model.num_envs
    return Collector(
        lm.make_env(model.game, envs),
        model.collector.torchrl_policy(),
        frames_per_batch=envs * steps,
        total_frames=envs * steps * batches,
        postproc=lambda batch: batch.unflatten(0, (seeds, -1)),
        auto_register_policy_transforms=False,
    )


LEARNERS = {
    "ppo": lambda: lm.PPO(Cue(), num_envs=32),
    "maddpg": lambda: lm.MADDPG(
        Cue(), num_envs=32, rollout_steps=3, warmup_frames=96, batch_size=64, updates_per_step=4, lr=0.01
    ),
}


@pytest.mark.parametrize("way", ["iterate", "fit"])
@pytest.mark.parametrize("method", LEARNERS)
def test_batches_of_torchrls_collector_teach(method, way):
    model = LEARNERS[method]()
    collector = stock_collector(model, 15)
    if way == "iterate":
        for batch in collector:
            model.iterate(batch)
    else:
        trainer = lightning.Trainer(max_steps=15, log_every_n_steps=5, accelerator="cpu", logger=False)
        trainer.fit(model, train_dataloaders=collector)
        assert trainer.callback_metrics["train/hit_rate"] > 0.8
        assert_close(trainer.callback_metrics["train/return/agent_0"].item(), 2.0, atol=0.4, rtol=0)
    assert model.collector.collected == 0
    assert model.played().flatten().tolist() == [15 * 96, 22 * 32]
    assert model.collector.collect([model.policy(greedy=True)])["next", "agents", "reward"].all()


@pytest.mark.parametrize("method", [lm.PPO, lm.MADDPG])
@pytest.mark.parametrize("game", ["ipd", "speaker_listener"])
def test_update_takes_such_a_batch_with_tables_masks_and_opponents(method, game):
    game = lm.make_game(game, horizon=4)
    options = {"warmup_frames": 0, "batch_size": 8, "updates_per_step": 1} if method is lm.MADDPG else {}
    model = method(game, num_envs=8, opponents=[lm.scripted(game, "uniform", 0)], **options)
    before = torch.nn.utils.parameters_to_vector(model.actor.parameters()).clone()
    metrics = model.update(stock_collector(model, 1, steps=6).next())
    assert all(value.isfinite().all() for value in metrics.values())
    assert not torch.equal(torch.nn.utils.parameters_to_vector(model.actor.parameters()), before)


def test_memory_and_seeds_pass_through_torchrls_collector():
    model = lm.PPO(lm.CoinGame(horizon=4).double(), policy="lstm", seeds=2, num_envs=3).double()
    batches = list(stock_collector(model, 2))
    whole, second = (Rollout(batch, model).scores(model.actor)[0] for batch in (torch.cat(batches, 2), batches[1]))
    assert_close(second, whole[..., 3:])
    (memory,) = batches[1]["memory"].values(True, True)
    has_begun = batches[1]["step_count"][..., 0] > 0
    assert torch.equal(memory.flatten(3).any(3), has_begun)
    assert has_begun[0, 0].tolist() == [True, False, True]


def test_torchrls_collector_cannot_play_a_policy_that_sees_rewards():
    with pytest.raises(lm.ConfigError, match="rewards"):
        lm.PPO(lm.CoinGame(), trace_decay=0.5).collector.torchrl_policy()
