"""Every learning claim, on seeds that no preset was tuned on. Name claims or families to run only those."""

import importlib
import os
import pkgutil
import sys

from benchmarks import claims
from lightning_marl import checks


def families() -> dict[str, dict[str, claims.Check]]:
    names = (module.name for module in pkgutil.iter_modules(claims.__path__))
    return {name: importlib.import_module(f"{claims.__name__}.{name}").CLAIMS for name in names}


def main(names: list[str]) -> int:
    os.environ["WANDB_MODE"] = "offline"
    by_family = families()
    groups = by_family | {name: {name: check} for family in by_family.values() for name, check in family.items()}
    if unknown := [name for name in names if name not in groups]:
        print(f"error: there is no claim {unknown[0]!r}. {checks.suggestion(unknown[0], groups)}", file=sys.stderr)
        return 2
    missed = False
    for name, check in {name: check for group in names or by_family for name, check in groups[group].items()}.items():
        met, text, required = check()
        print("ok    " if met else "MISSED" if required else "not so", f"{name}: {text}", flush=True)
        missed |= required and not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
