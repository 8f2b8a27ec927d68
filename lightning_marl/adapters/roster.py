"""Which seat each of an environment's agents has."""

from collections.abc import Collection, Sequence
from typing import Any

from lightning_marl.adapters.simulator import Frame
from lightning_marl.errors import RunError


class Roster:
    """Every agent has a seat of its own. One that leaves without a flag is away, and may come back."""

    def __init__(self, agents: Sequence[Any]) -> None:
        self._seats = {agent: seat for seat, agent in enumerate(agents)}
        self.reset()

    def reset(self) -> None:
        self._playing: dict[Any, bool] = {}  # Whether each is present. Those that left first come first.

    def update(self, present: Sequence[Any], ended: Collection[Any], frame: Frame, row: int) -> None:
        """Write who is present after a reset or a step, and who is away."""
        away = dict.fromkeys((agent for agent in self._playing if agent not in ended), False)
        for agent in present:
            away.pop(agent, None)
        self._playing = away | dict.fromkeys(present, True)
        for agent in present:
            frame.present[row, self.seat(agent, frame, row)] = True
        for agent in away.keys() & self._playing.keys():
            frame.away[row, self._seats[agent]] = True

    def __contains__(self, agent: Any) -> bool:
        """Whether it is present or away."""
        return agent in self._playing

    def seat(self, agent: Any, frame: Frame, row: int) -> int:
        if agent not in self._seats:
            raise RunError(
                f"the environment has an agent {agent!r} that is not among its possible_agents. "
                "If agents are born under new names, set --env.max_agents."
            )
        return self._seats[agent]

    def pay(self, agent: Any, reward: float, frame: Frame, row: int) -> None:
        frame.reward[row, self.seat(agent, frame, row)] += reward

    def free_seats(self) -> None:
        """Call it before each step."""


class OpenRoster(Roster):
    """Agents of any name take the first free seat, or else that of the agent that has been away longest."""

    def __init__(self, size: int) -> None:
        self._size = size
        super().__init__(())

    def reset(self) -> None:
        super().reset()
        self._seats = {}
        self._owed: dict[Any, float] = {}

    def seat(self, agent: Any, frame: Frame, row: int) -> int:
        if agent in self._seats:
            return self._seats[agent]
        if agent == "__all__":
            raise RunError("the environment names '__all__', which is no agent in PettingZoo.")
        seat = min(set(range(self._size)).difference(self._seats.values()), default=None)
        if seat is None:
            away = [other for other, present in self._playing.items() if not present and other in self._seats]
            if not away:
                raise RunError(
                    f"the environment names more than {self._size} agents in one step, {agent!r} among them. "
                    "Raise --env.max_agents."
                )
            seat = self._seats.pop(away[0])
            del self._playing[away[0]]
            frame.away[row, seat], frame.replaced[row, seat] = False, True
        self._seats[agent] = seat
        return seat

    def pay(self, agent: Any, reward: float, frame: Frame, row: int) -> None:
        reward += self._owed.pop(agent, 0)
        if not reward:  # It needs no seat for that.
            return
        if frame.replaced[row, self.seat(agent, frame, row)] and agent in self:
            self._owed[agent] = reward  # Now it would count for the last action of the seat's former holder.
        else:
            super().pay(agent, reward, frame, row)

    def free_seats(self) -> None:
        self._seats = {agent: seat for agent, seat in self._seats.items() if agent in self}
