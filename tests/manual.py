"""Reads the programs and commands out of the user docs and the examples."""

import re
from pathlib import Path
from typing import NamedTuple

BLOCK = re.compile(r"(?:^Save this as `(?P<file>\S+)`:\n\n)?^```(?P<language>\w*)\n(?P<text>.*?)^```$", re.M | re.S)
COMMAND = re.compile(r"^[# ]*((?:lightning-marl|make|python|sbatch|wandb) .*)", re.M)


class Step(NamedTuple):
    """One thing that a reader does. Its kind is `command`, `refused command`, `python`, `yaml` or `save NAME`."""

    kind: str
    text: str


def page_files(root: Path) -> list[Path]:
    return [root / "README.md", *sorted(root.glob("docs/*.md"))]


def example_files(root: Path) -> list[Path]:
    return sorted(path for path in root.glob("examples/**/*.*") if "__pycache__" not in path.parts)


def only_blocks(page: str) -> str:
    """The page without its prose."""
    return "\n".join(f"{block[0]}\n" for block in BLOCK.finditer(page))


def page_steps(page: str) -> list[Step]:
    steps = []
    for block in BLOCK.finditer(page):
        language, text = block["language"], block["text"]
        if block["file"]:
            steps.append(Step(f"save {block['file']}", text))
        elif language in ("python", "yaml"):
            steps.append(Step(language, text))
        elif text.startswith("$ "):  # a command, and what it prints
            command, output = text.removeprefix("$ ").split("\n", 1)
            steps.append(Step("refused command" if output.startswith("error:") else "command", command))
        elif language == "sh" or (not language and COMMAND.match(text)):
            lines = re.sub(r"\\?\n +", " ", text).splitlines()
            steps += [Step("command", re.sub(r" +(#.*)?", " ", line).strip()) for line in lines if line]
    return steps


def example_steps(name: str, text: str) -> list[Step]:
    """The commands in an example's heading. A config file without any is for `fit`."""
    return [Step("command", command) for command in COMMAND.findall(text) or [f"lightning-marl fit --config {name}"]]


def read_manual(root: Path) -> dict[str, list[Step]]:
    """The steps of each page and example that has any, by its path from `root`."""
    manual = {}
    for path in page_files(root):
        manual[path.relative_to(root).as_posix()] = page_steps(path.read_text())
    for path in example_files(root):
        name = path.relative_to(root).as_posix()
        manual[name] = example_steps(name, path.read_text())
    return {name: steps for name, steps in manual.items() if steps}
