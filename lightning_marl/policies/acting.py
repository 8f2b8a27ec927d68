"""One step of one agent's policy as a function of plain tensors, which is what an export traces."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from lightning_marl.envs.actions import ActionSpace, Discrete, Product
from lightning_marl.envs.episodes import select
from lightning_marl.envs.game import Game, Shape
from lightning_marl.errors import ConfigError
from lightning_marl.functional.seats import take_seats
from lightning_marl.functional.trees import Part
from lightning_marl.networks.network import Network
from lightning_marl.policies.combined import acts_together
from lightning_marl.policies.policy import Combined, DiscretePolicy, Giver, Memory, Policy

# A state also holds these, as it takes in a step's actions and rewards only with the next call.
BEGUN, SEEN = "acting/begun", "acting/observation"


class Acting:
    """The policy's part in one seat. Any draw is made at its median, which gives a Gaussian's mean.

    Attributes:
        examples: zeros in the form of each input, by name and in order, for a batch of 2. The mask is all true.
    """

    def __init__(self, policy: Policy, game: Game, seat: int) -> None:
        while isinstance(policy, Combined):
            policy = next(part for part, own in zip(policy.policies, policy.plays, strict=True) if seat in own)
        self.policy, self.game, self.seat, self.place = policy, game, seat, policy.seats.index(seat)
        if game.discrete and not (isinstance(policy, DiscretePolicy) or policy.greedy):
            raise ConfigError(f"the policy of {game.agents[seat]} states no action probabilities. Set greedy to true.")
        self.is_joint = acts_together(policy) and len(policy.seats) > 1
        zeros = torch.zeros(2, device=game.device, dtype=game.dtype).new_zeros
        observation = self._blank_observation(seat, zeros)
        if self.is_joint:
            observation = {game.agents[each]: self._blank_observation(each, zeros) for each in policy.seats}
        self.examples: dict[str, Any] = {"observation": observation}

        self._initial = {name: x[0] for name, x in policy.initial_memory(1, 1).items()}
        if self._initial.keys() - set(policy.passing):
            memory, seen = policy.initial_memory(1, 2), self._observations(observation)
            actions = zeros(2, game.num_agents, game.action_size)
            actions = actions.argmax(-1) if game.discrete else actions
            last = {}
            if policy.remember(memory, seen, actions[None]) is not memory:
                last["actions"], self._initial[SEEN] = actions, seen[0, :1]
            if policy.watches_rewards:
                last["rewards"] = zeros(2, game.num_agents)
            if last:
                self._initial[BEGUN] = zeros(1).bool()
            self.examples |= {"state": zeros(2, sum(self._own(x).numel() for x in self._initial.values())), **last}
        self.examples["mask"] = zeros(2, game.action_spaces[seat].size) == 0

    def __call__(
        self,
        observation: Any,
        state: Tensor | None = None,
        actions: Tensor | None = None,
        rewards: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Probabilities or the action, and any next state. `actions` and `rewards` are those of the last step."""
        policy, game, seen = self.policy, self.game, self._observations(observation)
        legal = take_seats(game.existing_actions, policy.seats, 0).expand(*seen.shape[:3], -1)
        if mask is not None:
            others = torch.arange(len(policy.seats), device=game.device)[:, None] != self.place
            legal = legal & (others | pad(mask != 0, (0, game.action_size - mask.shape[1]))[:, None])
        memory = after = self._memory(state, seen.shape[1])
        if actions is not None:
            after = policy.remember(after, memory[SEEN], _cast(actions, self.examples["actions"].dtype)[None])
        if rewards is not None:
            after = policy.rewarded(after, _cast(rewards, game.dtype)[None])
        if BEGUN in memory:
            memory = select(memory[BEGUN], memory | after, memory)

        median = seen.new_full((*seen.shape[:3], policy.noise_size), 0.5)
        if isinstance(policy, DiscretePolicy):
            output, after = policy.probabilities(seen, legal, memory)
            if isinstance(policy, Giver) and actions is not None:  # Only `act` decides on its gifts.
                after = policy.act(seen, legal, memory, median)[1]
        else:
            output, after = policy.act(seen, legal, memory, median)
            output = one_hot(output, game.action_size).to(game.dtype) if game.discrete else output
        space, output = game.action_spaces[self.seat], output[0, :, self.place]
        output = (output[:, : space.size] if game.discrete else in_own_form(space, output)).contiguous()
        if state is None:
            return output
        return output, self._state(memory | after | {SEEN: seen, BEGUN: seen.new_ones(seen.shape[:2])})

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Inside, networks run for this seat only, so that a trace has neither the others' work nor their weights."""
        with ExitStack() as stack:
            for network in () if self.is_joint else self.policy.networks:
                if network.agents == len(self.policy.seats):
                    stack.enter_context(_one_row(network, self.place))
            yield

    def _parts(self, seat: int) -> tuple[Part, ...]:
        tree = self.game.observation_tree
        return tree.own[seat] if tree else (Part((), tuple(self.game.observation_shapes[seat])),)

    def _blank_observation(self, seat: int, zeros: Any) -> Any:
        root: dict[str, Any] = {}
        for part in self._parts(seat):
            branch, (*keys, last) = root, ("", *part.path)
            for key in keys:
                branch = branch.setdefault(key, {})
            branch[last] = zeros(2, *(part.source or part.shape))
        return root[""]

    def _observations(self, observation: Any) -> Tensor:
        """`[1, batch, seat, ...]`. Unless the seats act together, each is shown this agent's."""
        seats = self.policy.seats
        if self.is_joint:
            return torch.stack([self._padded(seat, observation[self.game.agents[seat]]) for seat in seats], 1)[None]
        row = self._padded(self.seat, observation)
        return row[None, :, None].expand(-1, -1, len(seats), *row.shape[1:])

    def _padded(self, seat: int, observation: Any) -> Tensor:
        game, arrays = self.game, []
        for part in self._parts(seat):
            array = observation
            for key in part.path:
                array = array[key]
            if part.source is not None:
                array = part.resized(_cast(array, torch.uint8 if part.is_bytes else torch.float64))
            arrays.append(_cast(array, game.dtype))
        if game.observation_tree is None:
            return pad(arrays[0], _padding(arrays[0].shape[1:], game.observation_shape))
        return game.observation_tree.row(seat, torch.cat([each.flatten(1) for each in arrays], 1))

    def _own(self, x: Tensor) -> Tensor:
        """What a state keeps of a memory's entry `[batch, ...]`."""
        is_by_seat = x.shape[1:2] == (len(self.policy.seats),)
        return x[:, self.place, None] if is_by_seat and not self.is_joint else x

    def _state(self, memory: Memory) -> Tensor:
        """A state is the difference from the initial memory, so every episode starts from zeros."""
        dtype = self.game.dtype
        changes = [self._own(memory[name][0].to(dtype) - x.to(dtype)) for name, x in self._initial.items()]
        return torch.cat([each[..., None].flatten(1) for each in changes], 1)

    def _memory(self, state: Tensor | None, batch: int) -> Memory:
        if state is None:
            return {name: x.expand(1, batch, *x.shape[1:]) for name, x in self._initial.items()}
        shapes = [self._own(x).shape[1:] for x in self._initial.values()]
        changes = _cast(state, self.game.dtype).split([math.prod(shape) for shape in shapes], 1)
        return {
            name: (x + change.reshape(batch, *shape)).to(x.dtype)[None]
            for (name, x), change, shape in zip(self._initial.items(), changes, shapes, strict=True)
        }


