"""A batch as the on-policy methods read it."""

from collections.abc import Callable
from dataclasses import replace

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn.functional import pad

from lightning_marl.algorithms.base import Algorithm
from lightning_marl.algorithms.parts.turns import LEARNED, Turns
from lightning_marl.data.batches import memory_key
from lightning_marl.envs.game import Game
from lightning_marl.envs.table import state_table
from lightning_marl.functional.compiling import Lazy, cached
from lightning_marl.functional.gaussian import clipped_log_density, gaussian_entropy
from lightning_marl.functional.returns import Episodes, discounted_returns, gae, td_errors
from lightning_marl.functional.seats import take_seats
from lightning_marl.functional.streams import mask_logits, mix_uniform
from lightning_marl.networks.network import Network
from lightning_marl.networks.steps import Step
from lightning_marl.policies.categorical import context_of
from lightning_marl.policies.gaussian import action_limits

# A function from a step to a value for each of its samples.
Values = Callable[[Step], Tensor]


class Rollout(Lazy):
    """A learner's part of a batch. Tensors are `[seed, seat or 1, env, time]`.

    Where a seat waits after an action, `per_turn`, `terminated`, `discount` and the next value cover that whole turn.

    Attributes:
        discount: γ, to the power of the turn's steps.
        unfinished: the actions whose turn outlasts the batch, which are not `valid` yet; None if nobody waits.
        now, next: the steps before and after acting, as networks read them. If the batch was tabulated, their
            samples are the game's states.
        valid: where a seat acted. Elsewhere its scores are 0.
        sample_weight: each valid step's weight in the mean over all processes' steps.
        played: false on padding. Unlike `valid`, it holds while a seat is away.
        present: `valid`, if agents can be absent; or else None.
        own_done: where a seat's own episode ends; `done` is where everyone's does.
        magnet_outputs: a magnet's outputs for the samples of `now`, if they are known.
    """

    rescales: Tensor | bool = True
    magnet_outputs: Tensor | None = None

    def __init__(self, batch: TensorDictBase, learner: Algorithm) -> None:
        self.batch, self.seats, self.processes, self.game = batch, learner.seats, learner.processes, learner.game
        following, unpadded = batch["next"], batch.get(("collector", "mask"), None)
        self._whole_episodes = unpadded is not None and learner.collector.rollout_steps is None
        self.shape = None if LEARNED in batch else tuple(batch.shape)  # Held-back turns can make it any length.
        self._reads_state = learner.collector.reads_state
        self.action = self._per_seat(batch["agents", "action"])
        self.reward = self._per_seat(following["agents", "reward"][..., 0])
        self.done, self.terminated = (following[flag].movedim(3, 1).contiguous() for flag in ("done", "terminated"))
        self.valid = self.played = torch.ones_like(self.done) if unpadded is None else unpadded[:, None].contiguous()
        self.own_done, self.present = self.done, None
        gamma = getattr(learner, "gamma", self.game.discount)
        self.gamma: Tensor | float = gamma[..., None] if isinstance(gamma, Tensor) else gamma
        self.discount: Tensor | float = self.gamma
        self._turns: Turns | None = None
        self.unfinished: Tensor | None = None
        self._acted = self.valid
        if (present := batch.get(("agents", "mask"), None)) is not None:
            self.own_done = self._per_seat(following["agents", "done"][..., 0])
            self.terminated = self._per_seat(following["agents", "terminated"][..., 0])
            self._acted = self.valid = self._per_seat(present)
            waiting = self._per_seat(following["agents", "waiting"])
            if is_compiling() or waiting.any():
                self._span(Turns(waiting, self.own_done))
            if (learned := batch.get(LEARNED, None)) is not None:
                self.valid = self.valid & ~self._per_seat(learned)
            self.present = self.valid
        self._steps = self.processes.sum(self.valid.sum((2, 3), keepdim=True)).clamp_min(1)
        self.sample_weight = self.valid.to(self.reward.dtype) / self._steps
        self._tabulated = "table_row" in batch
        if self._tabulated:
            self._rows = _table_rows(batch)

    @property
    def step_count(self) -> Tensor:
        """It is seldom read, so no copy stays in memory through the update."""
        return self.batch["step_count"].movedim(3, 1).contiguous()  # type: ignore[no-any-return]

    @cached
    def now(self) -> Step:
        return self._step(self.batch, 0)

    @cached
    def next(self) -> Step:
        return self._step(self.batch["next"], 1)

    @cached
    def episodes(self) -> Episodes:
        return Episodes(None if self._whole_episodes else self.done)

    @cached
    def visits(self) -> Tensor:
        """How many of this process's valid steps each sample of `now` stands for, `[seed, seat or 1, sample]`."""
        valid = self.valid.flatten(2).to(self.reward.dtype)
        if not self._tabulated:
            return valid
        visits = valid.new_zeros(*valid.shape[:2], self.now.observations.shape[2])
        return visits.scatter_add_(2, self._rows.expand_as(valid), valid)

    @cached
    def observes(self) -> Tensor | None:
        """Where a seat has an observation; None if it always has."""
        observes = self.batch.get(("agents", "observes"), None)
        return None if observes is None else self._per_seat(observes)

    def memory(self, name: str) -> Tensor:
        """An entry of the policy's memory after each step, `[seed, seat, env, time, ...]`."""
        return self.batch["next", *memory_key(self.seats), name].movedim(3, 1)  # type: ignore[no-any-return]

    # Networks on the batch.

    def read(self, values: Tensor, following: bool = False) -> Tensor:
        """Each step's value, from one for each sample of `now`, or of `next` if `following`."""
        if self._tabulated:
            rows = _table_rows(self.batch["next"]) if following else self._rows
            values = values.gather(2, rows.expand(-1, values.shape[1], -1))
        return torch.unflatten(values, 2, self.done.shape[2:])

    def per_step(self, inputs: Tensor) -> Tensor:
        """Inputs `[seed, seat, env × time, feature]`, from one for each sample of `now`."""
        return inputs.take_along_dim(self._rows[..., None], 2) if self._tabulated else inputs

    def in_envs(self, outputs: Tensor, envs: Tensor) -> Tensor:
        """Of outputs for each sample of `now`, those that a rollout of only these environments has."""
        if self._tabulated:
            return outputs
        return torch.unflatten(outputs, 2, self.done.shape[2:]).index_select(2, envs).flatten(2, 3)

    def values(self, critic: Values) -> tuple[Tensor, Tensor]:
        """The critic's values before each step and after it, without gradient."""
        with torch.no_grad():
            value = critic(self.now)
            next_value = value if self._tabulated else critic(self.next)
        value, next_value = self.read(value), self.read(next_value, following=True)
        return value, next_value if self._turns is None else self._turns.next_value(value, next_value)

    def next_values(self, critic: Values) -> Tensor:
        """The second of `values`."""
        with torch.no_grad():
            return self.read(critic(self.next), following=True) if self._turns is None else self.values(critic)[1]

    def scores(
        self,
        actor: Network,
        weights: Tensor | None = None,
        epsilon: Tensor | None = None,
        outputs: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The log-probability of each action played and the entropy there, with `epsilon` of uniform play mixed in.

        Args:
            outputs: the actor's for `now`, if they are known.
        """
        # Actions go before samples: a softmax over a short last axis is several times slower.
        outputs, legal = actor.forward(self.now, weights=weights) if outputs is None else outputs, self.now.legal
        if self.game.discrete:
            log_policy = mask_logits(outputs, legal).mT.log_softmax(2)
            if epsilon is not None:
                mixed = mix_uniform(log_policy.exp().mT, legal, epsilon[..., None]).mT
                log_policy = mixed.clamp_min(torch.finfo(mixed.dtype).tiny).log()  # An illegal action stays finite.
            samples = log_policy.shape[3]
            rows = self._rows if self._tabulated else torch.arange(samples, device=outputs.device)
            played = rows.add(self.action.flatten(2), alpha=samples)
            log_prob = log_policy.flatten(2).gather(2, played).view_as(self.action)
            entropy = self.read(-(log_policy.exp() * log_policy).sum(2))
        else:
            log_std, limits = actor.log_std(weights)[..., None], action_limits(self.game, self.seats)[..., None]
            action = self.action.flatten(2, 3).mT
            density = clipped_log_density(action, outputs.mT, log_std, limits)
            terms = density, gaussian_entropy(log_std).expand_as(density)
            if (heads := self.game.heads(self.seats)) is not None:
                log_policy, real = (
                    heads.by_sample.log_softmax(mask_logits(outputs, legal)).mT,
                    ~heads.is_choice[..., None],
                )
                terms = terms[0].where(real, action * log_policy), terms[1].where(real, -log_policy.exp() * log_policy)
            log_prob, entropy = (self.read((x if legal is None else x * legal.mT).sum(2)) for x in terms)
        return self.where_present(log_prob), self.where_present(entropy)

    # Means and sums over the batch.

    def mean(self, x: Tensor) -> Tensor:
        """This process's mean over valid steps, `[seed, seat]`, weighted so that processes average to the whole."""
        return (x * self.sample_weight).sum((2, 3)) * self.processes.size

    def overall_mean(self, x: Tensor) -> Tensor:
        """The mean over all processes' valid steps, `[seed, seat, 1]`."""
        return self._total(x * self.sample_weight)[..., 0]

    def per_episode(self, x: Tensor) -> Tensor:
        """This process's mean over whole episodes of a sum over time. It removes the last two axes."""
        played = self.played.view(len(x), *[1] * (x.ndim - 3), *x.shape[-2:])
        return (x * played).sum((-2, -1)) / x.shape[-2]

    def per_turn(self, reward: Tensor) -> Tensor:
        """Each action's reward, with the discounted rewards of the wait that follows it."""
        return reward if self._turns is None else self._turns.total(reward, self.gamma) * self._acted

    def td_errors(self, reward: Tensor, value: Tensor, next_value: Tensor) -> Tensor:
        """Each action's TD error over its turn, from each step's reward and from `values`."""
        return td_errors(self.per_turn(reward), value, next_value, self.terminated, self.discount)

    def returns(self, reward: Tensor) -> Tensor:
        """The discounted return of a batch of whole episodes, with the graph of `reward`."""
        returns = discounted_returns(self.per_turn(reward) * self.valid, self.gamma)
        if self.present is None:
            return returns
        # What a seat earns after its agent's end belongs to the next one who takes it.
        after = Episodes(self.own_done).borders[1] + 1
        steps = (after - torch.arange(after.shape[-1], device=after.device)).to(returns.dtype)
        return returns - self.gamma**steps * pad(returns, (0, 1)).gather(-1, after)

    def advantages(self, errors: Tensor, gae_lambda: Tensor) -> Tensor:
        """GAE from each action's TD error. γ counts steps, and λ counts a seat's turns."""
        known = self._acted
        if self.unfinished is not None:
            known, gae_lambda = known & ~self.unfinished, gae_lambda.where(known, 1)
        return gae(errors.masked_fill(~known, 0), self.own_done, self.gamma, gae_lambda)

    def where_present(self, x: Tensor) -> Tensor:
        return x if self.present is None else x * self.present

    @property
    def weight_with_absence(self) -> Tensor:
        """Like `sample_weight`, but it also counts a seat's absence, when others can still change its objective."""
        return self.sample_weight if self.present is None else self.played.to(self.reward.dtype) / self._steps

    def balance_states(self, power: float) -> None:
        """Make each step's weight proportional to its state's count to the power −`power`. It needs a table."""
        counts = self.processes.sum(self.visits)
        weights = counts.clamp_min(1) ** -power
        self.sample_weight = self.read(weights / (weights * counts).sum(2, keepdim=True)) * self.valid

    def fill_absence(self, advantage: Tensor, value: Tensor, reward: Tensor) -> Tensor:
        """While a seat is away, its advantage is the discounted return that awaits it, less the mean of that."""
        if self.present is None:
            return advantage
        acted = self._acted
        if self._turns is not None:
            reward = reward + self.gamma * self._turns.beyond_cut(value)
        ahead = gae(torch.where(acted, value + advantage, reward), acted | self.done, self.gamma, 1)
        away, has_acted = self.played & ~acted, self.episodes.sum_until(acted.long()) > 0
        advantage = advantage * acted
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

    def less_baseline(self, x: Tensor) -> Tensor:
        """Subtract the mean over the other episodes that are still running at that step. It stays differentiable."""
        x, running = x * self.valid, self.valid.to(x.dtype)
        return x - (self._over_episodes(x) - x) / (self._over_episodes(running) - 1).clamp_min(1)

    def _span(self, turns: Turns) -> None:
        self._turns, self.unfinished = turns, self.valid & turns.unfinished
        self.terminated, self.discount = turns.at_end(self.terminated), self.gamma ** turns.steps.to(self.reward.dtype)
        self.valid = self.valid & ~turns.unfinished

    def _over_episodes(self, x: Tensor) -> Tensor:
        local, steps = x.sum(2, keepdim=True), x.shape[-1]
        if self.processes.size == 1:
            return local
        # Another process's episodes may have lasted longer.
        longest = int(self.processes.concatenate(torch.tensor([steps], device=x.device), 0).max())
        return self.processes.linked_sum(pad(local, (0, longest - steps)))[..., :steps]

    def _total(self, x: Tensor) -> Tensor:
        return self.processes.sum(x.sum((2, 3), keepdim=True))

    def _mean_over(self, steps: Tensor, x: Tensor) -> Tensor:
        return self._total(x * steps) / self._total(steps).clamp_min(1)

    def _per_seat(self, column: Tensor) -> Tensor:
        return take_seats(column, self.seats, axis=3).movedim(3, 1).contiguous()

    def _step(self, part: TensorDictBase, when: int) -> Step:
        if self._tabulated:
            return every_state(self.game, self.seats, len(part))

        def by_agent(column: Tensor) -> Tensor:
            return column.flatten(1, 2).flatten(3).transpose(1, 2)

        step = Step(by_agent(part["agents", "observation"]), self.seats)
        if step.observations.dtype == torch.uint8:
            step.unpack = self.game.unpack
        if (legal := part.get(("agents", "action_mask"), None)) is not None:
            step.legal = take_seats(by_agent(legal), self.seats, 1)
        if (context := context_of(part.get(memory_key(self.seats), {}))) is not None:
            step.context = by_agent(context)
        if self._reads_state:
            step.global_state = part["global_state"].flatten(1, 2)[:, None]
        if (horizon := self.game.horizon) is not None:
            step.clock = 2 * part["step_count"].flatten(1, 2)[:, None].to(self.reward.dtype) / horizon - 1
        # The function must not refer to this rollout or its step, or a cycle would keep the batch in memory.
        history, first = replace(self.now if when else step), self.step_count == 0
        memory, observes = self.batch.get(memory_key(self.seats), {}), self.observes
        if observes is not None:
            first = first | self._per_seat(self.batch["agents", "is_new"])

        def recall(network: Network, weights: Tensor) -> Tensor:
            start = memory[network.name][:, :, 0].transpose(1, 2) if network.name in memory else None
            return network.states(history, first, weights, start, observes)[when]

        step.memory = recall
        return step


def _table_rows(part: TensorDictBase) -> Tensor:
    """Each step's row of the state table, `[seed, 1, env × time]`."""
    return part["table_row"].reshape(len(part), 1, -1)  # type: ignore[no-any-return]


def every_state(game: Game, seats: tuple[int, ...], seeds: int) -> Step:
    """The states of a finite game as the samples of a step."""
    table = state_table(game)
    step = Step(table.observations.flatten(2).transpose(0, 1).expand(seeds, -1, -1, -1), seats)
    if table.legal is not None:
        step.legal = take_seats(table.legal.transpose(0, 1).expand(seeds, -1, -1, -1), seats, 1)
    return step
