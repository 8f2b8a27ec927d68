"""Running this checkout without installing it. As a program, it exits with 1 if a dependency is missing."""

import os
import re
import shutil
import tomllib
from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIG = tomllib.loads((ROOT / "pyproject.toml").read_text())


def staged(folder: Path) -> dict[str, str]:
    """Lay the package out in `folder` as an installation would. Returns the environment in which Python finds it."""
    for package, source in CONFIG["tool"]["setuptools"]["package-dir"].items():
        shutil.copytree(ROOT / source, folder.joinpath(*package.split(".")))
    version = CONFIG["project"]["version"]
    (metadata := folder / f"lightning_marl-{version}.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: lightning-marl\nVersion: {version}\n")
    # Our tests are no regular package, so any installed one of that name would hide them.
    (folder / "tests").mkdir()
    (folder / "tests/__init__.py").write_text(f"__path__ = [{str(ROOT / 'tests')!r}]\n")
    inherited = [Path(each).absolute() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [folder, ROOT, *inherited]))}


if __name__ == "__main__":
    for requirement in CONFIG["project"]["dependencies"]:
        distribution(re.split(r"[^\w-]", requirement)[0])
