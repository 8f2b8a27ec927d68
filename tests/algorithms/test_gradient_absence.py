"""Gradients of every order when agents come late or leave early, against all the plays of a small game."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch.testing import assert_close

import lightning_marl as lm
from lightning_marl.adapters.pettingzoo import PettingZooGame
from tests.algorithms.gradient_parts import within_update
from tests.oracles import ExactDerivatives

STEPS, GAMMA, PLAYS = 3, 0.5, 2**4
PAYOFFS = np.random.default_rng(0).integers(-9, 9, (STEPS, PLAYS, 2)).astype(float)


class Shifts(ParallelEnv):
    """`first` acts at steps 0 and 1, and `second` at 1 and 2. Their pay depends on every move so far."""

    possible_agents = ("first", "second")
    max_cycles = STEPS

    def observation_space(self, agent):
        return spaces.Discrete(STEPS + 1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self._time, self._moves = ["first"], 0, 0
        return {"first": 0}, {}

    def step(self, actions):
        for action in actions.values():
            self._moves = 2 * self._moves + int(action)
        rewards = {agent: PAYOFFS[self._time, self._moves, self.possible_agents.index(agent)] for agent in actions}
        self.agents, self._time = [["first", "second"], ["second"], []][self._time], self._time + 1
        return dict.fromkeys(self.agents, self._time), rewards, {}, {}, {}


class EveryPlay(lm.Policy):
    """The four moves of copy k are its binary digits."""

    def act(self, observation, legal, memory, noise):
        digit = observation.argmax(-1) + torch.arange(2)
        return torch.arange(PLAYS)[:, None] >> digit & 1, memory


def uniform_learner(kind, **options):
    """Under a uniform policy, a batch that has each play once is the exact expectation."""
    model = kind(PettingZooGame(Shifts), hidden=[], gamma=GAMMA, num_envs=PLAYS, **options).double()
    model.actor.weights.data.zero_()
    return model, model.rollout(model.collector.collect([EveryPlay((0, 1))]))


@pytest.mark.parametrize(
    ("objective", "mixing"),
    [("general", [[1, 0], [0, 1]]), ("team", [[0.5, 0.5], [0.5, 0.5]]), ("zero_sum", [[0.5, -0.5], [-0.5, 0.5]])],
)
def test_derivatives_count_what_the_others_do_while_one_is_away(objective, mixing):
    options = {"objective": objective, "reduction": "episodes", "gae_lambda": 1, "standardize_advantages": False}
    model, rollout = uniform_learner(lm.MAVPG, lr=0, **options)
    weights, returns = model.actor.weights, rollout.reward[0] @ GAMMA ** torch.arange(STEPS).double()

    def objectives(weights):
        chance = rollout.scores(model.actor, weights)[0].sum((1, 3)).exp()
        return chance @ returns.T @ weights.new_tensor(mixing).T

    exact = ExactDerivatives(objectives, weights)
    vector = torch.rand(weights.shape, dtype=weights.dtype, generator=torch.Generator().manual_seed(0))

    def terms(derivatives):
        return derivatives.gradient, derivatives.mixed(vector), derivatives.shaping(vector)

    assert_close(within_update(model, terms, rollout.batch), terms(exact))

    dice, rollout = uniform_learner(lm.LOLADiCE, **options)
    inner, _ = dice.dice_gradient(rollout, dice.estimate(rollout)[1], dice.actor.weights)
    exact = ExactDerivatives(objectives, weights)
    true = torch.stack([exact.full[agent][:, agent] for agent in range(2)], 1)
    assert_close(
        torch.autograd.grad(inner, dice.actor.weights, vector), torch.autograd.grad(true, exact.weights, vector)
    )


def test_a_zero_sum_solve_holds_when_the_agents_act_unequally_often():
    def step(general):
        model, rollout = uniform_learner(
            lm.MAVPG, rule="cgd", objective="zero_sum", lr=5.0, rms=False, solver_rtol=1e-10, solver_max_iterations=50
        )
        model.solver.zero_sum &= not general
        rollout.batch["agents", "mask"][:, ::2, 1, 1] = False
        model.update(rollout.batch)
        return model.actor.weights

    assert_close(step(general=False), step(general=True))


@pytest.mark.parametrize(("align_sum", "past"), [("discounted", [0, 0, 0.25 * 5]), ("mean", [0, 0, 5])])
def test_alignment_answers_only_for_the_steps_at_which_the_other_acted(align_sum, past):
    model, rollout = uniform_learner(lm.AdvantageAlignment, alignment_coef=1, align_sum=align_sum)
    advantage = torch.tensor([[3.0, 5, 0], [7, 2, 4]]).double()
    aligned = model.aligned(rollout, advantage[None, :, None].expand(1, 2, PLAYS, STEPS))[0, :, 0]
    assert_close(aligned[0], advantage[0] + advantage.new_tensor(past) * advantage[1])
    assert aligned[1, 1] == 2 + (7 if align_sum == "mean" else 0.25 * 7) * 5


def test_standardising_stays_bounded_when_an_agents_own_steps_are_all_alike():
    model, rollout = uniform_learner(lm.GDA, standardize_advantages=True)
    advantage = torch.tensor([[1.0, 3, 0], [6, 2, 2]]).double()[None, :, None].expand(1, 2, PLAYS, STEPS)
    expected = [[-1, 1, 0], [3**0.5, 0, 0]]
    assert_close(model.objective_advantage(rollout, advantage)[0, :, 0], advantage.new_tensor(expected))
