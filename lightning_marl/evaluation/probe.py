"""What a giver pays for: its partner is replaced by scripts that do, or only seem to do, useful work."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from lightning_marl.envs.episodes import legal_actions
from lightning_marl.envs.game import Game, State
from lightning_marl.functional.streams import Stream
from lightning_marl.policies.policy import Giver, Policy

EPISODES = 10


@runtime_checkable
class Scripted(Protocol):
    """A game for two agents, without early ends, that can play a seat by script."""

    probe_scripts: tuple[str, ...]

    def why_no_probe(self) -> str | None: ...

    def scripted_action(self, state: State, seat: int, script: str, noise: Tensor) -> Tensor: ...


def why_no_probe(game: Game, policies: Sequence[Policy]) -> str | None:
    """The reason that a game with scripts cannot probe these givers, if there is one."""
    return game.why_no_probe() if isinstance(game, Scripted) and isinstance(policies[0], Giver) else None


@torch.no_grad()
def probe_metrics(game: Game, policies: Sequence[Policy], seeds: Sequence[int], step: int = 0) -> dict[str, Tensor]:
    """`probe/SCRIPT/AGENT`: what that agent is paid per episode while it follows the script, and its standard error."""
    giver = policies[0]
    if not (isinstance(game, Scripted) and isinstance(giver, Giver)) or game.why_no_probe():
        return {}
    trials = [(script, seat) for script in game.probe_scripts for seat in giver.seats]
    num_envs, stream = len(trials) * EPISODES, Stream(seeds, "probe", step, device=game.device, dtype=game.dtype)
    state, memory = game.reset(stream.uniform(num_envs, game.reset_noise)), giver.initial_memory(len(seeds), num_envs)
    received = torch.zeros((), device=game.device, dtype=game.dtype)
    for _ in range(game.episode_steps):
        observation, legal = game.observe(state), legal_actions(game, state, (len(seeds), num_envs))
        action, memory = giver.act(observation, legal, memory, stream.uniform(num_envs, 2, giver.noise_size))
        noise = stream.uniform(num_envs, 1)
        for k, (script, seat) in enumerate(trials):
            rows = slice(k * EPISODES, (k + 1) * EPISODES)
            action[:, rows, seat] = game.scripted_action(state, seat, script, noise)[:, rows]
        received = received + giver.pay(observation, memory, action).sum(2)
        memory = giver.remember(memory, observation, action)
        state = game.step(state, action, stream.uniform(num_envs, game.step_noise)).state
    metrics = {}
    for (script, seat), episodes in zip(trials, received.split(EPISODES, 1), strict=True):
        metrics[f"probe/{script}/{game.agents[seat]}"] = episodes[..., seat].mean(1)
        metrics[f"probe_stderr/{script}/{game.agents[seat]}"] = episodes[..., seat].std(1) / EPISODES**0.5
    return metrics
