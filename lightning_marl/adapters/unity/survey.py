"""Finding out which agents a scene has. Unity lists none: each shows itself by asking for a decision."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lightning_marl.adapters.unity.behaviours import AgentId, AgentReport, Team
from lightning_marl.errors import RunError

if TYPE_CHECKING:
    from lightning_marl.adapters.unity.player import Player

SURVEY_STEPS = 20  # the longest period of Unity's Decision Requester, so every agent that has one has asked by then
GROUP_SURVEY_STEPS = 300  # a group's members may join later in its episode


class Roll:
    """Resets a scene, waits until someone asks, and keeps the latest request of each agent that is playing."""

    def __init__(self, engine: "Player", parameters: Mapping[str, float]) -> None:
        self.engine = engine
        self.requests: dict[AgentId, AgentReport] = {}
        self._hear(engine.reset(parameters))
        deadline = time.monotonic() + engine.timeout
        while not self.requests:
            if time.monotonic() > deadline:
                raise RunError(f"in Unity, no agent asked for a decision within {engine.timeout:g} s.")
            self.step()

    @property
    def teams(self) -> dict[int | AgentId, Counter[str]]:
        """The behaviours in each group by its id, and that of each agent without a group by the agent's."""
        teams: dict[int | AgentId, Counter[str]] = defaultdict(Counter)
        for agent, report in self.requests.items():
            teams[report.group or agent][agent.behaviour] += 1
        return teams

    def step(self) -> list[AgentReport]:
        return self._hear(self.engine.step({}))

    def _hear(self, reports: list[AgentReport]) -> list[AgentReport]:
        for report in reports:
            self.requests[report.agent] = report
            if report.ended:
                del self.requests[report.agent]
        return reports


def survey(engine: "Player", parameters: Mapping[str, float]) -> dict[Team, int]:
    """The most teams of each kind that play at once, early in a scene."""
    roll = Roll(engine, parameters)
    seen, unfinished = [], {team for team in roll.teams if isinstance(team, int)}
    for step in range(GROUP_SURVEY_STEPS):
        if not roll.requests:  # An empty scene may never send again.
            break
        seen.append(roll.teams)
        if step >= SURVEY_STEPS and not unfinished:
            break
        playing = set(roll.requests)
        playing -= {report.agent for report in roll.step() if report.ended}
        unfinished &= {report.group for agent, report in roll.requests.items() if agent in playing}

    # A group may lack some members, so groups that have a behaviour in common are of one kind.
    kinds: list[Counter[str]] = []
    for members in (each for teams in seen for team, each in teams.items() if isinstance(team, int)):
        for kind in [kind for kind in kinds if kind & members]:
            kinds.remove(kind)
            members = members | kind
        kinds.append(members)

    def kind_of(team: int | AgentId, members: Counter[str]) -> Team:
        if isinstance(team, int):
            members = next(kind for kind in kinds if kind & members)
        return Team(tuple(engine.behaviours[name] for name in sorted(members.elements())), isinstance(team, int))

    most = Counter[Team]()
    for teams in seen:
        most |= Counter(kind_of(*each) for each in teams.items())
    return dict(most)
