"""The policies of the off-policy algorithms, with their exploration noise."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_marl.envs.game import Box, Game
from lightning_marl.functional.streams import mask_logits, mix_uniform, normal
from lightning_marl.functional.targets import greedy_one_hot
from lightning_marl.policies.policy import DiscretePolicy, Memory, Policy

# From observations to one output per action, both `[seed, seat, sample, ...]`.
Head = Callable[[Tensor], Tensor]
# From observations and uniform noise to actions, likewise.
Draw = Callable[[Tensor, Tensor], Tensor]


def _outputs(head: Head, observation: Tensor) -> Tensor:
    return head(observation.flatten(3).transpose(1, 2)).transpose(1, 2)


class EpsilonGreedy(DiscretePolicy):
    """A uniform legal action with probability `epsilon`, else the first of the best."""

    def __init__(self, head: Head, seats: Sequence[int], epsilon: float) -> None:
        super().__init__(seats)
        self.head, self.epsilon, self.greedy = head, epsilon, not epsilon

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        greedy = greedy_one_hot(mask_logits(_outputs(self.head, observation), legal))
        return mix_uniform(greedy, legal, self.epsilon), memory


class Boltzmann(DiscretePolicy):
    """Samples from the softmax of the outputs."""

    def __init__(self, head: Head, seats: Sequence[int]) -> None:
        super().__init__(seats)
        self.head = head

    def probabilities(self, observation: Tensor, legal: Tensor | None, memory: Memory) -> tuple[Tensor, Memory]:
        return mask_logits(_outputs(self.head, observation), legal).softmax(-1), memory


@dataclass(frozen=True)
class OrnsteinUhlenbeck:
    """The process x ← (1 − theta) x + sigma ξ, added to actions times `scale`, and cleared at each `reset`."""

    theta: float
    sigma: float
    scale: float
    reset: bool = True


class BoxPolicy(Policy):
    """Plays what `choose` gives, plus exploration noise, which has a state per environment, seat and component."""

    def __init__(self, seats: Sequence[int], game: Game, noise: OrnsteinUhlenbeck | None) -> None:
        super().__init__(seats)
        self.game, self.process = game, noise
        self.noise_size = game.action_size
        self.lasting = ("noise",) if noise and not noise.reset else ()

    @abstractmethod
    def choose(self, observation: Tensor, noise: Tensor) -> Tensor:
        """The first `game.action_size` numbers of `noise` are kept for the process."""

    def initial_memory(self, seeds: int, envs: int) -> Memory:
        shape = seeds, envs, len(self.seats), self.game.action_size
        return {"noise": torch.zeros(shape, device=self.game.device, dtype=self.game.dtype)} if self.process else {}

    def act(self, observation: Tensor, legal: Tensor | None, memory: Memory, noise: Tensor) -> tuple[Tensor, Memory]:
        action = self.choose(observation, noise)
        if self.process:
            state = normal(noise[..., : self.game.action_size]).mul_(self.process.sigma)
            memory = {"noise": state.add_(memory["noise"], alpha=1 - self.process.theta)}
            action = action.add(state, alpha=self.process.scale).clamp_(-1, 1)
        return action if legal is None else action * legal, memory


class Deterministic(BoxPolicy):
    """Plays tanh of the outputs."""

    def __init__(self, head: Head, seats: Sequence[int], game: Game, noise: OrnsteinUhlenbeck | None = None) -> None:
        super().__init__(seats, game, noise)
        self.head, self.greedy = head, noise is None

    def choose(self, observation: Tensor, noise: Tensor) -> Tensor:
        return _outputs(self.head, observation).tanh()


class Sampled(BoxPolicy):
    """Plays what `draw` makes of `size` uniform numbers. If `greedy`, each of them is its median, ½."""

    def __init__(
        self, draw: Draw, size: int, seats: Sequence[int], game: Game, greedy: bool, noise: OrnsteinUhlenbeck | None
    ) -> None:
        super().__init__(seats, game, noise)
        self.draw, self.greedy = draw, greedy
        self.noise_size += size

    def choose(self, observation: Tensor, noise: Tensor) -> Tensor:
        uniform = noise[..., self.game.action_size : self.noise_size].transpose(1, 2)
        uniform = torch.full_like(uniform, 0.5) if self.greedy else uniform
        return _outputs(lambda observed: self.draw(observed, uniform), observation)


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
            spaces = [self.game.action_spaces[seat] for seat in self.seats]
            zeros = [space.from_units(noise.new_zeros(1)) for space in spaces if isinstance(space, Box)]
            action = torch.stack(zeros).clamp(-1, 1).expand_as(noise)
        return action if legal is None else action * legal, memory
