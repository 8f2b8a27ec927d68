"""An ordinary `nn.Module`, run for every seed and agent at once."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.func import vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from lightning_marl.functional.capacity import require_memory
from lightning_marl.functional.seats import repeated
from lightning_marl.functional.streams import Stream, choose
from lightning_marl.networks.custom import as_it_is, require_stackable
from lightning_marl.networks.modules import unfuse
from lightning_marl.networks.network import Network
from lightning_marl.networks.steps import Step


class Body(nn.Module):
    """One agent's network: an `encoder`, then a `module` that may be recurrent, then a `head`.

    States are flat, and are kept as their difference from the module's initial state, which may be learned.

    Args:
        shape: that of the observation, which leads a flat input. If None, the input is passed on as it is.
        head: it also reads the rest of the input, and any extra inputs.
        arrange: gives the module's input its form, such as that of dictionaries.
    """

    def __init__(
        self,
        module: nn.Module,
        shape: tuple[int, ...] | None = None,
        head: nn.Module | None = None,
        encoder: nn.Module | None = None,
        arrange: Callable[[Tensor], Any] = as_it_is,
    ) -> None:
        super().__init__()
        self.encoder, self.shape, self.arrange = encoder, shape, arrange
        self.module: Any = module
        self.head = head
        initial = getattr(module, "initial_state", lambda batch: torch.zeros(batch, 0))(1)
        self.state_shape, self._starts_at_zero = initial.shape[1:], not (initial.requires_grad or initial.any())

    def forward(
        self,
        x: Tensor,
        state: Tensor | None = None,
        keep: Tensor | None = None,
        moves: Tensor | None = None,
        extra: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """The outputs and any next state. Given `keep` `[batch, time, 1]`, the state after each step of sequences."""
        rest = None
        if self.shape is not None and x.shape[1:] != self.shape:
            x, rest = x.tensor_split([math.prod(self.shape)], -1)
            x = torch.unflatten(x, -1, self.shape)
        if self.encoder is not None:
            x = self.encoder(x)
        if state is None:
            return (self._finish(self.module(self.arrange(x)), rest, extra),)
        if keep is None:
            y, state = self._advance(x, state)
            return self._finish(y, rest, extra), state
        states = [state]
        for t, now in enumerate(torch.unflatten(x, 0, keep.shape[:2]).unbind(1)):
            after = self._advance(now, before := keep[:, t] * states[-1])[1]
            states.append(after if moves is None else torch.where(moves[:, t], after, before))
        return (torch.stack(states[1:], 1),)

    def train(self, mode: bool = True) -> Self:
        """A policy must act as it learns, so the module stays in one mode."""
        return self

    def _advance(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if self._starts_at_zero and len(self.state_shape) == 1:
            return self.module(self.arrange(x), state)  # type: ignore[no-any-return]
        initial = self.module.initial_state(len(x)).to(x)
        y, following = self.module(self.arrange(x), initial + state.view_as(initial))
        return y, (following - initial).reshape(state.shape)

    def _finish(self, y: Tensor, rest: Tensor | None, extra: Tensor | None) -> Tensor:
        if rest is not None and rest.shape[-1]:
            y = torch.cat([y, rest], -1)
        if extra is not None:  # It may hold several particles for each sample.
            y = torch.cat([y[:, None].expand(-1, len(extra) // len(y), -1).flatten(0, 1), extra], -1)
        return y if self.head is None else self.head(y)


class Stacked(Network):
    """Runs views of the flat `weights` through one `Body`, under `vmap`.

    Buffers and frozen parameters are the same for all seeds and agents.
    """

    def __init__(self, make: Callable[[], Body], agents: int, stream: Stream) -> None:
        seeds = choose(stream.uniform(agents, 2), 2**16).cpu() @ torch.tensor([2**16, 1])
        with isolate_rng(include_cuda=False):
            body = _seeded(make, 0)
            parameters = _trainable(body)
            require_memory("cpu", 4, weights=seeds.numel() * sum(each.numel() for each in parameters))
            bodies = (_seeded(make, seed) for seed in seeds.flatten().tolist())
            rows = [torch.cat([each.flatten() for each in _trainable(body)]) for body in bodies]
        weights = torch.stack(rows).detach().float().view(*seeds.shape, -1)
        super().__init__(weights, [each.shape for each in parameters], " ".join(repr(body).split()))
        self.state_size = body.state_shape.numel()
        if body.head is not None:
            self.head_size = sum(each.numel() for each in list(body.head.modules())[-1].parameters())
        # Tied weights have several names. The body keeps no parameter of its own, so that none is trained or saved.
        places = {id(each): place for place, each in enumerate(parameters)}
        named = [*body.named_parameters(remove_duplicate=False), *body.named_buffers(remove_duplicate=False)]
        self._slots: list[tuple[nn.Module, str, int]] = []
        for name, tensor in named:
            path, _, attribute = name.rpartition(".")
            delattr(owner := body.get_submodule(path), attribute)
            owner.register_buffer(attribute, tensor.detach(), persistent=False)
            if id(tensor) in places:
                self._slots.append((owner, attribute, places[id(tensor)]))
        unfuse(body)
        self.body = body.float()

    def step(
        self, x: Tensor | Step, state: Tensor | None, extra: Sequence[Tensor] = (), weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Extra inputs go straight to the head, so that an observation is encoded once for all their particles."""
        if not extra or self.body.shape is None or math.prod(self.body.shape) > self.seen:
            return super().step(x, state, extra, weights)
        x = self._copied(self._seen(x).flatten(3))
        samples = max(each.shape[2] for each in (x, *extra))
        inputs = {"x": x, "extra": self._copied(torch.cat([repeated(each, samples) for each in extra], -1))}
        if self.state_size:
            inputs["state"] = x.new_zeros(*x.shape[:3], self.state_size) if state is None else state
        y, *following = self._call(self.weights if weights is None else weights, **inputs)
        return y, repeated(following[0], samples) if following else None

    def run(self, x: Tensor, state: Tensor | None, weights: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.body.shape is not None:
            x = x.flatten(3)
        if state is None:
            return self._call(weights, x=x)[0], None
        y, state = self._call(weights, x=x, state=state)
        return y, state

    def unroll(self, x: Tensor, state: Tensor, keep: Tensor, weights: Tensor, moves: Tensor | None = None) -> Tensor:
        return self._call(
            weights, x=x.flatten(2, 3), state=state, keep=keep, **{} if moves is None else {"moves": moves}
        )[0]

    def __repr__(self) -> str:
        return self.description

    def _call(self, weights: Tensor, **inputs: Tensor) -> list[Tensor]:
        def one(*tensors: Tensor) -> tuple[Tensor, ...]:
            # This does what `torch.func.functional_call` does, in a fraction of its time.
            held = [owner._buffers[attribute] for owner, attribute, _ in self._slots]
            for owner, attribute, place in self._slots:
                owner._buffers[attribute] = tensors[place]
            try:
                return self.body.forward(**dict(zip(inputs, tensors[len(self.shapes) :], strict=True)))
            finally:
                for (owner, attribute, _), tensor in zip(self._slots, held, strict=True):
                    owner._buffers[attribute] = tensor

        # If all agents share weights they form one batch, which a convolution takes faster than a group for each.
        seeds, agents = inputs["x"].shape[:2]
        rows = agents if self.sharing.count > 1 else weights.shape[1]
        batches = (each.reshape(seeds * rows, -1, *each.shape[3:]) for each in inputs.values())
        with sdpa_kernel(SDPBackend.MATH):  # The fused attention kernels have no second derivative.
            outputs = (_looped if torch.compiler.is_exporting() else vmap)(one)(*self.unpack(weights, rows), *batches)
        return [each.reshape(seeds, agents, -1, *each.shape[2:]) for each in outputs]


def stack(module_factory: Callable[[], nn.Module], agents: int, stream: Stream) -> Network:
    """One module for every seed of `stream` and each of `agents`, as a network whose one parameter is `weights`.

    It maps `[seed, agent, sample, ...]` to `[seed, agent, sample, outputs]`, where a module maps `[batch, ...]`.
    """
    return Stacked(lambda: Body(require_stackable("module_factory", module_factory())), agents, stream)


def _looped(function: Callable[..., tuple[Tensor, ...]]) -> Callable[..., list[Tensor]]:
    """Like `vmap`, many of whose rules cannot be exported for any batch size."""
    return lambda *tensors: list(map(torch.stack, zip(*map(function, *tensors), strict=True)))


def _seeded(make: Callable[[], Body], seed: int) -> Body:
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    return make()


def _trainable(module: nn.Module) -> list[Tensor]:
    return [each for each in module.parameters() if each.requires_grad]
