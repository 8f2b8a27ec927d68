"""Runs the learning claims and writes their rows into docs/results.md. Name claims or families to run only those."""

import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from benchmarks.claims import Check, families
from benchmarks.results_table import HEADER, Row, with_lines
from lightning_marl.errors import suggestion

PAGE = Path(__file__).parents[1] / "docs/results.md"
WORKERS = 2


def every_claim() -> dict[str, Check]:
    return {name: check for family in families().values() for name, check in family.items()}


def run_claim(name: str) -> list[Row]:
    return every_claim()[name]()


def main(names: list[str], page: Path = PAGE) -> int:
    order = list(every_claim())
    groups = {family: list(claims) for family, claims in families().items()} | {name: [name] for name in order}
    if unknown := [name for name in names if name not in groups]:
        print(f"error: there is no claim {unknown[0]!r}. {suggestion(unknown[0], groups)}", file=sys.stderr)
        return 2
    chosen = dict.fromkeys(claim for name in names for claim in groups[name]) or order
    # With one thread each, a figure does not depend on the machine's number of cores.
    os.environ.update(WANDB_MODE="offline", OMP_NUM_THREADS="1")
    failed = []
    print(HEADER, end="", flush=True)
    pool = ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"))
    try:
        pending = {pool.submit(run_claim, name): name for name in chosen}
        for done in as_completed(pending):
            name = pending[done]
            if error := done.exception():
                traceback.print_exception(error)
                failed.append(name)
                continue
            lines = "".join(row.line(name) for row in done.result())
            print(lines, end="", flush=True)
            page.write_text(with_lines(page.read_text("utf-8"), {name: lines}, order), "utf-8")
            failed += [name] * any(row.required and not row.met for row in done.result())
    finally:
        pool.shutdown(cancel_futures=True)
    if failed:
        print(f"error: these claims do not hold: {', '.join(failed)}.", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
