"""Tabular Q-learning against a plain loop over the game's own rules, on the same noise."""

import inspect
import math
from collections import defaultdict

import pytest
import torch
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.envs import table as tables
from lightning_marl.envs.table import state_table
from lightning_marl.functional.streams import Stream
from tests.algorithms.finite_games import Nim
from tests.toys import TOY, saved_state, train

QUIET = TOY | {"model.num_envs": 1, "evaluation.every": 0}


def plain_loop(game, seed, batches, steps, envs, lr, decay, initial, script=None):
    """Each agent's Q by observation and action. With a `script`, agent 0 follows that instead."""
    agents = range(script is not None, game.num_agents)
    q = [defaultdict(lambda: [initial] * game.action_size) for _ in range(game.num_agents)]

    def view(state, i):
        mask = game.action_mask(state)
        legal = [a for a in range(game.action_size) if mask is None or mask[i, a]]
        return tuple(game.observe(state)[i].flatten().tolist()), legal

    for batch in range(batches):
        stream, frames = Stream([seed], "collect", 0, batch, dtype=torch.float64), steps * envs
        if batch == 0:
            plays = [(game.reset(noise), 0, {}) for noise in stream.uniform(envs, game.reset_noise)[0]]
        noises = [
            stream.uniform(frames, *shape)[0] for shape in ((game.num_agents, 2), [game.step_noise], [game.reset_noise])
        ]
        for k, (draws, step_noise, reset_noise) in enumerate(zip(*noises, strict=True)):
            (state, count, waiting), action = plays[k % envs], [0] * game.num_agents
            if script:
                action[0] = int(game.strategies()[script](game.observe(state)[0], 0).long().argmax())
            for i in agents:
                seen, legal = view(state, i)
                if legal:
                    explores = draws[i, 1] < math.exp(-decay * (batch * frames + k))
                    action[i] = (
                        legal[int(draws[i, 0] * len(legal))] if explores else max(legal, key=q[i][seen].__getitem__)
                    )
                    waiting[i] = seen, action[i], []
            outcome, count = game.step(state, torch.tensor(action), step_noise), count + 1
            terminated = outcome.terminated or (game.terminal_horizon and count == game.horizon)
            for i, (seen, played, rewards) in list(waiting.items()):
                rewards.append(outcome.reward[i].item())
                following, legal = view(outcome.state, i)
                if legal or terminated:
                    later = 0 if terminated else max(q[i][following][a] for a in legal)
                    target = sum(game.discount**n * x for n, x in enumerate([*rewards, later]))
                    q[i][seen][played] += lr * (target - q[i][seen][played])
                    del waiting[i]
            is_over = terminated or count == game.horizon
            plays[k % envs] = (game.reset(reset_noise), 0, {}) if is_over else (outcome.state, count, waiting)
    return q


