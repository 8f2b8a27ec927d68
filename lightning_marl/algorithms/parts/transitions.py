"""A batch as the off-policy methods read it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.functional.compiling import Lazy, cached
from lightning_marl.functional.processes import Processes
from lightning_marl.functional.seats import take_seats
from lightning_marl.networks.network import Network
from lightning_marl.networks.steps import Step


@dataclass
class Transitions(Lazy):
    """Joint steps as a learner's `seats` see them. The fields are `[seed, agent, sample, ...]`, over all agents.

    Where agents wait, a sample spans a whole turn: from an action to the observation of that agent's next.

    Attributes:
        actions: one-hot if discrete.
        next_actions: what all agents would play next, for the methods that read them.
        weights: each sample's weight in a loss, which is 0 where an agent did not act; None if all are 1.
        first: true where an episode begins, if the samples are sequences of `length` consecutive steps.
        observes: false at the steps of such sequences at which an agent has no observation.
        steps: how many steps each sample spans; None if all span one.
        cut: where a time limit cut the wait, so that the next observations are those of the action again.
        history: the observations of the consecutive steps with which the samples end, if they may span several.
        global_states: the global state before and after acting, and beside `history`; or None.
        recent: the newest rows of the buffer, for the methods that read them.
        rescales: whether critics adapt their scale to this batch, which would be slow in every round.
    """

    seats: tuple[int, ...]
    processes: Processes
    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminations: Tensor
    legal: Tensor | None = None
    next_legal: Tensor | None = None
    next_actions: Tensor | None = None
    weights: Tensor | None = None
    first: Tensor | None = None
    length: int = 1
    rescales: Tensor | bool = True
    observes: Tensor | None = None
    steps: Tensor | None = None
    cut: Tensor | None = None
    history: Tensor | None = None
    global_states: Tensor | None = None
    recent: "Transitions | None" = None

    @classmethod
    def of(cls, batch: TensorDictBase, learner: Algorithm) -> "Transitions":
        """From a TensorDict `[seed, env, time]`, as the collector and the replay buffer give it."""

        def by_agent(column: Tensor) -> Tensor:
            return column.flatten(1, 2).transpose(1, 2)

        game, now, following = learner.game, batch["agents"], batch["next", "agents"]
        observations, actions = by_agent(game.unpack(now["observation"])).flatten(3), by_agent(now["action"])
        if game.discrete:
            actions = one_hot(actions, game.action_size).to(observations.dtype)
        rewards, next_observations = (
            by_agent(following["reward"])[..., 0],
            by_agent(game.unpack(following["observation"])).flatten(3),
        )
        rewards = rewards.contiguous()
        terminations = by_agent(batch["next", "terminated"]).expand_as(rewards)
        steps = cls(learner.seats, learner.processes, observations, actions, rewards, next_observations, terminations)
        if (stored := following.get("action", None)) is not None:
            steps.next_actions = by_agent(one_hot(stored, game.action_size) if game.discrete else stored).to(actions)
        if (legal := now.get("action_mask", None)) is not None:
            steps.legal, steps.next_legal = by_agent(legal), by_agent(following["action_mask"])
        if (present := now.get("mask", None)) is not None:
            steps.weights, steps.terminations = by_agent(present), by_agent(following["terminated"])[..., 0]
        if (step_count := batch.get("step_count", None)) is not None:
            steps.first, steps.length = by_agent(step_count == 0).expand_as(rewards), batch.shape[2]
            if "observes" in (consecutive := batch.get("history", now)):
                steps.first = steps.first | by_agent(consecutive["is_new"])
                steps.observes = by_agent(consecutive["observes"])
        if (turn := batch.get("turn", None)) is not None:
            steps.steps, steps.cut = (by_agent(turn[name]).expand_as(rewards) for name in ("steps", "cut"))
        if (history := batch.get("history", None)) is not None:
            steps.history = by_agent(game.unpack(history["observation"])).flatten(3)
        if learner.collector.reads_state:
            state = batch["global_state"]
            states = torch.stack([state, batch["next", "global_state"], batch.get("history_state", state)], -2)
            steps.global_states = states.flatten(1, 2)[:, None].expand(-1, game.num_agents, -1, -1, -1)
        return steps

    @cached
    def now(self) -> Step:
        return self._step(self.observations, self.legal, self.actions, 0)

    @cached
    def next(self) -> Step:
        return self._step(self.next_observations, self.next_legal, self.next_actions, 1)

    @property
    def latest(self) -> Step:
        """The steps of `recent`, as these seats see them."""
        assert self.recent is not None
        return replace(self.recent, seats=self.seats).now

    @property
    def reward(self) -> Tensor:
        return self.own(self.rewards)

    @property
    def terminated(self) -> Tensor:
        return self.own(self.terminations)

    def discount(self, gamma: Tensor | float) -> Tensor | float:
        """What the next value is multiplied by: γ for each step."""
        return gamma if self.steps is None else gamma ** self.own(self.steps).to(self.rewards.dtype)

    def own(self, x: Tensor) -> Tensor:
        return take_seats(x, self.seats, axis=1)

    def mean(self, x: Tensor) -> Tensor:
        """This process's weighted mean over the samples, `[seed, seat]`."""
        return (x if self.weights is None else x * self.own(self.weights)).mean(-1)

    def overall_mean(self, x: Tensor) -> Tensor:
        """The mean over all processes' samples at which a seat acted, `[seed, seat, 1]`."""
        if self.weights is None:
            mean = x.mean(-1, keepdim=True)
            return mean if self.processes.size == 1 else self.processes.sum(mean) / self.processes.size
        weights = self.own(self.weights).to(x.dtype)
        total, weight = (self.processes.sum(each.sum(-1, keepdim=True)) for each in (x * weights, weights))
        return total / weight.where(weight > 0, 1)

    def dealt(self, count: int) -> list["Transitions"]:
        """Its sequences, dealt out in turn to `count` batches."""
        tensors = {name: x for name, x in vars(self).items() if isinstance(x, Tensor)}
        hands = (x.unflatten(2, (-1, count, self.length)).movedim(3, 0).flatten(3, 4) for x in tensors.values())
        return [replace(self, **dict(zip(tensors, hand, strict=True))) for hand in zip(*hands, strict=True)]

    def rearranged(self, change: Callable[[Tensor], Tensor]) -> "Transitions":
        """The seats' own part, with `change` applied to each tensor `[seed, seat, sample, ...]`."""
        tensors = {name: change(self.own(x)) for name, x in vars(self).items() if isinstance(x, Tensor) and x.ndim}
        return replace(self, seats=tuple(range(len(self.seats))), **tensors)  # type: ignore[arg-type]

    def _global_state(self, which: int) -> Tensor | None:
        return None if self.global_states is None else self.global_states[..., which, :]

    def _step(self, observations: Tensor, legal: Tensor | None, actions: Tensor | None, when: int) -> Step:
        step = Step(observations, self.seats, None if legal is None else self.own(legal), actions)
        if self.weights is not None:
            step.weights, step.all_legal = self.own(self.weights), legal
        step.global_state = self._global_state(when)
        if self.first is None:
            return step
        length, steps, cut = self.length, self.steps, self.cut
        first = self.own(self.first).unflatten(2, (-1, length))
        observes = None if self.observes is None else self.own(self.observes).unflatten(2, (-1, length))
        history = Step(self.observations if self.history is None else self.history, self.seats)
        history.global_state = self._global_state(2)

        def recall(network: Network, weights: Tensor) -> Tensor:
            states = network.states(history, first, weights, observes=observes)
            if steps is None or cut is None:
                return states[when]
            # An action that was taken before its sequence began has no memory, like the sequence's first.
            end = torch.arange(steps.shape[2], device=steps.device)
            before = states[0].take_along_dim((end - (steps[:, :1] - 1).minimum(end % length))[..., None], 2)
            return torch.where(cut[:, :1, :, None], before, states[1]) if when else before

        step.memory = recall
        return step
