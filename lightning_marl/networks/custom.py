"""A user's own module: finding it by name, and naming its faults before training starts."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn
from torch.func import vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from lightning_marl import imports
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.networks.modules import unfuse
from lightning_marl.signatures import as_declared

# A reference such as my.py:Net, the same as {class_path: ..., init_args: {...}}, or in Python a class or a factory.
NetworkOption = str | dict[str, Any] | Callable[..., nn.Module] | None
DROPOUTS = nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout
BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
ONE_STEP = "A recurrent module takes one step in forward(observation, state), and has initial_state(batch)."
REMEDIES: dict[Any, str] = {
    (nn.LSTM, nn.LSTMCell): f"Use lightning_marl.LSTMCell. {ONE_STEP}",
    (nn.GRU, nn.RNN): f"Use nn.GRUCell. {ONE_STEP}",
    DROPOUTS: "A policy must give the same outputs when it acts and when it learns. Remove it, or set its p to 0.",
    BATCH_NORMS: "Its outputs depend on the rest of the batch. Use nn.LayerNorm or nn.GroupNorm.",
}
UNDER_VMAP = " under torch.vmap, which allows no branch on a value, .item(), NumPy, randomness or change of a buffer"
BATCH = 7  # It is unlike the usual sizes, so that a message shows which axis is the batch.


def as_it_is(observation: Tensor) -> Any:
    return observation


@dataclass
class CustomModule:
    """Builds the module that an option names, and tries out the first of each size."""

    option: str
    factory: Callable[..., nn.Module]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    _checked: set[tuple[tuple[int, ...], int]] = field(default_factory=set)

    @classmethod
    def named_by(cls, option: str, value: Any) -> "CustomModule":
        arguments: dict[str, Any] = {}
        if isinstance(value, Mapping):
            if "class_path" not in value or value.keys() - {"class_path", "init_args"}:
                raise OptionError(option, f"takes a mapping of class_path and init_args; got the keys {list(value)}.")
            value, arguments = value["class_path"], value.get("init_args") or {}
        if isinstance(value, str):
            imports.require_consent(factories=[value])
            value = imports.load(value)
        if isinstance(value, nn.Module) or not callable(value):
            problem = f"takes a class, or a function of observation_shape and outputs, not a {type(value).__name__}."
            raise OptionError(option, f"{problem} Each seed and agent needs a module of its own.")
        try:
            return cls(option, value, as_declared(value, arguments) if arguments and has_options(value) else arguments)
        except OptionError as error:
            raise OptionError(f"{option}.{error.option}", error.problem) from error

    def __call__(self, shape: tuple[int, ...], outputs: int, arrange: Callable[[Tensor], Any] = as_it_is) -> nn.Module:
        """The module for what `arrange` makes of inputs of that `shape`."""
        shapes = apply_to_collection(arrange(torch.zeros(1, *shape)), Tensor, lambda x: tuple(x.shape[1:]))
        with self._explaining(f"could not be built with observation_shape {shapes} and outputs {outputs}"):
            module = self.factory(shapes, outputs, **self.arguments)
        unfuse(require_stackable(self.option, module))
        # A lazy layer makes its weights on its first input.
        if (shape, outputs) not in self._checked or any(map(nn.parameter.is_lazy, module.parameters())):
            inputs = torch.linspace(0, 1, BATCH * torch.Size(shape).numel()).view(-1, *shape)
            self._check(partial(self._outputs, module.float(), arrange, outputs), inputs)
            self._checked.add((shape, outputs))
        return module

    @torch.no_grad()
    def _check(self, run: Callable[..., Tensor], inputs: Tensor) -> None:
        whole, alone = run(inputs), run(inputs[:1])
        if not torch.allclose(whole[:1], alone, rtol=1e-3, atol=1e-4):
            problem = "must give one observation the same finite outputs in any batch, and draw no random numbers."
            raise OptionError(self.option, problem)
        with sdpa_kernel(SDPBackend.MATH):
            vmap(lambda x: run(x, UNDER_VMAP))(inputs[None])

    def _outputs(
        self, module: Any, arrange: Callable[[Tensor], Any], outputs: int, inputs: Tensor, how: str = ""
    ) -> Tensor:
        batch, observation = len(inputs), arrange(inputs)
        given = f"observations of shape {apply_to_collection(observation, Tensor, lambda x: list(x.shape))}"
        with self._explaining(f"failed on {given}{how}"):
            if not hasattr(module, "initial_state"):
                if sum(each.default is each.empty for each in _positional(module.forward)) > 1:
                    raise OptionError(self.option, "takes a state in forward, so it needs initial_state(batch).")
                y: Tensor = module(observation)
            else:
                state = module.initial_state(batch)
                self._require("initial_state", state, (batch, *getattr(state, "shape", ())[1:]), f"a batch of {batch}")
                result = module(observation, state + 0 * inputs.sum())  # Under vmap a state is batched too.
                if not (isinstance(result, tuple) and len(result) == 2):
                    raise OptionError(self.option, "has initial_state, so forward must return outputs and the state.")
                y = result[0]
                self._require("next state", result[1], state.shape, given)
        self._require("output", y, (batch, outputs), given)
        return y

    def _require(self, what: str, found: object, shape: tuple[int, ...], given: str) -> None:
        if not isinstance(found, Tensor):
            raise OptionError(self.option, f"must give one tensor as its {what}, not a {type(found).__name__}.")
        if found.shape != shape:
            problem = f"must give the shape {list(shape)} as its {what} for {given}, but gives {list(found.shape)}."
            raise OptionError(self.option, problem)

    @contextmanager
    def _explaining(self, problem: str) -> Iterator[None]:
        try:
            yield
        except ConfigError:
            raise
        except Exception as error:
            raise OptionError(self.option, f"{problem}:\n{imports.describe(error)}") from error


def _positional(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(function).parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]


def has_options(factory: object) -> bool:
    """Whether its further arguments can have types, which those of a lambda or a partial cannot."""
    return inspect.isclass(factory) or (inspect.isfunction(factory) and factory.__name__ != "<lambda>")


def require_stackable(option: str, module: object) -> nn.Module:
    """Refuse the layers that cannot run for many seeds at once, with the remedy."""
    if not isinstance(module, nn.Module):
        raise OptionError(option, f"must give an nn.Module, not a {type(module).__name__}.")
    for layer in module.modules():
        for kinds, remedy in REMEDIES.items():
            if isinstance(layer, kinds) and getattr(layer, "p", True):
                raise OptionError(option, f"cannot hold an nn.{type(layer).__name__}. {remedy}")
    if not any(each.requires_grad for each in module.parameters()):
        raise OptionError(option, "has no parameter to train. Keep its layers in attributes, or in an nn.ModuleList.")
    return module
