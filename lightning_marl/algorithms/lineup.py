"""Different methods at one game."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback
from numpy.typing import NDArray
from tensordict import TensorDictBase
from torch import Tensor
from torch.optim import Optimizer

from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.off_policy import OffPolicy, can_replay
from lightning_marl.algorithms.parts.opponent_models import OpponentModels
from lightning_marl.algorithms.parts.peers import Peer
from lightning_marl.data.batches import memory_key
from lightning_marl.data.collector import Collector
from lightning_marl.data.gifts import gifts_paid
from lightning_marl.data.online import OnlineCollector
from lightning_marl.data.tabulation import with_observations
from lightning_marl.envs.actions import Box, Discrete, Product
from lightning_marl.envs.game import Game
from lightning_marl.envs.table import state_table
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.functional.seats import take_seats
from lightning_marl.options import Count, LearningRate, checked
from lightning_marl.policies.combined import line_up
from lightning_marl.policies.policy import Giver, Policy
from lightning_marl.signatures import plain_options, without_paths

REWARD = "next", "agents", "reward"


class Lineup(Algorithm):
    """A method for each agent. Agents with equal entries learn together, as one member.

    It collects each batch and gives it to every member, to which the others are opponents. Any further argument is an
    option of all the methods that have it, unless an entry sets its own.

    Args:
        methods: one for all, one per agent, or two: the second for the adversaries, or else for all but agent 0.
            Each is a name, a class of your own, or an entry such as {method: gr2, k: 3, noise.end: 0}, which may list
            its `seats`. PR2AC2_MADDPG is a short form.
        opponent_steps: the steps of Adam on each batch by which a shaper fits its models of the others' policies.
        opponent_lr: their learning rate; by default 0.1 for a table and 0.01 for a network.
    """

    action_kinds = (Discrete, Box, Product)
    masks_absent_agents = True  # Each member refuses what it cannot learn from.
    members: Sequence[Algorithm] = ()

    def __init__(
        self,
        game: Game,
        *,
        methods: Sequence[str | dict[str, object]] = ("maddpg", "ddpg"),
        opponent_steps: Count = 5,
        opponent_lr: LearningRate | None = None,
        seed: int = 0,
        seeds: int = 1,
        opponents: Sequence[Policy] = (),
        shipped: Callable[[str, dict[str, Any]], list[Any]] | None = None,
        **common: Any,
    ) -> None:
        from lightning_marl.settings.lineup import Entries  # Names and presets belong to the settings.

        super().__init__(game, seed, seeds, opponents, 1, None)
        self.entries = Entries(self, methods, dict(common), shipped)
        self.members, self.further_options = self.entries.members, self.entries.common_options
        self.hparams.update(without_paths(plain_options(self)))
        self.num_envs, rollout_steps = self.members[0].num_envs, self.members[0].collector.rollout_steps
        self.collector = Collector(game, self.players, self.seeds, self.num_envs, rollout_steps)
        self.collector.tabulate = any(member.collector.tabulate for member in self.members)
        self.collector.reads_state = any(member.collector.reads_state for member in self.members)
        if len(self.members) == 1 and isinstance(own := self.members[0].collector, OnlineCollector) and own.is_online:
            self.collector = own

        steps = checked("opponent_steps", opponent_steps, Count)
        lr = checked("opponent_lr", opponent_lr, LearningRate | None)
        self._models: dict[Algorithm, OpponentModels] = {}
        for member in self.members:
            # Schedules reach it as NAME/seat_K. The game stays the line-up's child alone.
            self.add_module(seat := _seat(member), member)
            vars(member)["game"] = member._modules.pop("game")
            member.collect_in_lineup = partial(self._collect_for, member)
            unused = member.unused_options()
            self.schedulable += tuple(f"{name}/{seat}" for name in member.schedulable if name not in unused)
            if member.shapes_others and member.peer_seats:
                member.opponent_models = self._models[member] = OpponentModels(member, steps, lr)
                self.run_info.notes.append(self._note_on_models(member))
        replayers = [member for member in self.members if isinstance(member, OffPolicy)]
        for place, member in enumerate(replayers):
            for earlier in replayers[:place]:
                member.share_buffer(earlier)
        peers = (each for member in replayers if member.reads_next_actions for each in member.opponents)
        self._stores_next_actions = any(isinstance(each, Peer) and not can_replay(each) for each in peers)

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not self._models:
            unused |= dict.fromkeys(("opponent_steps", "opponent_lr"), "no member shapes another's learning")
        named = self.entries.unused.items()
        return unused | {key.removeprefix("model."): reason for key, reason in named if key.startswith("model.")}

    def schedules(self, max_steps: int | None = None) -> list[Callback]:
        """The callbacks that the entries ask for. One without `steps` is fixed at `max_steps`."""
        return self.entries.schedules(self, max_steps)

    def policy(self, greedy: bool | None = None) -> Policy:
        return self.joined([member.policy(greedy) for member in self.members])

    def exploring_policy(self) -> Policy:
        return self.joined([member.exploring_policy() for member in self.members])

    def collecting_policy(self) -> Policy:
        return self.joined([member.collecting_policy() for member in self.members])

    def joined(self, policies: Sequence[Policy]) -> Policy:
        """One policy, from one of each member."""
        policy = line_up(policies, [member.own_seats for member in self.members])
        policy.records_next_memory |= self._stores_next_actions
        return policy

    def update(self, batch: TensorDictBase) -> Metrics:
        if self._stores_next_actions:
            batch = batch.copy().set(("next", "agents", "action"), self._next_actions(batch))
        views, metrics = {member: self._view(batch, member) for member in self.members}, Metrics()
        # A giver judges its gifts by how the recipients play afterwards. Otherwise no member sees another's step.
        for gives in (False, True):
            for member in _simultaneously([each for each in self.members if each.pays_others == gives]):
                metrics |= self._learn(member, views[member])
                self.diverged.logical_or_(member.diverged)
        return metrics

    def _learn(self, member: Algorithm, batch: TensorDictBase) -> Metrics:
        if (models := self._models.get(member)) is None:
            return self._by_agent(member, member.iterate(batch))
        loss = models.fit(batch)
        with models.kept():
            return self._by_agent(member, {**member.iterate(batch), "loss/opponent_model": loss})

    def _view(self, batch: TensorDictBase, member: Algorithm) -> TensorDictBase:
        """The batch as that member would have collected it, with the other members' gifts among its rewards."""
        view = self._with_memory_of(member, self._readable(batch, member))
        table = state_table(self.game) if self.collector.tabulate else None
        for giver in (each for each in self.members if each.pays_others and each is not member):
            policy = giver.collecting_policy()
            assert isinstance(policy, Giver)
            gifts = gifts_paid(self._with_memory_of(giver, batch), self.game, policy, table)
            view[REWARD] = view[REWARD] + gifts.sum(3)[..., None]
        return view

    def _readable(self, batch: TensorDictBase, member: Algorithm) -> TensorDictBase:
        if self.collector.tabulate and not member.collector.tabulate:
            return with_observations(batch, state_table(self.game))
        return batch

    def _with_memory_of(self, member: Algorithm, batch: TensorDictBase) -> TensorDictBase:
        view, prefix = batch.copy(), f"{_seat(member)}/"
        for step in (view, view["next"]):
            for name, value in dict(step.pop(memory_key(self.seats), {})).items():
                if name.startswith(prefix):
                    step[*memory_key(member.seats), name.removeprefix(prefix)] = value
        return view

    @torch.no_grad()
    def _next_actions(self, batch: TensorDictBase) -> Tensor:
        """What all would play after each step. A buffer keeps it, as a policy with memory cannot be asked later."""
        following, policy, actions = batch["next"].flatten(1, 2), self.policy(), batch["agents", "action"]
        observation = self.game.unpack(take_seats(following["agents", "observation"], self.seats))
        if (legal := following.get(("agents", "action_mask"), None)) is not None:
            legal = take_seats(legal, self.seats)
        noise = self.stream("next actions").uniform(*observation.shape[1:3], policy.noise_size)
        own = policy.act(observation, legal, dict(following[memory_key(self.seats)]), noise)[0]
        seats = torch.tensor(self.seats, device=own.device)
        return actions.index_copy(3, seats, own.unflatten(1, batch.shape[1:]))  # type: ignore[no-any-return]

    def _collect_for(self, member: Algorithm, policy: Policy) -> TensorDictBase:
        """A further batch that a member asks for. A shaper imagines it with its models, unless it pays real agents."""
        if member.peer_seats and not member.pays_others:
            batch = self.collect(policy)
            self.iteration_totals.pop()  # It costs frames, but says nothing about the real agents' returns.
            return self._readable(batch, member)
        policies = [policy if each is member else each.collecting_policy() for each in self.members]
        return self._view(self.collect(self.joined(policies)), member)

    def _by_agent(self, member: Algorithm, metrics: Mapping[str, Tensor]) -> Metrics:
        """A member's metrics under the names of the agents that it plays."""
        if self.iteration == 0:
            member.check_metrics(metrics)
        named = {}
        for name, values in metrics.items():
            if values.ndim == 1 and len(self.members) == 1:
                named[name] = values
                continue
            values = values.reshape(len(values), -1).expand(-1, len(member.seats))
            for seat in member.own_seats:
                named[f"{name}/{self.game.agents[seat]}"] = values[:, member.seats.index(seat)]
        return named

    def _note_on_models(self, member: Algorithm) -> str:
        method = self.entries.labels[member.own_seats[0]]
        own, others = (", ".join(self.game.agents[k] for k in seats) for seats in (member.own_seats, member.peer_seats))
        return (
            f"{method} in {own} reads no other method's weights. It fits a model of {others} to their play, and "
            "expects them to learn by its own kind of gradient step."
        )

    # The base class's hooks go to every member.

    @property
    def iteration(self) -> int:
        return self._iteration

    @iteration.setter
    def iteration(self, value: int) -> None:
        self._iteration = value
        for member in self.members:
            member.iteration = value

    def policy_metrics(self) -> Metrics:
        return {name: value for member in self.members for name, value in member.policy_metrics().items()}

    def converged(self) -> Tensor | None:
        return self.members[0].converged() if len(self.members) == 1 else None

    def remarks(self, metrics: Mapping[str, NDArray[Any]]) -> list[str]:
        def own(member: Algorithm) -> dict[str, NDArray[Any]]:
            suffix = f"/{self.game.agents[member.own_seats[0]]}"
            return {name.removesuffix(suffix): values for name, values in metrics.items()} | dict(metrics)

        return [remark for member in self.members for remark in member.remarks(own(member))]

    def process_state(self) -> dict[str, Any]:
        return {_seat(member): member.process_state() for member in self.members}

    def load_process_state(self, state: dict[str, Any]) -> None:
        for member in self.members:
            member.load_process_state(state[_seat(member)])

    def _move_process_state(self) -> None:
        """Each member has moved its own."""

    def mark_process_state(self) -> Callable[[], None]:
        marks = [member.mark_process_state() for member in self.members]

        def restore() -> None:
            for each in marks:
                each()

        return restore

    def load_weights(self, source: Algorithm, rows: list[int]) -> list[str]:
        def seating(algorithm: Algorithm) -> str:
            return ", ".join(f"{type(each).__name__} in seats {list(each.own_seats)}" for each in members_of(algorithm))

        if seating(source) != seating(self):
            raise ConfigError(f"the weights are of {seating(source)}, but this run is a line-up of {seating(self)}.")
        pairs = zip(self.members, members_of(source), strict=True)
        return [f"{_seat(ours)}.{name}" for ours, theirs in pairs for name in ours.load_weights(theirs, rows)]

    def compiled_calls(self) -> tuple[int, int]:
        return super().compiled_calls()[0], sum(member.compiled_calls()[1] for member in self.members)

    def check_rollouts(self) -> None:
        for member in self.members:
            member.check_rollouts()

    def check_length(self, max_steps: int) -> None:
        for member in self.members:
            with _naming_seats(member):
                member.check_length(max_steps)

    def check_game(self, batch: TensorDictBase | None = None) -> None:
        for member in self.members:
            with _naming_seats(member):
                member.check_game(batch)

    def check_resources(self, processes: int, device: torch.device) -> None:
        for member in self.members:
            with _naming_seats(member):
                member.check_resources(processes, device)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        for member in self.members:
            member.collector.num_envs, member.collector.batches = self.collector.num_envs, self.collector.batches
            if isinstance(member, OffPolicy):
                member.divide_buffer()

    def configure_optimizers(self) -> list[Optimizer]:
        own = (optimizer for member in self.members for optimizer in member.configure_optimizers()[1:])
        return [*super().configure_optimizers(), *own]


def members_of(algorithm: Algorithm) -> Sequence[Algorithm]:
    """The members of a line-up, or else the algorithm itself."""
    return algorithm.members if isinstance(algorithm, Lineup) else [algorithm]


def _seat(member: Algorithm) -> str:
    return f"seat_{member.own_seats[0]}"


def _simultaneously(members: Sequence[Algorithm]) -> Iterator[Algorithm]:
    """Yields each to be updated, while all the others are as they were at the start."""
    learned: list[tuple[Tensor, Tensor]] = []
    for member in members[:-1]:
        before = [(tensor, tensor.clone()) for tensor in member.own_state().values() if tensor.is_floating_point()]
        yield member
        learned += [(tensor, tensor.clone()) for tensor, _ in before]
        for tensor, value in before:
            tensor.copy_(value)
    yield from members[-1:]
    for tensor, value in learned:
        tensor.copy_(value)


@contextmanager
def _naming_seats(member: Algorithm) -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise OptionError("methods", f"cannot train in seats {list(member.own_seats)}: {error}") from error
