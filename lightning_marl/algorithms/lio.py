"""Learning to Incentivize Others (Yang et al. 2020).

The update runs on pairs (giver, pupil): a copy of the pupil's policy, or the giver's model of it, takes the pupil's
learning step with a graph to that giver's gifts alone. One backward pass then gives each giver the gradient of its
own objective, and of nobody else's.
"""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from lightning_marl import checks
from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.parts.adaptive_cost import AdaptiveCost
from lightning_marl.algorithms.parts.episodes import WholeEpisodes
from lightning_marl.algorithms.parts.gift_policies import LearnedGifts
from lightning_marl.algorithms.parts.giving import GivingLearner
from lightning_marl.algorithms.parts.optimisation import adam, descend
from lightning_marl.data.collector import Collector
from lightning_marl.envs.game import Game
from lightning_marl.errors import OptionError
from lightning_marl.policies.policy import Policy

Cost = Literal["separate", "joint", "chain_rule"]
OPTIMIZERS = {"adam": adam, "sgd": torch.optim.SGD}


class LIO(GivingLearner):
    """Each agent learns what to pay the others, by differentiating its own return through their learning step.

    Args:
        gift_lr: the gift networks' rate.
        gift_optimizer: their optimiser.
        gift_hidden: their hidden widths.
        max_gift: the most that one agent can pay another in a step.
        group_actions: givers see only the group of each action; by default where the game has groups.
        cost: how a giver pays. `separate`: a second optimiser lowers its gifts. `joint`: their cost joins its
            objective. `chain_rule`: they are deducted from its reward, and it differentiates through its own step too.
        cost_lr: the rate of the separate optimiser.
        cost_coef: the weight of the joint cost.
        cost_norm: of the joint cost: discounted shares of `max_gift` (`l1`), or their squares (`l2`).
        adapt_cost_every: at this interval, raise each seed's cost_coef if its collective return has risen, and
            lower it if not; 0 never does.
        adapt_cost_by: the size of that change; by default the interval over the run's first `max_steps`.
        outer_baseline: as inner_baseline, for the givers' objective.
        outer_epsilon: score the second batch by the ε-mixed policies that played it, which is unbiased.
        decentralized: givers never read the others' weights, and differentiate through models fitted to their play.
        model_lr: the Adam rate of those models.
    """

    schedulable = ("lr", "critic_lr", "entropy_coef", "epsilon", "gift_lr", "cost_lr", "cost_coef")

    def __init__(
        self,
        game: Game,
        *,
        gift_lr: float = 0.001,
        gift_optimizer: Literal["adam", "sgd"] = "adam",
        gift_hidden: Sequence[int] = (64, 16),
        max_gift: float = 2.0,
        group_actions: bool | None = None,
        cost: Cost = "separate",
        cost_lr: float = 0.0001,
        cost_coef: float = 0.0,
        cost_norm: Literal["l1", "l2"] = "l1",
        adapt_cost_every: int = 0,
        adapt_cost_by: float | None = None,
        outer_baseline: bool = True,
        outer_epsilon: bool = True,
        decentralized: bool = False,
        model_lr: float = 0.001,
        **kwargs: Any,
    ) -> None:
        super().__init__(game, **kwargs)
        self.gift_lr, self.cost_lr = checks.rate("gift_lr", gift_lr), checks.rate("cost_lr", cost_lr)
        self.cost, self.cost_coef = (
            checks.choice("cost", cost, get_args(Cost)),
            checks.number("cost_coef", cost_coef, 0),
        )
        self.cost_norm = checks.choice("cost_norm", cost_norm, ("l1", "l2"))
        self.adapt_cost_every = checks.count("adapt_cost_every", adapt_cost_every, low=0)
        self.adapt_cost_by = None if adapt_cost_by is None else checks.number("adapt_cost_by", adapt_cost_by, 0, 1)
        self.outer_baseline = checks.flag("outer_baseline", outer_baseline)
        self.outer_epsilon = checks.flag("outer_epsilon", outer_epsilon)
        self.model_lr = checks.rate("model_lr", model_lr)
        self._refuse_idle_options(checks.flag("decentralized", decentralized))

        seats = range(len(self.seats))
        pairs = [(giver, pupil) for pupil in seats for giver in seats if giver != pupil or cost == "chain_rule"]
        self._pupils = tuple(pupil for _, pupil in pairs)
        self._pairs: Tensor = nn.Buffer(torch.tensor(pairs).T.contiguous(), persistent=False)
        self._own_pairs: Tensor = nn.Buffer(torch.tensor(seats)[:, None] == self._pairs[0], persistent=False)

        self.gifts = self.gift_network(gift_hidden, max_gift, group_actions)
        self.build(self.gifts.context_width)
        optimizer: Any = OPTIMIZERS[checks.choice("gift_optimizer", gift_optimizer, OPTIMIZERS)]
        self.gift_optimizer = optimizer(self.gifts.parameters())
        self.cost_optimizer = optimizer(self.gifts.parameters()) if cost == "separate" else None
        self.adaptive_cost = AdaptiveCost(len(self.seeds), self.cost_coef) if adapt_cost_every else None
        self.models = None
        if decentralized:
            self.models = self.network("models", game.action_size, self.gifts.context_width, copies=len(pairs))
            self.model_optimizer = adam(self.models.parameters())

    def acting(self, greedy: bool, epsilon: float, weights: Tensor | None = None) -> Policy:
        return LearnedGifts(self.actor, self.seats, greedy, epsilon, self.gifts, weights)

    def load_weights(self, source: Algorithm, rows: list[int]) -> list[str]:
        # The adaptive cost is no network: a new run starts it from its own cost_coef.
        adaptive_cost, self.adaptive_cost = self.adaptive_cost, None
        try:
            return super().load_weights(source, rows)
        finally:
            self.adaptive_cost = adaptive_cost

    def update(self, batch: TensorDictBase) -> Metrics:
        first, lessons = self._by_seat_and_by_pair(batch)
        metrics = self._fit_models(lessons)
        shares = self._shares(first)
        gifts = self.gifts.max_gift * shares
        reward = first.reward + self._balance(gifts.detach())

        taught, step_metrics = self.teach(lessons, gifts)
        if self.models is None:
            copies = len(self._pupils) // len(self.seats)
            following, step_metrics = taught.detach()[:, ::copies], {k: v[:, ::copies] for k, v in step_metrics.items()}
        else:
            credit = self.credit(first, reward, self.inner_baseline)
            following, step_metrics = self.stepped(first, self.actor.weights, credit)
        metrics |= step_metrics | self.fit_critic(first, reward) | self.gift_metrics(first, gifts)

        second, results = self._by_seat_and_by_pair(self.collect(self.acting(False, self.epsilon, following)))
        metrics |= self._step_gifts(self.outer_loss(second, results, taught), self._cost(first, shares))
        self._fit_models(results)
        self.actor.weights.data.copy_(following)
        return metrics | self._adapt_cost()

    def teach(self, lessons: WholeEpisodes, gifts: Tensor) -> tuple[Tensor, Metrics]:
        """Each pair's pupil after its learning step, `[seed, pair, weight]`, with a graph to that giver's gifts."""
        giver, pupil = self._pairs
        own = gifts[:, giver, pupil]
        if self.cost == "chain_rule":
            own = own - (giver == pupil)[:, None, None] * gifts.sum(2)[:, giver]
        # A decentralised giver does not know what third parties pay.
        rest = self._balance(gifts.detach())[:, pupil] - own.detach() if self.models is None else 0
        credit = self.credit(lessons, lessons.reward + rest + own, self.inner_baseline, pupil)
        return self.stepped(
            lessons, self.actor.weights[:, pupil] if self.models is None else self.models.weights, credit
        )

    def outer_loss(self, second: WholeEpisodes, results: WholeEpisodes, taught: Tensor) -> Tensor:
        """This process's part of each giver's loss on the second batch, `[seed, giver]`."""
        with torch.no_grad():
            reward = second.reward
            if self.cost == "chain_rule":
                reward = reward + self._balance(self.gifts.max_gift * self._shares(second))
            credit = self.credit(second, reward, self.outer_baseline)
        log_prob, _ = results.scores(self.actor, taught, self.epsilon * self.outer_epsilon)
        by_pair: Tensor = -results.total(log_prob * credit[:, self._pairs[0]])
        return (by_pair[:, None] * self._own_pairs).sum(-1)

    def _by_seat_and_by_pair(self, batch: TensorDictBase) -> tuple[WholeEpisodes, WholeEpisodes]:
        by_seat = self.episodes(batch)
        return by_seat, by_seat if len(self._pupils) == len(self.seats) else self.episodes(batch, self._pupils)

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
        steps = [(self.gift_optimizer, self.gift_lr, objective)]
        steps += [(self.cost_optimizer, self.cost_lr, cost)] if self.cost_optimizer else []
        # Every gradient is taken before any weight moves.
        gradients = [torch.autograd.grad(each.sum(), weights, retain_graph=True)[0] for *_, each in steps]
        gradients = [self.processes.sum(local) for local in gradients]
        for (optimizer, rate, _), gradient in zip(steps, gradients, strict=True):
            weights.grad, optimizer.param_groups[0]["lr"] = gradient, rate
            optimizer.step()
        losses = {"loss/gift": loss * self.processes.size, "loss/gift_cost": cost * self.processes.size}
        return losses | {"optim/gift_grad_norm": gradients[0].norm(dim=-1)}

    def _fit_models(self, played: WholeEpisodes) -> Metrics:
        if self.models is None:
            return {}
        loss = -(played.scores(self.models)[0] * played.share).sum((2, 3)) * self.processes.size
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
            # Every process plays the same episodes, so all reach the same verdict.
            players, key = [self.policy(), *self.opponents], ("adapt cost", self.iteration)
            collector = Collector(self.game, lambda: players, self.seeds, self.num_envs, key=key)
            batch = collector.collect()
            collector.shutdown()
            self.adaptive_cost.adapt(batch["next", "agents", "reward"].flatten(1).sum(1) / batch.shape[1])
        return {"schedule/cost_coef": used}

    @property
    def _copies_per_agent(self) -> int:
        return 3 * len(self._pupils) // len(self.seats) + 1

    def _refuse_idle_options(self, decentralized: bool) -> None:
        if self.cost != "separate":
            self.refuse_changed("unless cost is 'separate'", cost_lr=self.cost_lr)
            self.unschedulable("cost_lr")
        if self.cost != "joint":
            joint = {"cost_coef": self.cost_coef, "cost_norm": self.cost_norm}
            self.refuse_changed("unless cost is 'joint'", adapt_cost_every=self.adapt_cost_every, **joint)
        if self.cost != "joint" or self.adapt_cost_every:
            self.unschedulable("cost_coef")
        if self.adapt_cost_every:
            checks.number("cost_coef", self.cost_coef, 0, 1)
        else:
            self.refuse_changed("while adapt_cost_every is 0", adapt_cost_by=self.adapt_cost_by)
        if not decentralized:
            self.refuse_changed("unless decentralized is true", model_lr=self.model_lr)
        elif self.actor_critic:
            raise OptionError(
                "decentralized", "cannot be combined with actor_critic: a giver has no model of a critic."
            )
        elif self.cost == "chain_rule":
            raise OptionError("cost", "cannot be 'chain_rule' when decentralized. Use 'separate' or 'joint'.")
