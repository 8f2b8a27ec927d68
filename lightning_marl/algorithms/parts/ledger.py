"""Who may pay whom, and how much. Givers and recipients are indices into the learned seats."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from lightning_marl.algorithms.base import Metrics
from lightning_marl.algorithms.episodic import EpisodeLearner
from lightning_marl.algorithms.parts.rollout import Rollout
from lightning_marl.envs.episodes import align
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.functional.seats import other_seats


class Ledger(nn.Module):
    """Nobody pays themselves, and an agent that cannot give pays nobody.

    Args:
        givers: the agents that can give; by default those that the game names, or else all.
        shown: whether agents see their running totals; by default as the game says.
    """

    def __init__(self, learner: EpisodeLearner, givers: Sequence[int] | None, shown: bool | None) -> None:
        super().__init__()
        game, seats = learner.game, len(learner.seats)
        if seats < 2:
            raise ConfigError("gifts need two or more learning agents. Use pg or actor_critic.")
        for giver in givers or ():
            if giver >= game.num_agents:
                raise OptionError("givers", f"cannot include {giver}: the agents are 0 to {game.num_agents - 1}.")
            if giver not in learner.own_seats:
                raise OptionError("givers", f"cannot include {giver}, which is an opponent.")
        chosen = (game.givers or learner.seats) if givers is None else givers
        gives = torch.tensor([seat in chosen and seat in learner.own_seats for seat in learner.seats])
        if not gives.any():
            raise OptionError(
                "givers", "must name an agent that this method plays. For no gifts, use pg or actor_critic."
            )
        self._reward_unit = [learner.reward_unit]  # In a list it is no child, which a checkpoint would hold twice.
        self.shown = game.shows_gifts if shown is None else shown
        self.allowed: Tensor = nn.Buffer(gives[:, None] & ~torch.eye(seats, dtype=torch.bool), persistent=False)
        self._others: Tensor = nn.Buffer(other_seats(range(seats), seats), persistent=False)

    @property
    def context_size(self) -> int:
        return self._others.shape[1] if self.shown else 0

    def in_game_units(self, gifts: Tensor) -> Tensor:
        """Gifts are reckoned in the unit of the learners' scaled rewards."""
        return self._reward_unit[0].in_game_units(gifts)

    def metrics(self, played: Rollout, gifts: Tensor) -> Metrics:
        paid = self.in_game_units(played.per_episode(gifts.detach()))
        return {"train/given": paid.sum(2), "train/received": paid.sum(1)}

    def payable(self, played: Rollout, gifts: Tensor) -> Tensor:
        """`gifts` `[seed, giver, recipient, env, time]`, but for those of a giver that observes nothing."""
        return gifts if played.observes is None else gifts * played.observes[:, :, None]

    def to_others(self, gifts: Tensor) -> Tensor:
        """`[..., giver, recipient]` without each giver's own entry."""
        return gifts.gather(-1, self._others.expand(*gifts.shape[:-1], -1))


class GiftNetwork(Ledger):
    """A network per giver, on its own input and the others' actions of the same step.

    Args:
        group_actions: a giver sees only the group of each action; by default if the game has groups.
    """

    def __init__(
        self,
        learner: EpisodeLearner,
        givers: Sequence[int] | None,
        shown: bool | None,
        hidden: Sequence[int],
        max_gift: float,
        group_actions: bool | None,
    ) -> None:
        super().__init__(learner, givers, shown)
        game, seats, self.max_gift = learner.game, len(learner.seats), max_gift
        groups: Sequence[int] = range(game.action_size)
        if game.action_groups and group_actions is not False:
            groups = game.action_groups
        self._codes: Tensor = nn.Buffer(torch.eye(max(groups) + 1)[list(groups)], persistent=False)
        self._watched: Tensor = nn.Buffer(other_seats(learner.seats, game.num_agents), persistent=False)
        inputs = {"context": self.context_size, "extra": (game.num_agents - 1) * self._codes.shape[1]}
        self.network = learner.networks.built_in("gifts", seats, seats, hidden=hidden, last_bias=False, **inputs)

    def forward(self, inputs: Tensor, joint_action: Tensor) -> Tensor:
        """Logits `[seed, giver, recipient, sample]`, from `[seed, giver, sample, ...]` and `[seed, sample, agent]`."""
        watched = embedding(joint_action[:, :, self._watched], self._codes).flatten(3).transpose(1, 2)
        return self.network.forward(inputs, watched).mT

    def logits(self, played: Rollout) -> Tensor:
        """`[seed, giver, recipient, env, time]`."""
        logits = self.forward(played.per_step(played.now.observation), played.batch["agents", "action"].flatten(1, 2))
        return torch.unflatten(logits, -1, played.done.shape[2:])

    def amounts(self, logits: Tensor) -> Tensor:
        return self.max_gift * logits.sigmoid() * align(self.allowed, logits[0])


class GiftChoices(Ledger):
    """Choice c plays move c mod `moves`, and bit k of ⌊c / `moves`⌋ gives `size` to the k-th other agent."""

    def __init__(self, learner: EpisodeLearner, givers: Sequence[int] | None, shown: bool | None, size: float) -> None:
        super().__init__(learner, givers, shown)
        seats, moves = len(learner.seats), learner.game.action_size
        self.moves, self.size, self.choices = moves, size, moves * 2 ** (seats - 1)
        bits = (torch.arange(self.choices)[:, None] // moves >> torch.arange(seats - 1)) % 2
        receives = bits.new_zeros(seats, self.choices, seats)
        receives.scatter_(2, self._others[:, None].expand(-1, self.choices, -1), bits.expand(seats, -1, -1))
        self._receives: Tensor = nn.Buffer(receives.flatten(0, 1).to(torch.get_default_dtype()), persistent=False)
        self._first_row: Tensor = nn.Buffer(torch.arange(seats) * self.choices, persistent=False)
        self._open: Tensor = nn.Buffer(self.allowed.any(1, keepdim=True) | ~bits.any(1), persistent=False)

    def gifts(self, choice: Tensor) -> Tensor:
        """The gifts `[..., giver, recipient]` that the choices `[..., giver]` pay."""
        return self.size * embedding(choice + self._first_row, self._receives)

    def legal_choices(self, legal: Tensor | None) -> Tensor:
        """The legal choices, given the legal moves `[..., giver, move]`, or None if every move is legal."""
        return self._open if legal is None else self._open & legal.tile(self.choices // self.moves)
