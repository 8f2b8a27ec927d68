"""Which seat each of an environment's named agents has."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lightning_marl.adapters.simulator import Frame
from lightning_marl.errors import RunError


class Roster:
    """Every agent has a seat of its own. One that leaves without a flag is away, and may come back."""

    def __init__(self, agents: Sequence[Any]) -> None:
        self._seats = {agent: seat for seat, agent in enumerate(agents)}
        self.reset()

    def __contains__(self, agent: Any) -> bool:
        """Whether it is present or away."""
        return agent in self._playing

    def reset(self) -> None:
        self._playing: dict[Any, None] = {}  # Those that have been away longest come first.

    def check(self, agent: Any) -> None:
        if agent not in self._seats:
            raise RunError(
                f"the environment has an agent {agent!r} that is not among its possible_agents. "
                "If agents are born under new names, set --env.max_agents."
            )

    def seat(self, agent: Any) -> int:
        self.check(agent)
        return self._seats[agent]

    def update(
        self, present: Sequence[Any], ended: Collection[Any], rewards: Mapping[Any, float], frame: Frame, row: int
    ) -> None:
        """Write who is present and who is away after a reset or a step, and what each seat has earned."""
        away = self._away(present, ended)
        self._playing = dict.fromkeys([*away, *present])
        frame.present[row, [self.seat(agent) for agent in present]] = True
        frame.away[row, [self.seat(agent) for agent in away]] = True
        for agent, reward in rewards.items():
            frame.reward[row, self.seat(agent)] += reward

    def _away(self, present: Sequence[Any], ended: Collection[Any]) -> list[Any]:
        others = {*present, *ended}
        return [agent for agent in self._playing if agent not in others]


class OpenRoster(Roster):
    """An agent of any name takes the first free seat, or else that of the agent that has been away longest."""

    def __init__(self, size: int) -> None:
        self._size = size
        super().__init__(())

    def reset(self) -> None:
        super().reset()
        self._seats = {}
        self._owed: dict[Any, float] = {}

    def check(self, agent: Any) -> None:
        if agent == "__all__":
            raise RunError("the environment names '__all__', which ends nothing in PettingZoo. Flag every agent.")

    def update(
        self, present: Sequence[Any], ended: Collection[Any], rewards: Mapping[Any, float], frame: Frame, row: int
    ) -> None:
        # One that ends in this step still needs its seat, which is free from the next step on.
        self._seats = {agent: self._seats[agent] for agent in self._playing}
        owed, self._owed = self._owed, {}
        rewards = {agent: rewards.get(agent, 0) + owed.get(agent, 0) for agent in (*rewards, *owed)}
        rewards = {agent: reward for agent, reward in rewards.items() if reward}
        free, away = sorted(set(range(self._size)).difference(self._seats.values())), self._away(present, ended)
        for agent in [agent for agent in dict.fromkeys([*present, *rewards]) if agent not in self._seats]:
            self.check(agent)
            if free:
                self._seats[agent] = free.pop(0)
                continue
            if not away:
                raise RunError(
                    f"the environment names more than {self._size} agents in one step, {agent!r} among them. "
                    "Raise --env.max_agents."
                )
            former = away.pop(0)
            del self._playing[former]
            self._seats[agent] = self._seats[former]
            frame.replaced[row, self._seats[agent]] = True
            if agent in present:  # In this step, the seat's reward counts for the former agent.
                self._owed[agent] = rewards.pop(agent, 0)
        super().update(present, ended, rewards, frame, row)
