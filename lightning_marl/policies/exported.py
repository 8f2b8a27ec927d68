"""One agent's policy as a graph of PyTorch's own operations, which needs nothing of this package."""

import builtins
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.utils._pytree import tree_leaves

from lightning_marl.errors import RunError, lacks_memory
from lightning_marl.policies.acting import Acting

ADVICE = "A network or a policy of your own must not branch on a tensor's values, or on the batch size."


class _Traced(nn.Module):
    """It has no submodule, so a trace keeps only the tensors that the policy reads, and names no class of ours."""

    def __init__(self, acting: Acting, names: list[str]) -> None:
        super().__init__()
        self.acting, self.names = acting, names

    def forward(self, *inputs: Any) -> Any:
        return self.acting(**dict(zip(self.names, inputs, strict=True)))


@torch.no_grad()
def traced(acting: Acting, takes_mask: bool) -> ExportedProgram:
    """A program for any batch size, whose inputs are those of `acting.examples`."""
    examples = {name: x for name, x in acting.examples.items() if takes_mask or name != "mask"}
    module, inputs, shapes = _Traced(acting, list(examples)), tuple(examples.values()), ShapesCollection()
    batch = Dim("batch")
    for tensor in tree_leaves(inputs):
        shapes[tensor] = {0: batch}
    with acting.alone():
        module(*inputs)  # Whatever is cached on first use must not be a tracer's stand-in.
        try:
            with _symbolic_len():
                program = torch.export.export(module, inputs, dynamic_shapes=shapes.dynamic_shapes(module, inputs))
        except Exception as error:
            if lacks_memory(error):
                raise
            agent, cause = acting.game.agents[acting.seat], str(error).partition("\n")[0]
            raise RunError(f"torch.export cannot trace the policy of {agent}. {ADVICE} It says: {cause}") from error
    for name, constant in program.constants.items():
        if isinstance(constant, Tensor):  # A view would bring all that it is a view of.
            program.constants[name] = constant.detach().clone()
    for node in list(program.graph.nodes):
        node.meta.pop("stack_trace", None)  # It holds the paths of this machine.
        if node.target is torch.ops.aten._assert_tensor_metadata.default:  # It would pin the inputs' types.
            program.graph.erase_node(node)
    program.graph_module.recompile()
    return program


@contextmanager
def _symbolic_len() -> Iterator[None]:
    """Python's `len(x)` must give an int, which would fix the batch size. `torch.export` treats `min` and `max` so."""
    plain = builtins.len
    builtins.len = lambda x: x.shape[0] if isinstance(x, Tensor) and x.ndim else plain(x)
    try:
        yield
    finally:
        builtins.len = plain


def as_file(program: ExportedProgram) -> bytes:
    torch.export.save(program, content := io.BytesIO())
    return content.getvalue()


class PolicyModule(nn.Module):
    """A frozen copy of one agent's policy. It is called as its exported file is, but needs only the observation.

    Attributes:
        inputs: the names of its arguments, in order.
    """

    def __init__(self, acting: Acting) -> None:
        super().__init__()
        self.inputs, self.graph = tuple(acting.examples), traced(acting, takes_mask=True).module()
        for name, example in list(acting.examples.items())[1:]:
            self.register_buffer(f"_{name}", example[:1], persistent=False)
        for name in [name for name, value in vars(self.graph).items() if isinstance(value, Tensor)]:
            self.graph.register_parameter(name, nn.Parameter(vars(self.graph).pop(name).clone(), requires_grad=False))
        self._dtype = acting.game.dtype

    def forward(self, observation: Any, *inputs: Tensor | None, **named: Tensor | None) -> Any:
        """Without a state an episode begins, and without a mask every action is legal."""
        names, batch = self.inputs[1:], tree_leaves(observation)[0].shape[0]
        if len(inputs) > len(names) or named.keys() - set(names[len(inputs) :]):
            raise TypeError(f"this policy takes each of {', '.join(self.inputs)} once, and nothing else.")
        given = {name: x for name, x in (dict(zip(names, inputs, strict=False)) | named).items() if x is not None}
        if "state" in given and (missing := set(names) - {*given, "mask"}):
            raise TypeError(f"this policy also needs the last step's {' and '.join(sorted(missing))}.")
        return self.graph(observation, *(given.get(name, self._blank(name, batch)) for name in names))

    def initial_state(self, batch: int) -> Tensor:
        """That of a new episode. It has no columns if the policy has no memory."""
        return self._blank("state", batch).clone() if "state" in self.inputs else torch.zeros(batch, 0)

    def train(self, mode: bool = True) -> Self:
        """It acts the same in both modes."""
        self.training = mode
        return self

    def _blank(self, name: str, batch: int) -> Tensor:
        example = self.get_buffer(f"_{name}")
        return example.expand(batch, *example.shape[1:])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A graph names the device and the type of the tensors that it makes, so those move too."""
        old, new = self._dtype, fn(self.get_buffer("_mask").to(self._dtype))

        def moved(argument: Any) -> Any:
            if isinstance(argument, torch.device):
                return new.device
            return new.dtype if argument is old else argument

        for node in self.graph.graph.nodes:
            node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), moved)
        self.graph.recompile()
        self._dtype = new.dtype
        return super()._apply(fn, recurse)  # type: ignore[no-any-return,no-untyped-call]
