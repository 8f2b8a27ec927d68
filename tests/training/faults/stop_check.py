"""Stops runs at random moments, resumes them, and compares them with unbroken runs. Exits with 1 if any differs.

    python -m tests.training.faults.stop_check [COUNT] [--first N] [--seed N]

A moment is the Nth call of one of our functions, so it comes again on any machine. It keeps one core busy.
"""

import argparse
import gc
import io
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import chdir, redirect_stdout
from functools import cache
from pathlib import Path

import torch
import yaml

import lightning_marl as lm
from lightning_marl.callbacks import progress, signals
from lightning_marl.cli import main as command
from lightning_marl.runs.folder import RunFolder
from lightning_marl.settings.catalogue import nest
from lightning_marl.training.quiet import quiet_lightning
from tests.adapters.parts import RELAY
from tests.algorithms.contract import CASES, toy_request
from tests.toys import TOY
from tests.training.faults.runs import assert_nothing_lost

KINDS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGKILL", "a closed pipe", "an error")
RHYTHM = {"trainer.max_steps": 12, "trainer.log_every_n_steps": 3, "evaluation.every": 4, "trainer.precision": 32}
RHYTHM |= {"checkpoint.every": 5, "checkpoint.keep_every": 3, "trainer.enable_progress_bar": True, "seeds": 2}
DRAWN = {"resampling-interval": 2, "damping": {"sampler-type": "uniform", "min_value": 0.1, "max_value": 0.4}}
FURTHER = {
    "external": ("ippo", "pettingzoo", TOY | {"env.task": RELAY, "model.num_envs": 2, "evaluation.episodes": 2}),
    "sampler": ("ippo", "spread", TOY | {"sampler": DRAWN, "env.horizon": 6, "model.rollout_steps": 4}),
    "opponent": ("gda", "ipd", TOY | {"opponents.agent_1": "tit_for_tat", "env.horizon": 5}),
}
GAME_CODE = ("lightning_marl.envs", "tests.envs")
LIMIT_SECONDS = 300


class PlantedError(Exception):
    pass


class Tripwire:
    """Counts calls from the time that the run folder is locked, and stops the run at one of them."""

    def __init__(self, kind, moment, harsh):
        self.kind, self.moment, self.harsh, self.calls, self.model = kind, moment, harsh, 0, None

    def __call__(self, frame, event, argument):
        module, function = frame.f_globals.get("__name__") or "", frame.f_code.co_name
        if event != "call" or not module.startswith(("lightning_marl", *GAME_CODE)):
            return
        if function == "setup" and isinstance(frame.f_locals.get("self"), lm.Algorithm):
            self.model = frame.f_locals["self"]
        self.calls += 1
        if self.moment is None or self.calls < self.moment:
            return
        in_game = module.startswith(GAME_CODE) and function in ("step", "reset")
        in_update = module.startswith(("lightning_marl.networks", "lightning_marl.functional")) and function[0] != "<"
        if self.kind == "an error" and not (in_game or (self.harsh and in_update)):
            return
        sys.setprofile(None)
        Path("tripped.json").write_text(json.dumps([self.model.iteration if self.model else 0, f"{module}.{function}"]))
        self.trip()

    def trip(self):
        if self.kind == "an error":
            raise PlantedError
        if self.kind == "a closed pipe":
            reader, writer = os.pipe()
            os.close(reader)
            for stream in (1, 2):
                os.dup2(writer, stream)
            if self.harsh:  # as Ctrl-C does to `| tee`
                signal.raise_signal(signal.SIGINT)
            return
        signal.raise_signal(signal.Signals[self.kind])
        if self.harsh:  # it comes again, or the iteration outlasts the patience
            signal.raise_signal(signal.SIGINT if self.kind == "SIGINT" else signals.NUDGE)

    def allowed_statuses(self):
        """A signal ends the process outright before training and after it. In the last iteration it is too late."""
        if self.kind == "an error":
            return {0, 1}
        if self.kind == "a closed pipe":
            return {0, 128 + signal.SIGINT} if self.harsh else {0}
        number = signal.Signals[self.kind]
        return {-number} if number == signal.SIGKILL else {0, 128 + number, -number}


