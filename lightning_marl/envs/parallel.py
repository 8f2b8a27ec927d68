"""Parallel environments as the collector steps them, and those of a tensor game."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from lightning_marl.envs.episodes import Transition, advance, choices, restart, select
from lightning_marl.envs.game import TUNED_PREFIX, Game, State
from lightning_marl.functional.streams import Stream

# Steps are played, and compiled, in blocks of this many. Longer ones would save little, and be slow to compile.
BLOCK_STEPS = 5


class Plan(NamedTuple):
    """The batch to be played.

    Attributes:
        key: names the collector's random streams.
        batch: how many batches came before.
        steps: the length of a segment, or None for whole episodes.
        sampler_period: if set, a sampler's draws stay the same until it changes.
        reads_state: whether the views hold the global state.
    """

    seeds: tuple[int, ...]
    key: tuple[str | int, ...]
    batch: int
    num_envs: int
    steps: int | None
    sampler_period: int | None
    reads_state: bool = False


class AgentInputs(NamedTuple):
    """What the agents are shown, `[seed, env, agent, ...]`.

    Attributes:
        legal: None if all actions are.
        present: who acts; None if all do.
        observes: who has an observation, whether it acts or waits; None if all have.
        is_new: where a seat's last agent has just ended, so that nothing is remembered; None if all end together.
        global_state: `[seed, env, feature]`, for central critics alone; None unless the plan reads it.
    """

    observation: Tensor
    legal: Tensor | None
    present: Tensor | None = None
    observes: Tensor | None = None
    is_new: Tensor | None = None
    global_state: Tensor | None = None


class Position(NamedTuple):
    """Where the environments stand between two steps, `[seed, env, ...]`.

    Attributes:
        episodes: how often each has restarted.
        ended: which have finished their one whole episode; None in a segment.
    """

    state: State
    view: AgentInputs
    step_count: Tensor
    episodes: Tensor
    ended: Tensor | None


class Endings(NamedTuple):
    """How a step ends for the agents that acted in it, or that wait for their next turn.

    Attributes:
        terminated, done: whose own episodes the rules ended, and whose ended either way.
        waiting: whose next turn has not come. Beside `done`, it means that a time limit cut the wait.
        counted: where an episode ends that the statistics count.
    """

    terminated: Tensor
    done: Tensor
    waiting: Tensor
    counted: Tensor


class StepResult(NamedTuple):
    """The `action` as it was played, its result, and the `final` view to bootstrap from."""

    action: Tensor
    transition: Transition
    final: AgentInputs
    endings: Endings | None = None


class ParallelEnvs(ABC):
    """Environments `[seed, env]`, whether a tensor game's or a simulator's.

    Attributes:
        step_limit: the step that no episode passes.
        restart_draws: what restarts take beside the game's noise, `[seed, time, env, ...]`; set by `prepare`.
    """

    game: Game
    step_limit: int
    restart_draws: State

    @abstractmethod
    def prepare(self, plan: Plan) -> bool:
        """Get ready for a batch. Returns whether the episodes of the last one can go on."""

    @abstractmethod
    def reset(self, noise: Tensor) -> State:
        """Start an episode in every environment."""

    @abstractmethod
    def view(self, state: State) -> AgentInputs:
        """What the agents act on in that state."""

    def unpack(self, observation: Tensor) -> Tensor:
        """A view's observation as the numbers that policies read."""
        return observation

    @abstractmethod
    def step(self, now: Position, action: Tensor, noise: Tensor) -> tuple[Position, StepResult]:
        """Play the joint action. No environment restarts."""

    @abstractmethod
    def restart(self, now: Position, done: Tensor, noise: Tensor, draws: State) -> State:
        """The state with new episodes where `done`. `draws` is this step's part of `restart_draws`."""


class TensorEnvs(ParallelEnvs):
    """A game's pure rules. No method but `prepare` has a side effect."""

    def __init__(self, game: Game) -> None:
        self.game, self.step_limit = game, game.episode_steps

    def prepare(self, plan: Plan) -> bool:
        self._plan, self._shape = plan, (len(plan.seeds), plan.num_envs)
        self.restart_draws = self._tuned_values(("restart", plan.batch), plan.steps) if plan.steps else {}
        return True

    def reset(self, noise: Tensor) -> State:
        period = self._plan.sampler_period
        if period is None and self.game.sampler is not None:
            # With whole episodes, an environment's episode number is the number of batches so far.
            period = self._plan.batch // self.game.sampler.interval
        return self.game.reset(noise) | self._tuned_values(("start", period or 0))

    def view(self, state: State) -> AgentInputs:
        whole = self.game.global_state(state) if self._plan.reads_state else None
        return AgentInputs(self.game.observe(state), *choices(self.game, state, self._shape), global_state=whole)

    def step(self, now: Position, action: Tensor, noise: Tensor) -> tuple[Position, StepResult]:
        transition = advance(self.game, now.state, now.step_count, action, noise)
        state, ended = transition.outcome.state, now.ended
        view = self.view(state)
        if ended is not None:
            # An environment that has ended replays its last state, so no game ever steps a terminal one.
            ended = ended | transition.done
            state = select(ended, now.state, state)
        following = Position(state, view, transition.step_count, now.episodes, ended)
        if view.present is None:
            return following, StepResult(action, transition, view)
        terminated, done = (x[..., None].expand_as(view.present) for x in (transition.terminated, transition.done))
        endings = Endings(terminated, done, ~view.present & ~terminated, transition.done)
        return following, StepResult(action, transition, view, endings)

    def restart(self, now: Position, done: Tensor, noise: Tensor, draws: State) -> State:
        state = restart(self.game, now.state, done, noise)
        if self.game.sampler is None:
            return state
        due = done & ((now.episodes + 1) % self.game.sampler.interval == 0)
        return state | select(due, draws, {name: state[name] for name in draws})

    def _tuned_values(self, key: tuple[str | int, ...], *leading: int) -> State:
        """The sampler's draws, `[seed, *leading, env, 1]`, each name from a stream of its own."""
        game, plan, values = self.game, self._plan, {}
        for name, draw in game.sampler.draws.items() if game.sampler else ():
            stream = Stream(plan.seeds, *plan.key, "sampler", name, *key, device=game.device, dtype=game.dtype)
            values[TUNED_PREFIX + name] = draw(stream.uniform(*leading, plan.num_envs, 1))
        return values
