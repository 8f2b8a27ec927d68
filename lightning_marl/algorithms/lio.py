"""Learning to Incentivize Others (Yang et al. 2020).

The update runs on pairs (giver, recipient). A copy of the recipient's policy, or the giver's model of it, takes the
recipient's learning step, which is differentiable in that giver's gifts alone. One backward pass then gives each giver
the gradient of its own objective, and of nobody else's.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.parts.adaptive_cost import AdaptiveCost
from lightning_marl.algorithms.parts.episodes import WholeEpisodes
from lightning_marl.algorithms.parts.gift_policies import LearnedGifts
from lightning_marl.algorithms.parts.giving import GivingLearner
from lightning_marl.algorithms.parts.optimisation import adam, apply_gradients, descend
from lightning_marl.data.collector import Collector
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.options import CountOrZero, Fraction, LayerSize, LearningRate, NonNegative, Positive, validated

Cost = Literal["separate", "joint", "chain_rule"]


class LIO(GivingLearner):
    """Each agent learns what to pay the others, by differentiating its own return through their learning step.

    Args:
        gift_lr: the gift networks' learning rate.
        gift_optimizer: their optimiser.
        gift_hidden: their hidden layer sizes.
        max_gift: the most that one agent can pay another in a step.
        group_actions: givers see only the group of each action; by default where the game has groups.
        cost: how a giver pays. `separate`: a second optimiser lowers its gifts. `joint`: their cost joins its
            objective. `chain_rule`: they are deducted from its reward, and it differentiates through its own step too.
        cost_lr: the learning rate of the separate optimiser.
        cost_coef: the weight of the joint cost.
        cost_norm: the joint cost counts discounted fractions of `max_gift` (`l1`), or their squares (`l2`).
        adapt_cost_every: at this interval, raise each seed's cost_coef if its collective return has risen, and
            lower it if not; 0 never does.
        adapt_cost_by: the size of that change; by default the interval over the run's first `max_steps`.
        outer_baseline: as inner_baseline, for the givers' objective.
        outer_epsilon: score the second batch by the ε-mixed policies that played it, which is unbiased.
        decentralized: givers never read the others' weights, and differentiate through models fitted to their play.
        model_lr: the learning rate of those models, under Adam.
    """

    schedulable: tuple[str, ...] = (*GivingLearner.schedulable, "gift_lr", "cost_lr", "cost_coef")

    @validated
    def __init__(
        self,
        game: Game,
        *,
        gift_lr: LearningRate = 0.001,
        gift_optimizer: Literal["adam", "sgd"] = "adam",
        gift_hidden: Sequence[LayerSize] = (64, 16),
        max_gift: Positive = 2.0,
        group_actions: bool | None = None,
        cost: Cost = "separate",
        cost_lr: LearningRate = 0.0001,
        cost_coef: NonNegative = 0.0,
        cost_norm: Literal["l1", "l2"] = "l1",
        adapt_cost_every: CountOrZero = 0,
        adapt_cost_by: Fraction | None = None,
        outer_baseline: bool = True,
        outer_epsilon: bool = True,
        decentralized: bool = False,
        model_lr: LearningRate = 0.001,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        if decentralized and self.actor_critic:
            raise OptionError("decentralized", "cannot be combined with actor_critic: givers do not model critics.")
        if decentralized and cost == "chain_rule":
            raise OptionError("cost", "cannot be 'chain_rule' when decentralized. Use 'separate' or 'joint'.")
        if cost != "joint":  # only the joint cost can be squared or adapted
            cost_norm, adapt_cost_every = "l1", 0
        if adapt_cost_every:
            if cost_coef > 1:
                raise OptionError("cost_coef", f"must be from 0 to 1 when it adapts; got {cost_coef}.")
            self.schedulable = tuple(name for name in self.schedulable if name != "cost_coef")
        self.gift_lr, self.cost_lr, self.model_lr = gift_lr, cost_lr, model_lr
        self.cost, self.cost_coef, self.cost_norm = cost, cost_coef, cost_norm
        self.adapt_cost_every, self.adapt_cost_by = adapt_cost_every, adapt_cost_by
        self.outer_baseline, self.outer_epsilon = outer_baseline, outer_epsilon

        seats = range(len(self.seats))
        pairs = [(giver, other) for other in seats for giver in seats if giver != other or cost == "chain_rule"]
        self._recipients = tuple(recipient for _, recipient in pairs)
        self._pairs: Tensor = nn.Buffer(torch.tensor(pairs).T.contiguous(), persistent=False)
        self._own_pairs: Tensor = nn.Buffer(torch.tensor(seats)[:, None] == self._pairs[0], persistent=False)

        self.gifts = self.gift_network(gift_hidden, max_gift, group_actions)
        self.build(self.gifts.context_size)
        optimizer: Any = adam if gift_optimizer == "adam" else torch.optim.SGD
        self.gift_optimizer = optimizer(self.gifts.parameters())
        self.cost_optimizer = optimizer(self.gifts.parameters()) if cost == "separate" else None
        self.adaptive_cost = AdaptiveCost(len(self.seeds), self.cost_coef) if adapt_cost_every else None
        self.models = None
        if decentralized:
            self.models = self.network("models", game.action_size, self.gifts.context_size, copies=len(pairs))
            self.model_optimizer = adam(self.models.parameters())

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if self.cost != "separate":
            unused["cost_lr"] = "cost is not 'separate'"
        if self.cost != "joint":
            names = "cost_coef", "cost_norm", "adapt_cost_every", "adapt_cost_by"
            unused |= dict.fromkeys(names, "cost is not 'joint'")
        elif not self.adapt_cost_every:
            unused["adapt_cost_by"] = "adapt_cost_every is 0"
        if self.models is None:
            unused["model_lr"] = "decentralized is false"
        if self.game.action_groups is None:
            unused["group_actions"] = "the game does not group its actions"
        return unused

    def acting(self, greedy: bool, epsilon: float) -> LearnedGifts:
        return LearnedGifts(self.actor, self.seats, greedy, epsilon, self.gifts)

    def load_weights(self, source: Algorithm, rows: list[int]) -> list[str]:
        # The adaptive cost is not a network, so a new run starts it from its own cost_coef.
        adaptive_cost, self.adaptive_cost = self.adaptive_cost, None
        try:
            return super().load_weights(source, rows)
        finally:
            self.adaptive_cost = adaptive_cost

    def update(self, batch: TensorDictBase) -> Metrics:
        first, first_by_pair = self._by_seat_and_by_pair(batch)
        metrics = self._fit_models(first_by_pair)
        shares = self._shares(first)
        gifts = self.gifts.max_gift * shares
        reward = first.reward + self._balance(gifts.detach())

        taught, step_metrics = self.teach(first_by_pair, gifts)
        if self.models is None:
            copies = len(self._recipients) // len(self.seats)
            updated, step_metrics = taught.detach()[:, ::copies], {k: v[:, ::copies] for k, v in step_metrics.items()}
        else:
            credit = self.credit(first, reward, self.inner_baseline)
            updated, step_metrics = self.stepped(first, self.actor.weights, credit)
        metrics |= step_metrics | self.fit_critic(first, reward) | self.gift_metrics(first, gifts)

        updated_policy = self.acting(False, self.epsilon)
        updated_policy.weights = updated
        second, second_by_pair = self._by_seat_and_by_pair(self.collect(updated_policy))
        metrics |= self._step_gifts(self.outer_loss(second, second_by_pair, taught), self._cost(first, shares))
        self._fit_models(second_by_pair)
        self.actor.weights.data.copy_(updated)
        return metrics | self._adapt_cost()

    def teach(self, first_by_pair: WholeEpisodes, gifts: Tensor) -> tuple[Tensor, Metrics]:
        """Each pair's recipient after its step, `[seed, pair, weight]`, differentiable in that giver's gifts."""
        giver, recipient = self._pairs
        own = gifts[:, giver, recipient]
        if self.cost == "chain_rule":
            own = own - (giver == recipient)[:, None, None] * gifts.sum(2)[:, giver]
        # A decentralised giver does not know what third parties pay.
        rest = self._balance(gifts.detach())[:, recipient] - own.detach() if self.models is None else 0
        credit = self.credit(first_by_pair, first_by_pair.reward + rest + own, self.inner_baseline, recipient)
        weights = self.actor.weights[:, recipient] if self.models is None else self.models.weights
        return self.stepped(first_by_pair, weights, credit)

    def outer_loss(self, second: WholeEpisodes, second_by_pair: WholeEpisodes, taught: Tensor) -> Tensor:
        """This process's part of each giver's loss on the second batch, `[seed, giver]`."""
        with torch.no_grad():
            reward = second.reward
            if self.cost == "chain_rule":
                reward = reward + self._balance(self.gifts.max_gift * self._shares(second))
            credit = self.credit(second, reward, self.outer_baseline)
        log_prob, _ = second_by_pair.scores(self.actor, taught, self.epsilon * self.outer_epsilon)
        by_pair: Tensor = -second_by_pair.total(log_prob * credit[:, self._pairs[0]])
        return (by_pair[:, None] * self._own_pairs).sum(-1)

    def _by_seat_and_by_pair(self, batch: TensorDictBase) -> tuple[WholeEpisodes, WholeEpisodes]:
        by_seat = WholeEpisodes(batch, self)
        if len(self._recipients) == len(self.seats):
            return by_seat, by_seat
        return by_seat, WholeEpisodes(batch, self, self._recipients)

    def _shares(self, played: WholeEpisodes) -> Tensor:
        logits = self.gifts.forward(played.now.per_sample(), played.joint_action)
        return self.gifts.shares(logits).view(*logits.shape[:3], *played.valid.shape[2:])

    def _balance(self, gifts: Tensor) -> Tensor:
        """What gifts add to each agent's reward."""
        return gifts.sum(1) - gifts.sum(2) if self.cost == "chain_rule" else gifts.sum(1)

    def _cost(self, played: WholeEpisodes, shares: Tensor) -> Tensor:
        paid = shares.square() if self.cost_norm == "l2" else shares * played.discounts(self.gamma)
        return played.total(paid.sum(2))

    def _step_gifts(self, loss: Tensor, cost: Tensor) -> Metrics:
        weights, objective = self.gifts.network.weights, loss
        if self.cost == "joint":
            objective = loss + (self.adaptive_cost.weight[:, None] if self.adaptive_cost else self.cost_coef) * cost
        gradient = self.processes.gradient(objective.sum(), weights)
        steps = [(self.gift_optimizer, [gradient], self.gift_lr)]
        if self.cost_optimizer:  # Both gradients are taken before any weight moves.
            steps.append((self.cost_optimizer, [self.processes.gradient(cost.sum(), weights)], self.cost_lr))
        for step in steps:
            apply_gradients(*step)
        losses = {"loss/gift": loss * self.processes.size, "loss/gift_cost": cost * self.processes.size}
        return losses | {"optim/gift_grad_norm": gradient.norm(dim=-1)}

    def _fit_models(self, played: WholeEpisodes) -> Metrics:
        if self.models is None:
            return {}
        loss = -(played.scores(self.models)[0] * played.sample_weight).sum((2, 3)) * self.processes.size
        descend(self.model_optimizer, loss, self.model_lr, None, self.processes)
        return {"loss/models": loss.mean(1)}

    def _adapt_cost(self) -> Metrics:
        if self.adaptive_cost is None:
            return {}
        if self.iteration == 0:  # kept in the checkpoint, so that extending the run does not change it
            by = self.adapt_cost_by
            self.adaptive_cost.step.fill_(self.adapt_cost_every / self.collector.batches if by is None else by)
        used = self.adaptive_cost.weight.clone()
        if (self.iteration + 1) % self.adapt_cost_every == 0:
            # Every process plays the same episodes, so all make the same change.
            players, key = [self.policy(), *self.opponents], ("adapt cost", self.iteration)
            collector = Collector(self.game, lambda: players, self.seeds, self.num_envs, key=key)
            batch = collector.collect()
            collector.shutdown()
            self.adaptive_cost.adapt(batch["next", "agents", "reward"].flatten(1).sum(1) / batch.shape[1])
        return {"schedule/cost_coef": used}
