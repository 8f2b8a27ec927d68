"""Judging an algorithm: which policies play, which metrics apply, and what they mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lightning_marl.adapters.game_tree import TreeGame
from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.lineup import Lineup, members_of
from lightning_marl.algorithms.meta_shaping import MetaShaper
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.envs.game import Game
from lightning_marl.envs.linear_quadratic import LinearQuadratic
from lightning_marl.envs.table import state_table, why_table_is_costly
from lightning_marl.errors import OptionError
from lightning_marl.evaluation.headline import game_headline
from lightning_marl.evaluation.levels import REWARDS, stated_levels
from lightning_marl.evaluation.metrics import MAX_HISTORIES, exact_metrics, sampled_metrics, why_not_exact
from lightning_marl.evaluation.probe import why_no_probe
from lightning_marl.functional.exact import joint_policy
from lightning_marl.policies.combined import excerpt
from lightning_marl.policies.policy import Combined, Giver, Policy

# NashConv ignores a time limit that only truncates. It is shown if the steps beyond hold at most this share.
MAX_SHARE_BEYOND_LIMIT = 0.25


class Scoring:
    """Returns and exact values describe the policy that `greedy` selects.

    Unless `greedy` is given, the other exact metrics judge the stochastic policy where there is one: the greedy
    form of a mixed equilibrium is as easy to exploit as any other pure policy.

    Args:
        exact: whether to add exact metrics; by default wherever they can be computed cheaply.
        guests: policies that take over some seats.
    """

    def __init__(
        self, algorithm: Algorithm, greedy: bool | None, exact: bool | None, guests: Sequence[Policy] = ()
    ) -> None:
        self._algorithm, self._greedy, self._guests = algorithm, greedy, guests
        self._learned = [seat for seat in algorithm.seats if not any(seat in guest.seats for guest in guests)]
        game = algorithm.game
        self.why_not_exact = why_not_exact(game, self.players(), bool(exact))
        if self.why_not_exact is None and exact is False:
            self.why_not_exact = "evaluation.exact is false. Set it to true for NashConv"
        elif self.why_not_exact is None and exact is None and game.finite and (cost := why_table_is_costly(game)):
            self.why_not_exact = f"{cost}. Set evaluation.exact to true for NashConv"

    def players(self) -> list[Policy]:
        return seated(self._algorithm, self._algorithm.policy(self._greedy), self._guests)

    def judged_players(self) -> list[Policy]:
        """Those whose exploitability is measured."""
        return seated(self._algorithm, self._judged_policy(), self._guests)

    def metrics(self, episodes: int, step: int, show_progress: bool = True) -> dict[str, Tensor]:
        """Every metric `[seed]`; `step` selects the noise."""
        algorithm, players = self._algorithm, self.players()
        game, seeds = algorithm.game, algorithm.seeds
        metrics = sampled_metrics(game, players, seeds, episodes, step, show_progress)
        if isinstance(algorithm, MetaShaper) and not self._guests:
            metrics |= algorithm.trial_metrics(step)
        if self.why_not_exact:
            return metrics
        metrics |= exact_metrics(game, self.judged_players(), len(seeds), self._learned, show_progress)
        if len(set(self._modes().values())) > 1:
            played = exact_metrics(game, players, len(seeds), self._learned, show_progress)
            metrics |= {name: value for name, value in played.items() if name.startswith("exact/value/")}
        return metrics

    def describe(self) -> dict[str, Any]:
        """The `headline` metrics in the order to show them, the `modes` of play, `labels`, and `notes`.

        `methods` names the method of each agent that a line-up's member plays.
        """
        game, labels = self._algorithm.game, {}
        absent = {"exact metrics": self.why_not_exact, "probe": why_no_probe(game, self.players())}
        notes = [f"No {what}: {why}." for what, why in absent.items() if why]
        notes += filter(None, [self._algorithm.policy_note])
        if game.horizon is None:
            notes.append(f"Returns are per step, over {game.scored_steps:,} steps after {game.burn_in:,} of burn-in.")
        for name, levels in stated_levels(game).items():
            if len(levels) > 1 and name.split("/")[1] not in REWARDS:  # A scale says how to read a game's own metric.
                notes.append(f"{name}, for comparison: {', '.join(f'{x} {y:.3g}' for x, y in levels.items())}.")
        if not self.why_not_exact:
            name = "exact/equilibrium_distance" if isinstance(game, LinearQuadratic) else "exact/nash_conv"
            if reason := self._why_misleading():
                title = "equilibrium distance" if isinstance(game, LinearQuadratic) else "NashConv"
                notes.append(f"No {title} among the results: {reason}. It is still logged, as {name}.")
            else:
                labels[name] = self._label()
        returns, gifts = ([f"eval/{kind}/{agent}" for agent in game.agents] for kind in ("return", "received"))
        gifts = gifts if isinstance(self.players()[0], Giver) else []
        headline = list(dict.fromkeys([*self._trial_headline(), *labels, *returns, *game_headline(game), *gifts]))
        described = {"headline": headline, "modes": self._modes(), "labels": labels, "notes": notes}
        if isinstance(lineup := self._algorithm, Lineup):
            described["methods"] = {game.agents[seat]: lineup.entries.labels[seat] for seat in self._learned}
        return described

    def _trial_headline(self) -> list[str]:
        if not isinstance(shaper := self._algorithm, MetaShaper) or self._guests:
            return []
        agents = [shaper.game.agents[seat] for seat in (shaper.shaper_seat, shaper.coplayer_seat)]
        return [f"trial/{kind}/{agent}" for kind in ("reward", "last") for agent in agents]

    def _judged_policy(self) -> Policy:
        return stochastic_policy(self._algorithm) if self._greedy is None else self._algorithm.policy(self._greedy)

    def _modes(self) -> dict[str, str]:
        policies = {"returns": self._algorithm.policy(self._greedy)}
        if not self.why_not_exact:
            policies["exploitability"] = self._judged_policy()
        # A user's policy may obey `greedy` without saying so.
        return {name: "greedy" if self._greedy else mode_of(policy) for name, policy in policies.items()}

    def _label(self) -> str:
        game = self._algorithm.game
        if isinstance(game, LinearQuadratic):
            return f"from both gains to the Nash gains of the endless game, at discount {game.discount:g}"
        agents = "all agents"
        if len(self._learned) < game.num_agents:
            agents = ", ".join(game.agents[seat] for seat in self._learned)
        label = f"what best responses would gain over the {self._modes()['exploitability']} policies of {agents}"
        if _one_shot(game):
            return label
        if isinstance(game, TreeGame):
            return f"{label}, without discount"
        if game.horizon is None:
            return f"{label}, at discount {game.discount:g}"
        length = f"over {game.horizon:,} steps" if game.terminal_horizon else "without the time limit"
        return f"{label}, at discount {game.discount:g} and {length}"

    def _why_misleading(self) -> str | None:
        """Why the game's own equilibria are not those of the game that was learned, if they are not."""
        algorithm, game = self._algorithm, self._algorithm.game
        if not self._learned:
            return "no seat plays a learned policy"
        if isinstance(algorithm, MetaShaper):
            return "the shaper is paid for whole trials, and seeks no equilibrium of one episode"
        if isinstance(algorithm.policy(), Giver):
            return "it ignores the gifts that the agents learned from"
        for learner in members_of(algorithm):
            if isinstance(learner, OffPolicy) and (mode := learner.stored_rewards.mode) != "dense":
                return f"it uses the game's rewards, and the agents learned from reward_mode '{mode}'"
            if reason := _why_another_objective(learner):
                return reason
        if isinstance(game, LinearQuadratic):
            if len(self._learned) < game.num_agents:
                return "a fixed seat need not play its Nash gain"
            return None if game.nash_gains else "these options give no equilibrium"
        if not game.is_external and _outlasts_time_limit(game):
            return (
                f"it describes the endless game at discount {game.discount:g}, "
                f"and too much of that lies beyond the time limit of {game.horizon:,} steps. "
                "A lower discount or a longer horizon would bring the two together"
            )
        return None


