"""A batch as the gradient methods read it."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.data.batches import memory_key
from lightning_marl.data.tabulation import Samples
from lightning_marl.envs.table import state_table
from lightning_marl.functional.gaussian import clipped_log_density, gaussian_entropy
from lightning_marl.functional.returns import Episodes, gae
from lightning_marl.functional.seats import own_first, take_seats
from lightning_marl.functional.streams import mask_logits, mix_uniform
from lightning_marl.networks.network import Network, RecurrentNetwork
from lightning_marl.policies.gaussian import action_limits
from lightning_marl.policies.traces import REWARD_TRACES

# A function from inputs `[seed, seat, input, ...]` to their values `[seed, seat, input]`.
Values = Callable[[Tensor], Tensor]


class ExtraInputs(NamedTuple):
    """A critic may see `all_agents`' observations and the `clock`; both networks may see reward `traces`."""

    all_agents: bool
    clock: bool
    traces: bool


class Rollout:
    """A learner's part of a batch, or that of some `seats`. Tensors are `[seed, seat or 1, env, time]`.

    Attributes:
        sample_weight: each valid step's weight in the mean over all processes' steps; 0 on padding.
        played: false on padding. Unlike `valid`, it holds while a seat is away.
        present: where each seat acted, if agents can leave. Elsewhere its steps are not valid, and its scores are 0.
        own_done: where a seat's own episode ends; `done` is where everyone's does.
    """

    def __init__(
        self, batch: TensorDictBase, learner: Algorithm, seats: tuple[int, ...] = (), extra: ExtraInputs | None = None
    ) -> None:
        seats, collector, processes = seats or learner.seats, learner.collector, learner.processes

        def per_seat(column: Tensor) -> Tensor:
            return take_seats(column, seats, axis=3).movedim(3, 1).contiguous()

        def shared(column: Tensor) -> Tensor:
            return column.movedim(3, 1).contiguous()

        following = batch["next"]
        self._seats, self._table = seats, state_table(collector.game) if "table_row" in batch else None
        self.action = per_seat(batch["agents", "action"])
        self.reward = per_seat(following["agents", "reward"][..., 0])
        self.done, self.terminated = shared(following["done"]), shared(following["terminated"])
        self.step_count = shared(batch["step_count"])
        mask = batch.get(("collector", "mask"), None)
        self.valid = self.played = torch.ones_like(self.done) if mask is None else shared(mask[..., None])
        self.own_done, self.present = self.done, None
        if collector.game.agents_leave:
            self.own_done, self.terminated = (per_seat(following["agents", x][..., 0]) for x in ("done", "terminated"))
            self.valid = self.present = per_seat(batch["agents", "mask"])
        self._steps = processes.sum(self.valid.sum((2, 3), keepdim=True)).clamp_min(1)
        self.sample_weight = self.valid.to(self.reward.dtype) / self._steps
        self._whole_episodes = mask is not None and collector.rollout_steps is None
        self._memory = batch.get(memory_key(seats), None)
        self._processes, self._game, self._extra = processes, collector.game, extra
        self._limits = None if collector.game.discrete else action_limits(collector.game, seats)[..., None]
        self._critic_inputs: dict[Samples, Tensor] = {}  # where they differ from the policy's
        self.batch = batch

    @cached_property
    def now(self) -> Samples:
        return self._samples(self.batch)

    @cached_property
    def next(self) -> Samples:
        """The next observations. They are made on demand, as PPO's minibatches never read it."""
        return self._samples(self.batch["next"])

    @cached_property
    def episodes(self) -> Episodes:
        return Episodes(None if self._whole_episodes else self.done)

    @cached_property
    def visits(self) -> Tensor:
        """How many of this process's valid steps each of `now.inputs` stands for, `[seed, seat or 1, input]`."""
        valid = self.valid.flatten(2).to(self.sample_weight.dtype)
        if self._table is None:
            return valid
        rows = self.batch["table_row"].reshape(valid.shape)
        return valid.new_zeros(*valid.shape[:2], self.now.inputs.shape[2]).scatter_add_(2, rows, valid)

    def critic_inputs(self, samples: Samples) -> Tensor:
        return self._critic_inputs.get(samples, samples.inputs)

    def balance_states(self, power: float) -> None:
        """Make each step's weight proportional to its state's count to the power −`power`. Needs a table."""
        rows, valid = self.batch["table_row"].flatten(1), self.valid.flatten(1)
        counts = self._processes.sum(self.visits[:, 0])
        weights = counts.clamp_min(1) ** -power
        weights /= (weights * counts).sum(1, keepdim=True)
        self.sample_weight = (weights.gather(1, rows) * valid).view_as(self.sample_weight)

    @property
    def weight_with_absence(self) -> Tensor:
        """Like `sample_weight`, but it also counts a seat's absence, when others can still change its objective."""
        if self.present is None:
            return self.sample_weight
        return self.played.to(self.sample_weight.dtype) / self._steps

    def fill_absence(self, advantage: Tensor, value: Tensor, gamma: float) -> Tensor:
        """While a seat is away, its advantage is the discounted return that awaits it, less the mean of that."""
        if self.present is None:
            return advantage
        ahead = gae((value + advantage) * self.present, self.present | self.done, gamma, 1)
        away, has_acted = self.played & ~self.present, self.episodes.sum_until(self.present.long()) > 0
        advantage = advantage * self.present
        # An agent that has left may never return, so its baseline differs from that of one that has yet to join.
        for steps in (away & ~has_acted, away & has_acted):
            advantage = torch.where(steps, ahead - self._mean_over(steps, ahead), advantage)
        return advantage

    def standardised(self, advantage: Tensor, least_std: Tensor | float = 0.0) -> Tensor:
        """Shift and scale the advantages to mean 0 and variance 1 over each seat's own steps.

        Args:
            least_std: a smaller deviation is rounding noise, which must not be scaled up into a step.
        """
        centred = advantage - self.where_present(self._total(advantage * self.sample_weight))
        variance = self._total(centred.square() * self.sample_weight)
        if self.present is not None:
            # A seat with a few equal steps has almost no variance, which would blow up the steps of its absence.
            overall = self._mean_over(self.played, centred.square())
            variance = torch.where(self.present, variance, variance.maximum(overall))
        variance = variance.clamp_min(least_std**2)
        return torch.where(variance > 0, centred * variance.rsqrt(), 0)

    def mean(self, x: Tensor) -> Tensor:
        """This process's mean over valid steps, `[seed, seat]`, weighted so that processes average to the total."""
        return (x.detach() * self.sample_weight).sum((2, 3)) * self._processes.size

    def overall_mean(self, x: Tensor) -> Tensor:
        """The mean over all processes' valid steps, `[seed, seat, 1]`."""
        return self._total(x * self.sample_weight)[..., 0]

    def scores(
        self, actor: Network, weights: Tensor | None = None, epsilon: float = 0.0, first_order: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The log-probability of each action played and the entropy there, with `epsilon` of uniform play mixed in."""
        if isinstance(actor, RecurrentNetwork):
            x, memory = self.now.inputs.unflatten(2, self.done.shape[2:]), self._memory["lstm"][:, :, 0]
            logits = actor.unroll(x, memory.transpose(1, 2), self.done, weights)[0].flatten(2, 3)
        else:
            logits = (actor.first_order if first_order else actor.forward)(self.now.inputs, weights)
        if self._limits is None:
            log_prob, entropy = self._discrete_scores(logits, epsilon)
        else:
            log_prob, entropy = self._gaussian_scores(logits, self._limits)
        return self.where_present(log_prob), self.where_present(entropy)

    def where_present(self, x: Tensor) -> Tensor:
        return x if self.present is None else x * self.present

    def value(self, critic: Values) -> Tensor:
        """The critic's values before each step."""
        return self.now.read(critic(self.critic_inputs(self.now)))

    @torch.no_grad()
    def values(self, critic: Values) -> tuple[Tensor, Tensor]:
        """The critic's values before each step and after it, without gradient."""
        value = critic(self.critic_inputs(self.now))
        following = critic(self.critic_inputs(self.next)) if self._table is None else value
        return self.now.read(value), self.next.read(following)

    def _samples(self, step: TensorDictBase) -> Samples:
        """The networks' inputs at these steps, with any `ExtraInputs`."""
        samples, seats, extra = Samples(step, self._seats, self._table), self._seats, self._extra
        if extra is None:
            return samples
        observed, columns = samples.inputs, []
        if extra.all_agents:
            everyone = Samples(step, tuple(range(self._game.num_agents)), self._table)
            observed = own_first(everyone.inputs.transpose(1, 2), seats, 2).transpose(1, 2).flatten(3)
        if extra.traces:
            columns.append(step[(*memory_key(seats), REWARD_TRACES)].flatten(1, 2).transpose(1, 2))
            samples.inputs = torch.cat([samples.inputs.flatten(3), *columns], -1)
        if extra.clock:
            elapsed = step["step_count"].flatten(1, 2)[:, None].to(observed.dtype) / self._game.horizon
            columns.append((2 * elapsed - 1).expand(-1, len(seats), -1, -1))
        if extra.all_agents or extra.clock:
            self._critic_inputs[samples] = torch.cat([observed.flatten(3), *columns], -1) if columns else observed
        return samples

    def _total(self, x: Tensor) -> Tensor:
        return self._processes.sum(x.sum((2, 3), keepdim=True))

    def _mean_over(self, steps: Tensor, x: Tensor) -> Tensor:
        return self._total(x * steps) / self._total(steps).clamp_min(1)

    def _discrete_scores(self, logits: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
        # Actions go before inputs: a softmax over a short last axis is several times slower.
        log_policy = mask_logits(logits, self.now.legal).mT.log_softmax(2)
        if epsilon:
            mixed = mix_uniform(log_policy.exp().mT, self.now.legal, epsilon).mT
            log_policy = mixed.clamp_min(torch.finfo(mixed.dtype).tiny).log()  # an illegal action stays finite
        entropy = -(log_policy.exp() * log_policy).sum(2)
        return self.now.read_action(log_policy, self.action), self.now.read(entropy)

    def _gaussian_scores(self, outputs: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = outputs.mT.chunk(2, 2)
        terms = clipped_log_density(self.action.flatten(2, 3).mT, mean, log_std, limits), gaussian_entropy(log_std)
        legal = self.now.legal
        log_prob, entropy = (self.now.read((x if legal is None else x * legal.mT).sum(2)) for x in terms)
        return log_prob, entropy