def fit(case, out, tripwire=None):
    """The command's exit status, in a process of its own."""

    def run():
        for stream in (1, 2):
            os.dup2(os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        progress.SECONDS_BETWEEN_LINES = progress.SECONDS_BETWEEN_REDRAWS = 0
        locked = RunFolder.locked
        if tripwire:
            RunFolder.locked = lambda folder: sys.setprofile(tripwire) or locked(folder)
        if tripwire and tripwire.harsh:
            signals.PATIENCE_SECONDS = 0
        status = command(line(case, out))
        if tripwire and tripwire.moment is None:
            Path(f"{case}.calls").write_text(str(tripwire.calls))
        sys.exit(status)

    line(case, out)
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join(LIMIT_SECONDS)
    process.kill()
    process.join()
    return process.exitcode


def line(case, out):
    return ["fit", *config(case), f"--out={out}", "--auto_resume", f"--allow={RELAY.partition(':')[0]}"]


@cache
def config(case):
    with quiet_lightning():
        algorithm, game, overrides = FURTHER.get(case) or toy_request(case)
    Path(f"{case}.yaml").write_text(yaml.safe_dump(nest({k: v for k, v in overrides.items() if k != "game"} | RHYTHM)))
    return algorithm, game, f"--config={case}.yaml"


@cache
def unbroken_calls(case):
    assert fit(case, case, Tripwire(None, None, False)) == 0, "the unbroken run failed"
    return int(Path(f"{case}.calls").read_text())


def check(case, kind, chance, out):
    """Returns what happened, or raises AssertionError."""
    tripwire, tripped = Tripwire(kind, 0, chance.random() < 0.5), Path("tripped.json")
    tripped.unlink(missing_ok=True)
    for attempt in range(10):  # a game is not stepped after the last evaluation, nor at all by an exact method
        tripwire.moment, folder = chance.randrange(unbroken_calls(case)) >> attempt, f"{out}_{attempt}"
        status = fit(case, folder, tripwire)
        if tripped.exists():
            break
    assert tripped.exists(), "no moment came"
    step, place = json.loads(tripped.read_text())
    with warnings.catch_warnings(action="ignore"):
        found = RunFolder(folder).latest_checkpoint()
    saved = found[1]["global_step"] if found else 0
    story = f"{'harsh, ' * tripwire.harsh}in {place} after step {step}: status {status}, saved step {saved}"
    assert status in tripwire.allowed_statuses(), story
    assert status != 0 or saved == RHYTHM["trainer.max_steps"], story
    # An iteration is whole once its evaluation is. Only a second Ctrl-C may cut a checkpoint short.
    abrupt = kind == "SIGKILL" or (kind == "SIGINT" and tripwire.harsh)
    assert saved >= step - (RHYTHM["checkpoint.keep_every"] if abrupt else 1), story
    assert fit(case, folder) == 0, f"{story}; resuming failed"
    try:
        assert_nothing_lost(folder, case)
    except AssertionError as error:
        raise AssertionError(f"{story}; {error}") from error
    return story


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("count", type=int, nargs="?", default=200, help="how many stops to make")
    parser.add_argument("--first", type=int, default=0, help="the number of the first stop, to repeat or go on")
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    os.environ |= {"WANDB_MODE": "disabled", "OMP_NUM_THREADS": "1"}
    torch.set_num_threads(1)
    cases = [*CASES, *FURTHER]
    random.Random(arguments.seed).shuffle(cases)
    passed, failed = Counter(), 0
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        with redirect_stdout(io.StringIO()):  # so that the forks inherit all that a run imports
            command([*line("opponent", "first"), "--trainer.enable_progress_bar=false"])
        gc.freeze()
        for number in range(arguments.first, arguments.first + arguments.count):
            # Three stops in a row share a case, and so an unbroken run.
            case, kind = cases[number // 3 % len(cases)], KINDS[(number + number // len(KINDS)) % len(KINDS)]
            Path("log.txt").write_text("")
            try:
                story = check(case, kind, random.Random(f"{arguments.seed} {number}"), f"stop_{number}")
            except AssertionError as error:
                failed += 1
                print(f"{number} MISMATCH {case}, {kind}, {error}\n{Path('log.txt').read_text()[-3000:]}", flush=True)
            else:
                passed[kind] += 1
                print(f"{number} ok {case}, {kind}, {story}", flush=True)
    kinds = ", ".join(f"{kind} {count}" for kind, count in passed.items())
    print(f"{passed.total()} of {arguments.count} stops resumed bit for bit: {kinds}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