def seated(algorithm: Algorithm, own: Policy, guests: Sequence[Policy]) -> list[Policy]:
    """Policies for every seat: `own` and the algorithm's opponents, but for the seats that `guests` take."""
    taken, players = {seat for guest in guests for seat in guest.seats}, []
    for policy in (own, *algorithm.opponents):
        if seats := tuple(seat for seat in policy.seats if seat not in taken):
            players.append(policy if seats == policy.seats else excerpt(policy, seats, algorithm))
    return [*players, *guests]


def stochastic_policy(algorithm: Algorithm) -> Policy:
    """The learned seats' policy, in which every method that can sample its actions does so."""
    parts = []
    for learner in members_of(algorithm):
        try:
            parts.append(learner.policy(greedy=False))
        except OptionError as error:
            if error.option != "greedy":
                raise
            parts.append(learner.policy())  # it has nothing to sample
    return algorithm.joined(parts) if isinstance(algorithm, Lineup) else parts[0]


def mode_of(policy: Policy) -> str:
    """`greedy` or `sampled`, or `mixed` if its seats differ."""
    if isinstance(policy, Combined):
        modes = {mode_of(part) for part in policy.policies}
        return modes.pop() if len(modes) == 1 else "mixed"
    return "greedy" if policy.greedy else "sampled"


