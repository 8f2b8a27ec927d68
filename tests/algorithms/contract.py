"""Toy versions of every shipped algorithm, and the two-process half of the contract."""

import sys
from pathlib import Path

import torch
from lightning.pytorch import Callback
from lightning.pytorch.plugins.environments import LightningEnvironment

import lightning_marl as lm
from lightning_marl.api.request import setup_from
from lightning_marl.api.training import quiet_lightning
from lightning_marl.runtime.launcher import join_ranks
from tests.toys import ALGORITHMS, SMALL_COIN, TOY, plain_trainer

STEPS = 3
# Settings that change how a batch is pooled or carried over, beside each algorithm as shipped.
VARIANTS = {
    "segments": ("gda", {"model.rollout_steps": 4, "model.policy": "lstm", "model.standardize_advantages": True}),
    "table": ("lola", {"model.policy": "table", "model.reduction": "episodes"}),
    "zero_sum": ("mavpg", {"model.objective": "zero_sum", "model.solver_reuse": True, "model.tabulate": True}),
}
CASES = {name: (name, {}) for name in ALGORITHMS} | VARIANTS


def toy_request(case, **extra):
    """Names and overrides for a case, on the first toy game that it accepts."""
    algorithm, changes = CASES[case]
    refusals = []
    for game, options in (("coin", SMALL_COIN | {"model.hidden": [8, 8]}), ("ipd", {"env.horizon": 5})):
        overrides = TOY | options | changes | {"trainer.precision": 64} | extra
        try:
            setup_from(algorithm, game, (), overrides)
        except lm.ConfigError as refusal:
            refusals.append(refusal)
        else:
            return algorithm, game, overrides
    raise ExceptionGroup(f"{case} accepts no toy game", refusals)


def toy_algorithm(case, **extra):
    algorithm, game, overrides = toy_request(case, **extra)
    return setup_from(algorithm, game, (), overrides).model.double()


class Batches(Callback):
    def __init__(self):
        self.batches = []

    def on_train_batch_start(self, trainer, module, batch, index):
        self.batches.append(batch)


def train_every_case(folder):
    join_ranks("cpu")
    results = {}
    for case in CASES:
        algorithm, seen = toy_algorithm(case, seeds=2), Batches()
        ranks = {"devices": 2, "strategy": lm.ExplicitDDP(), "plugins": [LightningEnvironment()]}
        trainer = plain_trainer(STEPS, precision=64, callbacks=[seen], log_every_n_steps=STEPS, **ranks)
        trainer.fit(algorithm)
        results[case] = {
            "state": algorithm.state_dict(),
            "batches": seen.batches,
            "metrics": dict(trainer.callback_metrics),
        }
    torch.save(results, Path(folder) / f"{trainer.global_rank}.pt")


if __name__ == "__main__":
    with quiet_lightning():
        train_every_case(sys.argv[1])
