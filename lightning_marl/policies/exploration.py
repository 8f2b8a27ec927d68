"""The continuous policies of the off-policy methods, with their exploration noise, and the warm-up's policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_marl.envs.game import Game
from lightning_marl.functional.streams import mask_logits, normal
from lightning_marl.networks.network import Network
from lightning_marl.networks.steps import Step
from lightning_marl.policies.categorical import initial_states
from lightning_marl.policies.policy import Memory, Policy


@dataclass(frozen=True)
class OrnsteinUhlenbeck:
    """The process x ← (1 − theta) x + sigma ξ, which is cleared between episodes if `reset`."""

    theta: float
    sigma: float
    reset: bool


class BoxPolicy(Policy):
    """Plays the action that `choose` makes of a step and `size` uniform numbers. If `greedy`, each is its median, ½.

    Args:
        networks: those that `choose` runs.
        exploration: a process to add to the actions, and its scale `[seed, 1, 1]`.
    """

    def __init__(
        self,
        choose: Callable[[Step, Tensor], Tensor],
        size: int,
        networks: Sequence[Network],
        seats: Sequence[int],
        game: Game,
        greedy: bool = False,
        exploration: tuple[OrnsteinUhlenbeck, Tensor] | None = None,
    ) -> None:
        super().__init__(seats)
        self.choose, self.game, self.greedy, self.exploration = choose, game, greedy, exploration
        self.networks, self.recurrent = networks, [each for each in networks if each.state_size]
        self.noise_size = game.action_size + size
        self.lasting = ("noise",) if exploration and not exploration[0].reset else ()

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        memory, shape = initial_states(self.recurrent, seeds, envs, len(self.seats)), (seeds, envs, len(self.seats))
        if self.exploration:
            memory["noise"] = torch.zeros(*shape, self.game.action_size, device=self.game.device, dtype=self.game.dtype)
        return memory

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        size, following = self.game.action_size, {}
        step = Step(observation.flatten(3).transpose(1, 2), tuple(range(len(self.seats))))
        step.legal = None if legal is None else legal.transpose(1, 2)
        # A team's one central network keeps its state in the first seat's place.
        step.memory = lambda network, weights: memory[network.name].transpose(1, 2)[:, : network.agents]
        uniform = noise[..., size : self.noise_size].transpose(1, 2)
        action = self.choose(step, torch.full_like(uniform, 0.5) if self.greedy else uniform).transpose(1, 2)
        for network in self.recurrent:
            state = network.step(step, step.memory(network, network.weights))[1]
            following[network.name] = state.transpose(1, 2).expand_as(memory[network.name])  # type: ignore[union-attr]
        if self.exploration:
            process, scale = self.exploration
            state = normal(noise[..., :size]).mul_(process.sigma).add_(memory["noise"], alpha=1 - process.theta)
            if (heads := self.game.heads(self.seats)) is not None:
                state = state * ~heads.is_choice
            action, following["noise"] = action.addcmul(scale[..., None], state).clamp_(-1, 1), state
        return action if legal is None else action * legal, following


class Prefill(Policy):
    """Uniform legal actions, or else no-ops. It carries the memory of `successor`, which takes over mid-episode."""

    def __init__(self, successor: Policy, game: Game, uniform: bool) -> None:
        super().__init__(successor.seats)
        self.successor, self.game, self.uniform = successor, game, uniform
        self.noise_size = game.action_size

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        return self.successor.initial_memory(seeds, envs)

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        noise = noise[..., : self.noise_size]
        if self.game.discrete:  # the no-op is action 0, or the first that is legal
            return mask_logits(noise * self.uniform, legal).argmax(-1), memory
        action = 2 * noise - 1
        if not self.uniform:
            boxes = [self.game.action_products[seat].box for seat in self.seats]
            action = torch.stack([box.from_units(noise.new_zeros(1)) for box in boxes]).clamp(-1, 1).expand_as(noise)
        if (heads := self.game.heads(self.seats)) is not None:
            action = heads.action(noise * self.uniform, legal, None, action)
        return action if legal is None else action * legal, memory