def _one_shot(game: Game) -> bool:
    return game.horizon == 1 and game.terminal_horizon


def _why_another_objective(learner: Algorithm) -> str | None:
    """How a learner's options make it maximise something other than its own discounted return."""
    game, gamma = learner.game, getattr(learner, "gamma", None)
    if isinstance(gamma, int | float) and gamma != game.discount and not (_one_shot(game) or game.is_external):
        return (
            f"it uses the game's discount of {game.discount:g}, and the agents learned with gamma {gamma:g}. "
            "Set env.discount to the same"
        )
    objective = getattr(learner, "objective", None)
    if objective in ("zero_sum", "team", "mixed") and not _keeps_rewards(game, objective):
        return f"it uses each agent's own reward, and they learned the objective '{objective}'"
    return None


def _keeps_rewards(game: Game, objective: str) -> bool:
    """Whether the game is already zero-sum, or that of a team."""
    if isinstance(game, LinearQuadratic):
        return objective == "zero_sum"
    if isinstance(game, TreeGame):
        fitting = ("ZERO_SUM", "CONSTANT_SUM") if objective == "zero_sum" else ("IDENTICAL",)
        return game.tree(MAX_HISTORIES).utility in fitting
    reward = state_table(game).solvable.reward
    spread = np.ptp(reward.sum(-1)) if objective == "zero_sum" else np.ptp(reward, -1).max()
    return bool(spread <= 1e-6 * np.abs(reward).max())


def _outlasts_time_limit(game: Game) -> bool:
    """Whether too much of the discounted game is cut off, when all agents play uniformly."""
    if game.horizon is None or game.terminal_horizon or game.discount**game.horizon <= MAX_SHARE_BEYOND_LIMIT:
        return False
    if not state_table(game).terminates:
        return True
    markov = state_table(game).markov_game
    joint = joint_policy(markov.legal / markov.legal.sum(-1, keepdims=True))
    weight = markov.start
    for _ in range(game.horizon):
        weight = game.discount * ((weight[:, None] * joint).ravel() @ markov.transitions)
        if weight.sum() <= MAX_SHARE_BEYOND_LIMIT:
            return False
    return True
