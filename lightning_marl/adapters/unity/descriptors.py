"""Making the messages of mlagents-envs importable with today's protobuf.

Its `*_pb2.py` files build their descriptors in a way that protobuf 4 removed. Each also holds its whole definition as
one literal, from which protobuf can build the same classes.
"""

import ast
import sys
from pathlib import Path
from types import ModuleType

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder
from mlagents_envs import communicator_objects


def load_messages() -> None:
    """Call this before importing any other part of mlagents-envs. A second call does nothing."""
    for path in Path(communicator_objects.__file__).parent.glob("*_pb2.py"):
        _load(path)


def _load(path: Path) -> None:
    name = f"{communicator_objects.__name__}.{path.stem}"
    if name in sys.modules or (definition := _definition(path)) is None:
        return
    for dependency in descriptor_pb2.FileDescriptorProto.FromString(definition).dependency:
        _load(path.with_name(f"{Path(dependency).stem}_pb2.py"))
    descriptor, module = descriptor_pool.Default().AddSerializedFile(definition), ModuleType(name)
    vars(module)["DESCRIPTOR"] = descriptor
    builder.BuildMessageAndEnumDescriptors(descriptor, vars(module))
    builder.BuildTopDescriptorsAndMessages(descriptor, name, vars(module))
    sys.modules[name] = module
    setattr(communicator_objects, path.stem, module)


def _definition(path: Path) -> bytes | None:
    """The text in `serialized_pb=_b("...")`; None for a file in the newer style, which imports as it is."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.keyword("serialized_pb", ast.Call(args=[ast.Constant(str(text))])):
                return text.encode("latin-1")
    return None
