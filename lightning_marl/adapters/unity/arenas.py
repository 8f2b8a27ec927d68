"""Turning Unity's stream of reports, agent by agent, into joint steps of several arenas."""

import time
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from lightning_marl.adapters.simulator import Frame
from lightning_marl.adapters.unity.behaviours import AgentId, AgentReport, Array, Behaviour, Cast
from lightning_marl.adapters.unity.survey import SURVEY_STEPS, Roll
from lightning_marl.errors import RunError

if TYPE_CHECKING:
    from lightning_marl.adapters.unity.player import Player


@dataclass(eq=False)
class _Team:
    """The seats of one group, or the seat of an agent that has none."""

    arena: int
    grouped: bool
    seats: list["_Seat"] = field(default_factory=list)
    group: int = 0
    over: bool = False  # whether its part in the arena's episode has ended; its agents may have started again
    witness: "_Seat | None" = None  # the member that has seen most of this step's group rewards

    @property
    def active(self) -> bool:
        return any(seat.request for seat in self.seats)


@dataclass(eq=False)
class _Seat:
    behaviour: Behaviour
    team: _Team
    agent: AgentId | None = None
    request: AgentReport | None = None  # the agent's latest, unless it has ended since
    ending: AgentReport | None = None  # with which it left the arena's episode
    owes: bool = False  # whether it has acted in this step, and has yet to be heard from
    acted: bool = False
    reward: float = 0.0
    group_reward: float = 0.0

    @property
    def alive(self) -> bool:
        return self.request is not None and not self.team.over