def in_own_form(space: ActionSpace, action: Tensor) -> Tensor:
    """A vector as an integer, as a box's numbers, or as a product's choices and then any numbers."""
    product = Product.of(space)
    choices, numbers = product.split(action)
    if isinstance(space, Discrete):
        return choices[:, 0]
    return torch.cat([choices, product.box.to_units(numbers)], -1) if product.box.size else choices


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A trace keeps this conversion even if its example needs none, so it takes inputs of any type."""
    return x.to(dtype, copy=True)


def _padding(shape: Shape, wanted: Shape) -> list[int]:
    return [amount for size, most in zip(shape[::-1], wanted[::-1], strict=True) for amount in (0, most - size)]


@contextmanager
def _one_row(network: Network, place: int) -> Iterator[None]:
    """Every seat gets the outputs of the one at `place`. The first call, which must not be traced, copies its row."""
    whole, own, row = network.run, slice(place, place + 1), list[Tensor]()

    def run(x: Tensor, state: Tensor | None, weights: Tensor) -> tuple[Tensor, Tensor | None]:
        if not row:
            row.append(network.sharing.per_seat(weights)[:, own].detach().clone())
        y, state = whole(x[:, own], None if state is None else state[:, own], row[0])
        return y.expand(-1, x.shape[1], -1, -1), None if state is None else state.expand(-1, x.shape[1], -1, -1)

    # `frozen` would leave a use of all the weights in the trace.
    vars(network).update(run=run, frozen=network.forward)
    try:
        yield
    finally:
        del vars(network)["run"], vars(network)["frozen"]