@pytest.mark.parametrize(
    ("game", "envs", "script"),
    [
        (lambda: lm.Pricing(prices=4), 1, None),
        (lambda: lm.Pricing(3, prices=2, memory=2, observation="moves"), 1, None),
        (lambda: lm.make_game("ipd_lio"), 2, "tit_for_tat"),
        (lambda: lm.CoinGame(grid_size=2, horizon=9), 1, None),
        (lambda: Nim(horizon=4), 2, None),
    ],
)
def test_it_equals_a_plain_loop_on_the_same_noise(game, envs, script, monkeypatch):
    game = game().double()
    if game.num_agents == 3:  # Its table is factored then.
        monkeypatch.setattr(tables, "MAX_USUAL_COST", 0)
    options = {"lr": 0.3, "epsilon_decay": 0.004, "initial_q": 0.25, "num_envs": envs, "rollout_steps": 100 // envs}
    opponents = [lm.scripted(game, script, 0)] if script else []
    model = train(lm.QLearning(game, seed=3, seeds=2, opponents=opponents, **options).double(), 3)
    q = plain_loop(game, 4, 3, 100 // envs, envs, 0.3, 0.004, 0.25, script)
    for place, seat in enumerate(model.seats):
        expected = [q[seat][tuple(seen.flatten().tolist())] for seen in state_table(game).observations[:, seat]]
        assert_close(model.q.values[1, place, model.q.rows[:, place]], torch.tensor(expected, dtype=torch.float64))


@pytest.mark.parametrize("game", [lambda: lm.make_game("ipd_lio"), Nim])
def test_a_batch_that_others_collected_is_learned_frame_by_frame(game):
    playing, watching = (lm.QLearning(game(), seeds=2, num_envs=3, rollout_steps=20, epsilon_decay=0.01) for _ in "ab")
    for _ in range(2):
        playing.iterate(batch := playing.collector.collect())
        for part in (batch, batch["next"]):
            part["agents", "observation"] = state_table(playing.game).observations[part.pop("table_row")[..., 0]]
        watching.iterate(batch)
    assert_close(watching.state_dict(), playing.state_dict(), rtol=0, atol=0)


def test_q_can_start_at_the_payoff_against_uniform_rivals():
    game = lm.Pricing(prices=3)
    expected = game._payoffs[..., 0].mean(1) / (1 - 0.95)
    assert_close(lm.QLearning(game, initial_q="uniform").q.values, expected.expand(1, 2, 9, 3))


def test_a_seed_stops_at_the_frame_at_which_it_converges():
    def learner(patience):
        options = {"epsilon_decay": 0.02, "initial_q": "uniform", "rollout_steps": 1, "patience": patience}
        return lm.QLearning(lm.Pricing(prices=2), seeds=3, **options)

    endless, history = learner(None), []
    for _ in range(80):
        history.append((endless.q.values.clone(), endless.last_state.clone()))
        train(endless, 1)
    patient = train(learner(20), 80)
    for seed in range(3):
        policies = [q[seed].argmax(-1).tolist() for q, _ in history]
        stop = next(t for t in range(20, 80) if all(each == policies[t] for each in policies[t - 20 : t]))
        assert patient.learned_frames[seed] == stop
        assert torch.equal(patient.q.values[seed], history[stop][0][seed])
        assert patient.last_state[seed] == history[stop][1][seed]


@pytest.fixture(scope="module")
def converged(tmp_path_factory):
    options = {"env.prices": 4, "model.epsilon_decay": 0.002, "model.patience": 700, "model.rollout_steps": 2000}
    options |= {"trainer.max_steps": 50, "evaluation.burn_in": 0, "evaluation.steps": 5}
    return lm.fit("q_learning", "pricing", seeds=3, overrides=QUIET | options, out=tmp_path_factory.mktemp("q") / "run")


def test_the_run_ends_when_all_seeds_have_converged(converged):
    summary = converged.summary
    frames = [seed["metrics"]["eval/learned_frames"] for seed in summary["seeds"]]
    assert (summary["status"], summary["steps"]) == ("finished", math.ceil(max(frames) / 2000))
    assert any(frame % 2000 for frame in frames)
    again = lm.resume(converged.path).summary
    assert (again["status"], again["steps"], again["seeds"]) == ("finished", summary["steps"], summary["seeds"])


def test_evaluation_and_cross_play_start_where_learning_stopped(converged):
    played = converged.trajectories(steps=5)
    stopped = converged._algorithm(every_seed=True).last_state
    assert played.query("step == 0 and agent == 'agent_0'")["state"].tolist() == stopped.tolist()
    gains = lm.Pricing(prices=4).profit_gain(played.groupby("seed")["reward"].mean()).tolist()
    assert [seed["metrics"]["eval/profit_gain"] for seed in converged.summary["seeds"]] == pytest.approx(
        gains, abs=1e-5
    )
    alone = lm.crossplay(converged.path, by_seed=True, scripts=[]).query("play == 'self' and seat == 'agent_0'")
    assert alone["eval/profit_gain"].tolist() == pytest.approx(gains, abs=1e-5)


@pytest.mark.system
def test_it_learns_a_game_of_turns_and_its_policy_can_be_exported():
    run = lm.fit("q_learning", Nim, overrides=QUIET | {"trainer.max_steps": 1, "model.rollout_steps": 2000})
    sticks = torch.tensor([[2.0], [4.0], [5.0], [7.0], [3.5]]) / 3
    # The winning move leaves a multiple of 3, and no state has three and a half sticks.
    expected = [[0, 1], [1, 0], [0, 1], [1, 0], [0.5, 0.5]]
    assert run.policy().probabilities({"agent_1": sticks.numpy()})["agent_1"].tolist() == expected
    assert run.policy().module("agent_1")(sticks).tolist() == expected


@pytest.mark.system
def test_it_learns_against_a_saved_opponent_with_memory():
    options = {"env.horizon": 5, "model.policy": "gru", "model.hidden": [4], "trainer.max_steps": 1}
    opponent = lm.fit("ippo", "ipd", overrides=QUIET | options)
    options = {"env.horizon": 5, "opponents.agent_0": str(opponent.path), "model.rollout_steps": 25, "model.gamma": 0}
    with pytest.warns(UserWarning, match="rollout_steps"):
        run = lm.fit("q_learning", "ipd", overrides=QUIET | options | {"model.num_envs": 8, "trainer.max_steps": 4})
    assert run.trajectories(8).query("agent == 'agent_1'")["action"].mean() > 0.7


@pytest.mark.system
def test_a_lineup_of_one_method_learns_online_and_stops_alike(converged):
    settings = {f"model.{name}": x for name, x in converged.config["model"].items() if x is not None}
    run = lm.fit(
        "q_learning,q_learning",
        "pricing",
        seeds=3,
        overrides=QUIET | settings | {"env.prices": 4, "trainer.max_steps": 50},
    )
    assert run.summary["steps"] == converged.summary["steps"]
    assert torch.equal(saved_state(run)["seat_0.q.weights"], saved_state(converged)["q.weights"])


def test_beside_another_method_it_learns_from_whole_episodes_alike_in_any_company():
    def learner(**seeds):
        return train(lm.Lineup(Nim(), methods=["q_learning", "pg"], num_envs=2, **seeds).double(), 5).members[0]

    alone, company = learner(seed=2), learner(seeds=4)
    assert alone.q.weights.any()
    assert_close(alone.state_dict(), {name: x[2:3] for name, x in company.state_dict().items()})


@pytest.mark.system
def test_a_grid_on_the_seed_axis_ends_as_its_cells_do_alone(tmp_path):
    settings = QUIET | {"model.patience": 150, "model.rollout_steps": 200, "trainer.max_steps": 40}
    game, gammas = f"{inspect.getfile(Nim)}:Nim", [0.1, 0.8]
    plan = {"algorithms": {"q_learning": None}, "games": {game: None}, "grid": {"model.gamma": gammas}}
    lm.allow(inspect.getfile(Nim))
    lm.sweep(plan | {"seeds": 2, "settings": settings}, out=tmp_path / "sweep", workers=2)
    cells = [lm.load(path) for path in sorted((tmp_path / "sweep/cells").iterdir())]
    assert len({cell.summary["steps"] for cell in cells}) == 1
    for cell, gamma in zip(cells, gammas, strict=True):
        alone = lm.fit("q_learning", game, seeds=2, overrides=settings | {"model.gamma": gamma})
        assert cell.summary["status"] == "finished"
        assert alone.summary["steps"] <= cell.summary["steps"] < 40
        assert_close(saved_state(cell), saved_state(alone), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("game", "overrides", "words"),
    [
        ("foraging", {}, "iql"),
        ("pricing", {"env.num_agents": 5}, "limit"),
        ("pricing", {"model.gamma": 1}, "model.initial_q"),
        ("pricing", {"model.lr": [0.1, 0.2, 0.3]}, "model.lr"),
        ("pricing", {"model.lr": 2}, "model.lr"),
        ("ipd", {"trainer.compile": True}, "compile"),
        ("ipd", {"evaluation.greedy": False}, "greedy"),
    ],
)
def test_refusals(game, overrides, words):
    with pytest.raises(lm.ConfigError, match=words):
        lm.fit("q_learning", game, overrides=QUIET | overrides)
