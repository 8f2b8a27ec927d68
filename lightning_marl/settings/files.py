"""Reading and writing settings as YAML. Nothing here imports PyTorch."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf._yaml import get_yaml_loader

from lightning_marl.errors import ConfigError
from lightning_marl.settings.catalogue import Flat, flatten
from lightning_marl.upgrade import upgrade_settings

MAX_FILE_BYTES = 1_000_000
INVISIBLE = {"\t": "a tab", "\xa0": "a no-break space"}  # YAML's own messages do not name these


# OmegaConf's loader reads 1e-3 as a number, and refuses repeated keys and alias bombs. `OmegaConf.load` itself would
# also refuse any text with a stray "${".
class _Loader(get_yaml_loader()):  # type: ignore[misc]
    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 has eight for 010, and a number in base 60 for the time 10:00:00:00."""
        if ":" in node.value:
            return str(node.value)
        return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)


class _Dumper(yaml.SafeDumper):
    """Writes lists on one line, and quotes text that another YAML reader could take for a number."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, flow_style=True)

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        numeric = tag.endswith(":str") and value[:1] in tuple("+-.0123456789")
        return super().represent_scalar(tag, value, "'" if numeric else style)


def read_config(path: Path) -> Flat:
    return flatten(upgrade_settings(read_yaml(path)))


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over {MAX_FILE_BYTES:,} bytes, which no config file is.")
        settings = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from error
    if not isinstance(settings, dict | None):
        raise ConfigError(f"{path} must hold lines like 'seeds: 4', not {settings!r:.60}.")
    return settings or {}


def parse_yaml(text: str | bytes, name: str) -> Any:
    try:
        return yaml.load(str(text) if isinstance(text, str) else text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        message = f"line {line} of {name} is not valid YAML: {error.problem}."
        for character, noun in INVISIBLE.items():
            if isinstance(text, bytes) and character.encode() in text:
                message += f" The file has {noun}, where YAML wants plain spaces."
        raise ConfigError(message) from error
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise ConfigError(f"{name} is not YAML in UTF-8 or UTF-16: {str(error).splitlines()[0]}.") from error


def as_yaml(settings: Mapping[str, Any], comments: Mapping[str, str] | None = None, section: str = "") -> str:
    """Nested settings, with a comment for each option that `comments` names."""
    text, comments = "", comments or {}
    for name, value in settings.items():
        lines = yaml.dump({name: value}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
        if isinstance(value, dict) and any(key.startswith(f"{section}{name}.") for key in comments):
            inner = as_yaml(value, comments, f"{section}{name}.")
            lines = f"{name}:\n" + "".join(f"  {line}\n" for line in inner.split("\n")[:-1])
        elif comment := " ".join(comments.get(f"{section}{name}", "").split()):
            lines = f"{lines[:-1]}  # {comment}\n" if lines.count("\n") == 1 else f"# {comment}\n{lines}"
        text += lines
    return text
