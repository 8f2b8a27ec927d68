"""Turning Unity's stream of reports, agent by agent, into joint steps of several arenas."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_marl.envs.adapters.unity.behaviours import AgentId, Array, Behaviour, Layout, Report, Simulator
from lightning_marl.errors import RunError

SURVEY_STEPS = 20  # the longest period of Unity's Decision Requester, so every agent that has one has asked by then


class View(NamedTuple):
    """`[arena, seat, ...]`, padded to the widest seat. A seat that is not `alive` has its last observation."""

    observation: Array
    legal: Array
    alive: Array


class Step(NamedTuple):
    """`terminated` and `interrupted` mark the seats whose episode ended on this step, `[arena, seat]`.

    Attributes:
        done: `[arena]`; it has no agent left, or the scene is due for a reset.
        first: `[arena]`; the step belongs to the arena's first episode since the reset.
    """

    view: View
    reward: Array
    terminated: Array
    interrupted: Array
    done: Array
    first: Array


@dataclass
class _Seat:
    behaviour: Behaviour
    arena: int
    last: Report
    alive: bool = True
    heard: bool = False
    reward: float = 0.0
    ending: Report | None = None  # of its part in the arena's episode; the agent itself may have started again


def survey(simulator: Simulator) -> dict[Behaviour, int]:
    """The most agents of each behaviour that play at once, early in a scene."""
    roll, most = _Roll(simulator, {}), Counter[str]()
    roll.wait(lambda: bool(roll.counts), lambda: "no agent asked for a decision")
    for _ in range(SURVEY_STEPS):
        most |= roll.counts
        roll.hear(simulator.step({}))
    return {simulator.behaviours[name]: count for name, count in most.items()}


class Arenas:
    """The arenas of one scene, in lockstep. Agents are known by id, as their rows change from message to message.

    Args:
        horizon: the most steps between resets.
    """

    def __init__(self, simulator: Simulator, layout: Layout, horizon: int) -> None:
        self.simulator, self.layout, self.horizon = simulator, layout, horizon
        self._seats: list[_Seat] = []
        self._seated: dict[AgentId, _Seat] = {}
        self._steps = 0
        self._first = np.ones(layout.arenas, bool)
        self._warned = False

    @property
    def finished(self) -> bool:
        """Whether every arena has ended once, or time is up."""
        return self._steps >= self.horizon or not self._first.any()

    def reset(self, parameters: Mapping[str, float]) -> None:
        """Restart the whole scene, and deal each behaviour's ids to the arenas in consecutive blocks."""
        roll, wanted = _Roll(self.simulator, parameters), self.layout.counts

        def mismatch() -> str:
            return f"a reset gave the agents {dict(roll.counts)}, but the scene began with {dict(wanted)}"

        roll.wait(lambda: roll.counts >= wanted, mismatch)
        if roll.counts != wanted:
            raise RunError(f"in Unity, {mismatch()}.")
        for seat in self.layout.seats:
            if (found := self.simulator.behaviours[seat.name]) != seat:
                raise RunError(f"Unity now has {found}, but the scene began with {seat}.")
        # Agents that joined since the first reset have high ids, and sorting again would move them to other arenas.
        kept = {k: seat.last.agent for k, seat in enumerate(self._seats) if seat.last.agent in roll.requests}
        others = sorted(roll.requests.keys() - kept.values())
        queues = {name: iter([agent for agent in others if agent.behaviour == name]) for name in wanted}
        self._seats = [
            _Seat(behaviour, k // len(self.layout.seats), roll.requests[kept.get(k) or next(queues[behaviour.name])])
            for k, behaviour in enumerate(self.layout.seats * self.layout.arenas)
        ]
        self._seated = {seat.last.agent: seat for seat in self._seats}
        self._steps, self._first = 0, np.ones(self.layout.arenas, bool)

    def step(self, actions: Array) -> Step:
        """Play `[arena, seat, ...]` until every living agent has asked again or ended. Rewards on the way add up."""
        chosen = list(zip(self._seats, (action for row in actions for action in row), strict=True))
        playing = [seat for seat in self._seats if seat.alive]
        were_alive = self._grid([seat.alive for seat in self._seats])
        for seat in self._seats:
            seat.heard, seat.reward = False, 0.0
        deadline = time.monotonic() + self.simulator.timeout
        while True:
            late = time.monotonic() > deadline
            self._hear(self.simulator.step({seat.last.agent: action for seat, action in chosen if seat.alive}))
            if not (silent := [seat.last.agent for seat in playing if not seat.heard]):
                break
            if late:
                raise RunError(
                    f"in Unity, agent {silent[0].number} of {silent[0].behaviour} neither asked for a decision nor "
                    f"ended within {self.simulator.timeout:g} s. All agents must act at every step, not in turns."
                )
            if any(seat.alive and seat.heard for seat in playing):
                self._warn_of_rhythms()
        view, first = self.view(), self._first
        ended = were_alive & ~view.alive
        interrupted = ended & self._grid([bool(seat.ending and seat.ending.interrupted) for seat in self._seats])
        self._steps, self._first = self._steps + 1, first & view.alive.any(1)
        reward = self._grid([seat.reward for seat in self._seats])
        return Step(view, reward, ended & ~interrupted, interrupted, ~view.alive.any(1) | self.finished, first)

    def resume_ended(self) -> None:
        """Begin a new episode in each arena that has ended and whose agents have all asked again. The others wait."""
        waiting = {seat.arena for seat in self._seats if seat.alive or seat.last.ended}
        for seat in self._seats:
            if seat.arena not in waiting:
                seat.alive, seat.ending = True, None

    def view(self) -> View:
        behaviours = self.layout.seats
        observation = np.zeros((len(self._seats), max(each.observation_size for each in behaviours)), np.float32)
        legal = np.zeros((len(self._seats), max(each.space.size for each in behaviours)), bool)
        for row, seat in enumerate(self._seats):
            report = seat.ending or seat.last
            observation[row, : seat.behaviour.observation_size] = report.observation
            legal[row, : seat.behaviour.space.size] = True if report.legal is None else report.legal
        return View(self._grid(observation), self._grid(legal), self._grid([seat.alive for seat in self._seats]))

    def _hear(self, reports: list[Report]) -> None:
        # Known agents go first, so that no newcomer takes the seat of one that is starting again.
        known = [report for report in reports if report.agent in self._seated]
        new = [report for report in reports if report.agent not in self._seated and not report.ended]
        for report in known + sorted(new, key=lambda report: report.agent):
            seat = self._seated.get(report.agent) or self._take_seat(report)
            seat.last = report
            if seat.alive:
                seat.heard, seat.reward = True, seat.reward + report.reward
                if report.ended:
                    seat.alive, seat.ending = False, report

    def _take_seat(self, report: Report) -> _Seat:
        """A vacant one: by preference in the newcomer's own group, and then in an arena that has ended."""
        agent, running = report.agent, {seat.arena for seat in self._seats if seat.alive}
        vacant = [seat for seat in self._seats if seat.last.ended and seat.behaviour.name == agent.behaviour]
        if not vacant:
            raise RunError(
                f"in Unity, agent {agent.number} of {agent.behaviour} joined with no seat vacant. "
                f"A scene cannot grow beyond the agents that it began with, {dict(self.layout.counts)}."
            )
        seat = min(vacant, key=lambda seat: (seat.last.group != report.group, seat.arena in running))
        del self._seated[seat.last.agent]
        self._seated[agent] = seat
        return seat

    def _grid(self, values: Array | list[bool] | list[float]) -> Array:
        array = np.asarray(values)
        return array.reshape(self.layout.arenas, len(self.layout.seats), *array.shape[1:])

    def _warn_of_rhythms(self) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                "The agents in Unity do not all ask for decisions together. Those that ask early repeat their action, "
                "and the next one reaches them late. Give them all one Decision Period and Decision Step.",
                stacklevel=2,
            )


class _Roll:
    """Resets a scene, and keeps the latest request of each agent that is playing."""

    def __init__(self, simulator: Simulator, parameters: Mapping[str, float]) -> None:
        self.simulator = simulator
        self.requests: dict[AgentId, Report] = {}
        self.hear(simulator.reset(parameters))

    @property
    def counts(self) -> Counter[str]:
        return Counter(agent.behaviour for agent in self.requests)

    def hear(self, reports: list[Report]) -> None:
        for report in reports:
            self.requests[report.agent] = report
            if report.ended:
                del self.requests[report.agent]

    def wait(self, ready: Callable[[], bool], problem: Callable[[], str]) -> None:
        deadline = time.monotonic() + self.simulator.timeout
        while not ready():
            if time.monotonic() > deadline:
                raise RunError(f"in Unity, {problem()} (after {self.simulator.timeout:g} s).")
            self.hear(self.simulator.step({}))
