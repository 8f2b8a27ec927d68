"""Different replay methods at one game, on one buffer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Callback
from numpy.typing import NDArray
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.off_policy import OffPolicy
from lightning_marl.algorithms.parts.transitions import Transitions
from lightning_marl.data.statistics import by_agent
from lightning_marl.envs.actions import Box, Discrete, Product
from lightning_marl.envs.game import Game
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.functional.streams import Stream
from lightning_marl.policies.combined import Colleagues, combine
from lightning_marl.policies.policy import Policy
from lightning_marl.signatures import signature

# The options that a member takes from the line-up, unless its entry sets them.
INHERITED = ["gamma", "tau", "reward_scale", "grad_clip", "dropout", "input_norm", "hidden", "activation"]
INHERITED += ["policy", "network", "critic_network", "conv_filters", "share_weights", "agent_id"]


class Lineup(OffPolicy):
    """A replay method for each agent. Agents with equal entries learn together, as one tensor.

    The options of collection and replay are common. Those of the networks, `gamma`, `tau` and `reward_scale` hold
    for every method whose entry does not set them. In a round, all compute their target actions before any learns.

    Args:
        methods: one for all, one per agent, or two: the second for the adversaries, or else for all but agent 0.
            Each is a name, or an entry such as {method: gr2, k: 3, noise.end: 0}, which may list its `seats`.
            PR2AC2_MADDPG is a short form.
    """

    action_kinds = (Discrete, Box, Product)
    schedulable: tuple[str, ...] = ("curiosity_coef",)

    def __init__(
        self,
        game: Game,
        *,
        methods: Sequence[str | dict[str, object]] = ("maddpg", "ddpg"),
        shipped: Callable[[str], list[Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        from lightning_marl.settings.lineup import Entries  # Names and presets belong to the settings.

        super().__init__(game, **kwargs)
        self.members: list[OffPolicy] = []
        self.inherited = {name: kwargs.get(name, signature(OffPolicy).options[name].default) for name in INHERITED}
        self.inherited["hidden"] = list(self.inherited["hidden"])
        self.entries = Entries(self, methods, shipped)

    def unused_options(self) -> dict[str, str]:
        common = {name: reason for name, reason in super().unused_options().items() if name not in INHERITED}
        return common | self.entries.unused

    def schedules(self, max_steps: int | None = None) -> list[Callback]:
        """The callbacks that the entries ask for. One without `steps` is fixed at `max_steps`."""
        return self.entries.schedules(self, max_steps)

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
            rollout_steps=self.frames_per_step // self.num_envs,
            batch_size=self.batch_size,
            buffer_size=self.buffer_size,
            sequence_length=self.sequence_length,
            standardize_rewards=self.standardize_rewards,
            global_state=self._uses_state,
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
        self.collector.reads_state |= member.collector.reads_state
        self._has_central_critic |= member._has_central_critic
        self.reads_next_actions |= member.reads_next_actions
        return member

    @property
    def learners(self) -> Sequence[OffPolicy]:
        return self.members

    def policy(self, greedy: bool | None = None) -> Policy:
        return combine([member.policy(greedy) for member in self.members])

    def exploring_policy(self) -> Policy:
        return combine([member.exploring_policy() for member in self.members])

    def scaled(self, rewards: Tensor) -> Tensor:
        return rewards  # Each member scales its own.

    def learn(self, batch: Transitions, stream: Stream, update: int) -> Metrics:
        metrics: Metrics = {}
        for member in self.members:
            own = replace(batch, seats=member.seats, rewards=member.scaled(batch.rewards))
            agents = tuple(self.game.agents[seat] for seat in member.seats)
            for name, values in member.learn(own, stream, update).items():
                metrics |= by_agent(name, agents, values) if values.ndim == 2 else {name: values}
        return metrics

    def remarks(self, metrics: Mapping[str, NDArray[Any]]) -> list[str]:
        return [remark for member in self.members for remark in member.remarks(metrics)]

    def policy_metrics(self) -> Metrics:
        return {name: value for member in self.members for name, value in member.policy_metrics().items()}

    def load_weights(self, source: Algorithm, rows: list[int]) -> list[str]:
        def seating(algorithm: Algorithm) -> str:
            members = algorithm.members if isinstance(algorithm, Lineup) else [algorithm]
            return ", ".join(f"{type(member).__name__} in seats {list(member.seats)}" for member in members)

        if not isinstance(source, Lineup) or seating(source) != seating(self):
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