class Arenas:
    """The arenas of one scene, in lockstep. Agents are known by id, as their rows change from message to message.

    Ids follow the order in which agents were enabled, and an agent gets a new one each time. So agents are seated by
    their groups, which a scene creates arena by arena. Only those without a group are dealt in the order of their ids.

    Args:
        started: whether the scene has played before, so that the first reset finds its episodes under way.

    Attributes:
        parameters: those of the last reset.
        beginning: `[arena]`, where an episode is known to be at its start.
        restarts_alone: whether an agent without a group has begun a new episode while its arena played on.
        user: whoever plays the scene now.
    """

    def __init__(self, engine: "Player", cast: Cast, started: bool = False) -> None:
        self.engine, self.cast, self._started = engine, cast, started
        self.parameters: Mapping[str, float] | None = None
        self.beginning, self.restarts_alone = np.zeros(cast.arenas, bool), False
        self.user: object = None
        self._arenas = [[_Team(arena, team.grouped) for team in cast.teams] for arena in range(cast.arenas)]
        self._teams = [team for teams in self._arenas for team in teams]
        self._seats = [_Seat(behaviour, teams[k]) for teams in self._arenas for behaviour, k in cast.places]
        for seat in self._seats:
            seat.team.seats.append(seat)
        self._seated: dict[AgentId, _Seat] = {}
        self._warned = False

    @property
    def empty(self) -> bool:
        return not any(seat.alive for seat in self._seats)

    def reset(self, parameters: Mapping[str, float], restarts: bool = False) -> None:
        """Send Unity's reset. It only fires hooks, so it `restarts` the arenas only in a scene that uses them."""
        expected = len(self._teams) if self.parameters is None else sum(team.active for team in self._teams)
        roll = Roll(self.engine, parameters)
        for _ in range(SURVEY_STEPS):
            if not 0 < len(roll.teams) < expected:
                break
            roll.step()
        for seat in self._seats:
            if (found := self.engine.behaviours.get(seat.behaviour.name, seat.behaviour)) != seat.behaviour:
                raise RunError(f"Unity now has {found}, but the scene began with {seat.behaviour}.")
            seat.request, seat.team.over = None, True
        self._hear(list(roll.requests.values()))
        self._resume()
        self.beginning[:] = restarts or not self._started
        self.parameters, self._started = parameters, True

    def step(self, actions: Array) -> Frame:
        """Play `[arena, seat, ...]` until every living agent has asked again or ended. Rewards on the way add up.

        An arena that has ended then shows its next episode, as soon as one of its agents has asked.
        """
        chosen = list(zip(self._seats, (action for row in actions for action in row), strict=True))
        for seat in self._seats:
            seat.owes = seat.acted = seat.alive
            seat.reward, seat.group_reward, seat.team.witness = 0.0, 0.0, None
            self.beginning[seat.team.arena] &= not seat.alive
        deadline = time.monotonic() + self.engine.timeout
        while True:
            late = time.monotonic() > deadline
            self._hear(self.engine.step({seat.agent: act for seat, act in chosen if seat.agent and seat.alive}))
            if not (silent := [seat.agent for seat in self._seats if seat.owes and seat.agent]):
                break
            if late:
                raise RunError(
                    f"in Unity, agent {silent[0].number} of {silent[0].behaviour} neither asked for a decision nor "
                    f"ended within {self.engine.timeout:g} s. All agents must act at every step, not in turns."
                )
            if any(seat.alive and seat.acted and not seat.owes for seat in self._seats):
                self._warn_of_rhythms()
        frame = self.view()
        for k, seat in enumerate(self._seats):
            # Unity pays a group's reward only to the members that it has now, but it counts for all.
            frame.reward.flat[k] = seat.reward + (seat.team.witness or seat).group_reward
            if seat.ending and seat.acted and seat.team.over:
                frame.terminated.flat[k] = not seat.ending.interrupted
            else:
                frame.away.flat[k] = seat.team.grouped and seat.ending is not None
        frame.ended[:] = ~frame.present.any(1)
        self._resume()
        return frame

    def await_players(self) -> None:
        """If every arena has ended, play on until an agent asks again."""
        deadline = time.monotonic() + self.engine.timeout
        while self.empty:
            if time.monotonic() > deadline:
                raise RunError(f"in Unity, no agent asked for a decision within {self.engine.timeout:g} s.")
            self._hear(self.engine.step({}))
            self._resume()

    def view(self) -> Frame:
        """An agent that has ended shows its final observation."""
        frame = Frame.blank(self.cast.layout, self.cast.arenas)
        for place, seat in zip(np.ndindex(frame.present.shape), self._seats, strict=True):
            frame.present[place] = seat.alive
            if report := seat.ending or seat.request:
                frame.observation[place][: len(report.observation)] = report.observation
                if report.legal is not None:
                    frame.legal[place][: len(report.legal)] = report.legal
        return frame

    def _runs(self, arena: int) -> bool:
        return any(team.active and not team.over for team in self._arenas[arena])

    def _resume(self) -> None:
        for arena, teams in enumerate(self._arenas):
            if not self._runs(arena):
                self.beginning[arena], empty = True, not any(team.active for team in teams)
                for team in teams:
                    team.over = empty
                    for seat in team.seats:
                        seat.ending = None

    def _hear(self, reports: list[AgentReport]) -> None:
        """The endings come first, as a request beside them belongs to the next episode."""
        for report in reports:
            if report.ended and (seat := self._seated.get(report.agent)):
                self._end(seat, report)
        newcomers = []
        for report in (report for report in reports if not report.ended):
            seat = self._seated.get(report.agent)
            if seat and (seat.alive or report.group in (0, seat.team.group)):
                self._ask(seat, report)
            else:
                newcomers.append(report)
        # Known agents and groups go first, so that no newcomer takes the place of one that is starting again.
        known = {team.group for team in self._teams}
        for report in sorted(newcomers, key=lambda each: (each.group not in known, each.group, each.agent)):
            self._ask(self._take_seat(report, [each for each in newcomers if each.group == report.group]), report)

    def _end(self, seat: _Seat, report: AgentReport) -> None:
        alive, team, seat.request = seat.alive, seat.team, None
        if alive:
            self._count(seat, report)
            seat.ending, team.over = report, not team.active
            if not self._runs(team.arena):
                for each in self._arenas[team.arena]:
                    each.over = True

    def _ask(self, seat: _Seat, report: AgentReport) -> None:
        seat.request, team = report, seat.team
        if not team.over:
            self._count(seat, report)
            seat.ending = None
        elif self._runs(team.arena):
            if team.grouped:
                raise RunError(
                    f"in Unity, group {team.group} began a new episode while the rest of its arena played on. Check "
                    f"that the scene has {self.cast.arenas} arenas, or give their number as env.arenas. Each arena's "
                    "groups must be created one after another, and end together."
                )
            self.restarts_alone = True

    def _count(self, seat: _Seat, report: AgentReport) -> None:
        seat.owes, seat.reward = False, seat.reward + report.reward
        if seat.acted:
            seat.group_reward += report.group_reward
            if seat.ending is None:
                seat.team.witness = seat

    def _take_seat(self, report: AgentReport, arrivals: list[AgentReport]) -> _Seat:
        """A vacant one in the newcomer's group, or else in an empty team: by preference in an arena that has ended."""
        agent, group = report.agent, report.group
        teams = [team for team in self._teams if group and team.group == group]
        if not teams:
            needed = Counter(each.agent.behaviour for each in (arrivals if group else [report]))
            teams = [
                team
                for team in self._teams
                if team.grouped == bool(group)
                and not team.active
                and needed <= Counter(seat.behaviour.name for seat in team.seats)
            ]
        seats = (seat for team in teams for seat in team.seats)
        if not (vacant := [seat for seat in seats if not seat.request and seat.behaviour.name == agent.behaviour]):
            remedy = "Enable all agents as the scene starts; they may be disabled after their first decision."
            if self.cast.grouped and not group:
                remedy = "A disabled agent leaves its group, so register it again when it is enabled."
            raise RunError(
                f"in Unity, agent {agent.number} of {agent.behaviour} joined {f'group {group} ' if group else ''}with "
                f"no seat vacant. An arena has {' and '.join(map(str, self.cast.teams))}. {remedy}"
            )
        seat = min(vacant, key=lambda seat: (self._runs(seat.team.arena), seat.team.over))
        if left := self._seated.get(agent):
            left.agent = left.request = None
        if seat.agent:
            del self._seated[seat.agent]
        self._seated[agent], seat.agent, seat.team.group = seat, agent, group
        return seat

    def _warn_of_rhythms(self) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                "The agents in Unity do not all ask for decisions together. Those that ask early repeat their action, "
                "and the next one reaches them late. Give them all one Decision Period and Decision Step.",
                stacklevel=2,
            )
