"""CPU tensors that claim to be on a GPU, and obey its rules about mixing devices.

Unlike `meta` or fake tensors they hold values, so whole runs can train, save and resume. Kernels are not simulated.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
# These take their result's device from their first argument, whatever the others are on.
ACROSS_DEVICES = {"copy_", "view_as", "expand_as", "reshape_as", "new_tensor", "_has_compatible_shallow_copy_type"}
FLOAT_ONLY = {"matmul", "__matmul__", "mm", "bmm", "baddbmm", "einsum"}
UNCHECKED = {"__get__", "__set__", "_parse_to", "size", "dim", "numel", "__len__"}
MOVES = {"to", "cpu", "cuda", "as_tensor"}


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = torch.device(device).type == "cuda"


class _Placement(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if not all(issubclass(kind, Tensor) for kind in types):  # a TensorDict comes back with each of its tensors
            return NotImplemented
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__" and (attribute := function.__self__.__name__) in ("device", "is_cpu", "is_cuda"):
            there = _is_there(args[0])
            return {"device": GPU if there else CPU, "is_cpu": not there, "is_cuda": there}[attribute]
        if name in UNCHECKED:
            return function(*args, **kwargs)
        if name in MOVES and isinstance(args[0], Tensor):
            return _move(name, *args, **kwargs)
        there = _result_is_there(name, args, _tensors((*args, *kwargs.values())))
        if kwargs.get("device") is not None:
            there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        if (generator := kwargs.get("generator")) and getattr(generator, "on_gpu", False) != there:
            raise RuntimeError(f"{name} got a generator of another device")
        result = function(*args, **kwargs)
        for tensor in _tensors([result]) if there else ():
            tensor.untyped_storage().on_gpu = True
        return result


def _is_there(tensor):
    return hasattr(tensor.untyped_storage(), "on_gpu")


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _tensors(value)
    return found


def _result_is_there(name, args, tensors):
    """Raises where a GPU would."""
    if not any(map(_is_there, tensors)):
        return False
    if name in ACROSS_DEVICES:
        return _is_there(tensors[0])
    if name in ("numpy", "__array__"):
        raise TypeError("a GPU tensor cannot become an array; call .cpu() first")
    if name in FLOAT_ONLY and not tensors[0].is_floating_point():
        raise RuntimeError(f"{name} has no GPU kernel for {tensors[0].dtype}")
    if name in ("__getitem__", "__setitem__"):
        if not _tensors(args[1:2]):  # a slice, or a copy into one
            return _is_there(args[0])
        if _is_there(args[0]):  # indices may come from the host
            tensors = _tensors(args[2:])
    in_place = name.endswith("_") and not name.endswith("__") and isinstance(args[0], Tensor)
    if any(each.ndim and not _is_there(each) for each in tensors) or (in_place and not _is_there(args[0])):
        raise RuntimeError(f"{name} got tensors on both the GPU and the CPU")
    return True


def _move(name, tensor, *args, copy=False, **kwargs):
    if name in ("cpu", "cuda"):
        there, dtype = name == "cuda", None
    elif args and isinstance(args[0], Tensor):
        there, dtype = _is_there(args[0]), args[0].dtype
    else:
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        there = _is_there(tensor) if device is None else device.type == "cuda"
    moved = tensor.to(dtype or tensor.dtype, copy=copy or there != _is_there(tensor))
    if there:
        moved.untyped_storage().on_gpu = True
    return moved


@contextmanager
def simulated_gpu():
    """Inside, "cuda" can be named as a device, and a Trainer of one CPU device trains there."""
    with pytest.MonkeyPatch.context() as patch, _Placement():
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(torch.cuda, "_lazy_init", lambda: None)
        patch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(total_memory=2**36))
        patch.setattr(SingleDeviceStrategy, "root_device", GPU)
        patch.setattr("lightning.pytorch.accelerators.CPUAccelerator.setup_device", lambda self, device: None)
        yield
