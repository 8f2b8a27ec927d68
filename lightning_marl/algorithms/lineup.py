"""Different replay methods at one game, on one buffer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.optim import Optimizer

from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.data.replay_buffer import Transitions
from lightning_marl.data.statistics import by_agent
from lightning_marl.envs.game import Box, Discrete, Game
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.functional.seats import in_seat_order, take_seats
from lightning_marl.policies.combined import Colleagues, combine
from lightning_marl.policies.policy import Policy


class LineupLearner(OffPolicy):
    """Collects, stores and samples for its members, which are learners of some seats each.

    In a round, all members compute their target actions before any of them learns.

    Attributes:
        inherited: the line-up's values of the options that each member may set for itself.
    """

    action_kinds = (Discrete, Box)
    schedulable: tuple[str, ...] = ("curiosity_coef",)

    def __init__(self, game: Game, **kwargs: Any) -> None:
        super().__init__(game, **kwargs)
        self.members: list[OffPolicy] = []
        self.inherited: dict[str, Any] = {
            "gamma": None if self.gamma == game.discount else self.gamma,
            "hidden": list(self.hidden),
            "input_norm": "batch" if self.normaliser else "none",
            **{name: getattr(self, name) for name in ("tau", "activation", "dropout", "grad_clip", "reward_scale")},
        }
        self.normaliser = self.target_normaliser = None
        self._target_noise_size = 0

    def add_member(self, kind: type[OffPolicy], seats: Sequence[int], options: Mapping[str, Any]) -> OffPolicy:
        """Build the learner of some seats. It becomes the child `seat_K`, and schedules reach it as `NAME/seat_K`."""
        rest = [seat for seat in self.seats if seat not in seats]
        colleagues = [Colleagues(rest)] if rest else []
        member = kind(
            self.game,
            seed=self.seeds[0],
            seeds=len(self.seeds),
            opponents=[*self.opponents, *colleagues],
            num_envs=self.num_envs,
            rollout_steps=self._frames_per_step // self.num_envs,
            batch_size=self.batch_size,
            buffer_size=self.buffer_size,
            **options,
        )
        if rest and member.policy().needs_all_agents:
            raise ConfigError("a team method controls every agent, so it must be the line-up's only method.")
        member.buffer = self.buffer
        self.members.append(member)
        self.masks_absent_agents = all(each.masks_absent_agents for each in self.members)
        self.add_module(f"seat_{seats[0]}", member)
        unused = member.unused_options()
        self.schedulable += tuple(f"{name}/seat_{seats[0]}" for name in member.schedulable if name not in unused)
        self.reads_next_actions = len(self.members) > 1 and any(each.reads_next_actions for each in self.members)
        if self.reads_next_actions:
            self._target_noise_size = max(each.target_action_noise_size for each in self.members)
        return member

    @property
    def noise_size(self) -> int:
        # Each member reads only its own seats' noise, so they can all use the same columns.
        return self._target_noise_size + max(member.noise_size for member in self.members)

    def policy(self, greedy: bool | None = None) -> Policy:
        return combine([member.policy(greedy) for member in self.members])

    def exploring_policy(self) -> Policy:
        return combine([member.exploring_policy() for member in self.members])

    def update(self, batch: TensorDictBase) -> Metrics:
        for member in self.members:
            member.iteration, member.processes = self.iteration, self.processes
            member.start_rounds()
        return super().update(batch)

    def take_round(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        return self.learn(steps, noise, round_number)  # Each member scales its own rewards.

    def learn(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        for_targets, for_learning = noise.tensor_split([self._target_noise_size], -1)
        if self.reads_next_actions:
            actions = self.target_action(steps, for_targets)
            steps = replace(steps, next_action=self.with_opponents(actions, steps, for_targets))
        metrics: Metrics = {}
        for member in self.members:
            reward = take_seats(steps.reward, [self.seats.index(seat) for seat in member.seats], axis=1)
            own = member.take_round(replace(steps, reward=reward), for_learning[..., : member.noise_size], round_number)
            agents = tuple(self.game.agents[seat] for seat in member.seats)
            for name, values in own.items():
                metrics |= by_agent(name, agents, values) if values.ndim == 2 else {name: values}
        return metrics

    def target_action(self, steps: Transitions, noise: Tensor) -> Tensor:
        actions = [member.target_action(steps, noise) for member in self.members]
        return in_seat_order(actions, [member.seats for member in self.members], axis=1)

    def policy_metrics(self) -> Metrics:
        return {name: value for member in self.members for name, value in member.policy_metrics().items()}

    def update_targets(self, tau: float | None = None) -> None:
        for member in self.members:
            member.update_targets(tau)

    def load_weights(self, source: Algorithm, rows: list[int]) -> list[str]:
        def seating(algorithm: Algorithm) -> str:
            members = algorithm.members if isinstance(algorithm, LineupLearner) else [algorithm]
            return ", ".join(f"{type(member).__name__} in seats {list(member.seats)}" for member in members)

        if not isinstance(source, LineupLearner) or seating(source) != seating(self):
            raise ConfigError(f"the weights are of {seating(source)}, but this run is a line-up of {seating(self)}.")
        loaded = [
            f"seat_{ours.seats[0]}.{name}"
            for ours, theirs in zip(self.members, source.members, strict=True)
            for name in ours.load_weights(theirs, rows)
        ]
        return loaded + [name for name in super().load_weights(source, rows) if not name.startswith("seat_")]

    def check_rounds(self, rounds: int) -> None:
        self._check_members(lambda member: member.check_rounds(rounds))

    def check_game(self, batch: TensorDictBase | None = None) -> None:
        self._check_members(lambda member: member.check_game(batch))

    def _check_members(self, check: Callable[[OffPolicy], None]) -> None:
        for member in self.members:
            try:
                check(member)
            except OptionError as error:
                raise OptionError("methods", f"cannot train in seats {list(member.seats)}: {error}") from error

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        for member in self.members:
            member.check_resources(processes, device)

    def configure_optimizers(self) -> list[Optimizer]:
        theirs = (value for member in self.members for value in vars(member).values())
        return [*super().configure_optimizers(), *(value for value in theirs if isinstance(value, Optimizer))]
