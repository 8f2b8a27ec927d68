"""Other libraries to compare speed with. Each has its own virtual environment, as their pins conflict with ours."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def python_of(peer: str) -> Path:
    """The interpreter of a peer's environment, which is built unless it matches the present `PEER.txt`."""
    requirements, home = HERE / f"{peer}.txt", HERE.parents[1] / ".venv" / "peers" / peer
    python, stamp = home / "bin" / "python", home / "installed.txt"
    if not (python.exists() and stamp.exists() and stamp.read_text() == requirements.read_text()):
        print(f"Installing {peer} into {home}; this can take a few minutes.", file=sys.stderr, flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", "-r", requirements], check=True)
        # Written last, so that an interrupted install is done again.
        stamp.write_text(requirements.read_text())
    return python
