"""The replay learners and curiosity."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from tensordict import TensorDictBase

import lightning_marl as lm
from benchmarks.claims import FIRST_SEED, Check, Claim, Verdict, mean_of, metric, train

PER_AGENT = "return per agent", mean_of("eval/return/")
MADDPG_SPREAD = Claim("maddpg", "spread", 3, *PER_AGENT, 300, low=-17.5)
MPE2_EPISODES = 2000


def maddpg_here_and_in_mpe2() -> Verdict:
    run = train(MADDPG_SPREAD.algorithm, MADDPG_SPREAD.game, MADDPG_SPREAD.seeds, {})
    learned, text, _ = MADDPG_SPREAD.judge(run)
    ours = PER_AGENT[1](run.evaluate(episodes=20_000)).iloc[0]
    theirs = returns_in_mpe2(run.policy(FIRST_SEED))
    error = theirs.std(ddof=1) / math.sqrt(len(theirs))
    text += f"\n       seed {FIRST_SEED} scores {ours:.2f} here, and {theirs.mean():.2f} ± {error:.2f} inside mpe2"
    return Verdict(learned and abs(theirs.mean() - ours) < 3 * error, text)


def returns_in_mpe2(policy: lm.SavedPolicy) -> np.ndarray:
    """Each episode's mean return per agent."""
    from mpe2 import simple_spread_v4

    env, returns = simple_spread_v4.parallel_env(), np.zeros(MPE2_EPISODES)
    for episode in range(MPE2_EPISODES):
        observations, _ = env.reset(seed=FIRST_SEED + episode)
        while env.agents:
            observations, rewards, *_ = env.step(policy.act(observations))
            returns[episode] += np.mean(list(rewards.values()))
    return returns


class Visits(Callback):
    """Collects each seed's distinct joint observations, which in `far_corner` are its states."""

    def __init__(self, seeds: int) -> None:
        self.seen: list[set[bytes]] = [set() for _ in range(seeds)]

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: TensorDictBase, *_: Any) -> None:
        states = batch["next", "agents", "observation"].flatten(1, 2).flatten(2).to("cpu", torch.uint8)
        for seen, rows in zip(self.seen, states.numpy(), strict=True):
            seen.update(map(bytes, rows))


@cache
def states_visited(curiosity: str, seeds: int = 3) -> list[int]:
    visits = Visits(seeds)
    train("iql", "far_corner", seeds, {"model.curiosity": curiosity}, callbacks=[visits])
    return sorted(map(len, visits.seen))


def visits_more_states(curiosity: str, required: bool = True) -> Verdict:
    curious, plain = states_visited(curiosity), states_visited("none")
    return Verdict(
        min(curious) > max(plain), f"distinct states by seed: {curious}, without curiosity {plain}", required
    )


CLAIMS: dict[str, Check] = {
    "maddpg-spread": maddpg_here_and_in_mpe2,
    "iql-spread": Claim("iql", "spread", 3, *PER_AGENT, 300, low=-20),
    "maddpg-speaker_listener": Claim("maddpg", "speaker_listener", 3, *PER_AGENT, 300, low=-12),
    "seql-foraging": Claim("seql", "foraging", 3, "team return", metric("eval/team_return"), 300, low=0.85),
    "curiosity-count": partial(visits_more_states, "count"),
    "curiosity-rnd": partial(visits_more_states, "rnd"),
    "curiosity-icm": partial(visits_more_states, "icm", required=False),
}
