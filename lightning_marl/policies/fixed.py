"""Policies for seats that do not learn: scripts, and some seats of a larger policy."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from lightning_marl.envs.game import Game, Strategy
from lightning_marl.errors import ConfigError, require_choice
from lightning_marl.functional.seats import take_seats
from lightning_marl.options import checked
from lightning_marl.policies.gaussian import LinearPolicy
from lightning_marl.policies.policy import DiscretePolicy, Giver, Memory, Policy

UNIFORM = "uniform"


def script_names(game: Game) -> list[str]:
    return [UNIFORM, *game.strategies()]


def scripted(game: Game, name: str, seat: int) -> Policy:
    """The policy that plays one seat by `uniform` or by one of the game's `strategies`."""
    checked("seat", seat, Annotated[int, Field(ge=0, le=game.num_agents - 1)])
    require_choice("the strategy", name, script_names(game))
    policy: Policy
    if name != UNIFORM:
        policy = Script(seat, game.strategies()[name])
    elif game.discrete:
        policy = Script(seat, lambda observation, seat: observation.new_ones(*observation.shape[:2], game.action_size))
    else:
        policy = UniformBox(seat, game.action_size)
    vars(policy)["script_name"] = name  # a checkpoint saves it
    return policy


class Script(DiscretePolicy):
    """Follows a strategy as far as that is legal, and otherwise plays any legal action."""

    def __init__(self, seat: int, strategy: Strategy) -> None:
        super().__init__([seat])
        self._strategy = strategy

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        wanted = self._strategy(observation[:, :, 0], self.seats[0])[:, :, None].to(observation.dtype)
        if legal is not None:
            wanted = wanted * legal
            wanted = torch.where(wanted.any(-1, keepdim=True), wanted, legal | ~legal.any(-1, keepdim=True))
        return wanted / wanted.sum(-1, keepdim=True), memory


class UniformBox(Policy):
    """Uniform on [−1, 1], which is all of a bounded box."""

    def __init__(self, seat: int, size: int) -> None:
        super().__init__([seat])
        self.noise_size = size

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        action = 2 * noise[..., : self.noise_size] - 1
        return action if legal is None else action * legal, memory


class Excerpt(Policy):
    """Some seats of a policy. Its other seats are shown blanks, and what they choose is dropped.

    Args:
        owner: holds the tensors that the policy reads, and moves with it.
    """

    def __init__(self, whole: Policy, seats: Sequence[int], owner: nn.Module) -> None:
        super().__init__(seats)
        self._owner, self.needs_all_agents = owner, whole.needs_all_agents
        self.whole, self._places = whole, [whole.seats.index(seat) for seat in seats]
        self.noise_size, self.watches_rewards, self.lasting = whole.noise_size, whole.watches_rewards, whole.lasting

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        return self.whole.initial_memory(seeds, envs)

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        action, memory = self.whole.act(*self._views(observation, legal), memory, self._widened(noise, 0.5))
        return take_seats(action, self._places), memory

    def remember(self, memory: Memory, observation: Tensor, joint_action: Tensor) -> Memory:
        return self.whole.remember(memory, self._widened(observation, 0), joint_action)

    def rewarded(self, memory: Memory, reward: Tensor) -> Memory:
        return self.whole.rewarded(memory, reward)

    def to(self, device: torch.device, dtype: torch.dtype) -> None:
        self._owner.to(device, dtype)
        self.whole.to(device, dtype)

    def _views(self, observation: Tensor, legal: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self._widened(observation, 0), None if legal is None else self._widened(legal, 1)

    def _widened(self, x: Tensor, blank: float) -> Tensor:
        if len(self._places) == len(self.whole.seats):
            return x
        wide = x.new_full((*x.shape[:2], len(self.whole.seats), *x.shape[3:]), blank)
        wide[:, :, self._places] = x
        return wide


class DiscreteExcerpt(Excerpt, DiscretePolicy):
    """The same of a policy that states its probabilities, so that tables and exact values apply."""

    whole: DiscretePolicy

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        probabilities, memory = self.whole.probabilities(*self._views(observation, legal), memory)
        return take_seats(probabilities, self._places), memory


class LinearExcerpt(Excerpt, LinearPolicy):
    """The same of a linear policy, so that `lq` keeps its exact values."""

    whole: LinearPolicy

    def law(self, seeds: int) -> tuple[Tensor, Tensor]:
        gain, std = self.whole.law(seeds)
        return gain[:, self._places], std[:, self._places]


def acts_together(policy: Policy) -> bool:
    """Whether its seats cannot be split up. A giver needs only the joint action, which an excerpt sees too."""
    if isinstance(policy, Excerpt):
        return acts_together(policy.whole)
    return policy.needs_all_agents and not isinstance(policy, Giver)


def excerpt(whole: Policy, seats: Sequence[int], owner: nn.Module) -> Excerpt:
    """Those seats of the policy. Any gifts that it would make are left out."""
    if acts_together(whole) and tuple(seats) != whole.seats:
        raise ConfigError("that run's agents act together, so they cannot be split up.")
    if isinstance(whole, LinearPolicy):
        return LinearExcerpt(whole, seats, owner)
    return (DiscreteExcerpt if isinstance(whole, DiscretePolicy) else Excerpt)(whole, seats, owner)
