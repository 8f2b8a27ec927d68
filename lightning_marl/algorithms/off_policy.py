"""What the replay methods share: the buffer, prefill, reward modes, curiosity and rounds of updates."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any, Literal, get_args

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lightning_marl import checks
from lightning_marl.adapters.external import ExternalGame
from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.parts.bonus import Kind, Novelty
from lightning_marl.algorithms.parts.optimisation import adam, descend, soft_update, target_of
from lightning_marl.algorithms.parts.policy_metrics import fixed_inputs, mean_actions
from lightning_marl.algorithms.parts.rewards import Mode, StoredRewards
from lightning_marl.data.footprint import sample_bytes
from lightning_marl.data.replay_buffer import ReplayBuffer, Rows, Transitions
from lightning_marl.envs.game import Box, Game
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.functional.capacity import require_memory
from lightning_marl.functional.streams import Stream
from lightning_marl.networks.architectures import mlp
from lightning_marl.networks.curiosity import PRIMES
from lightning_marl.networks.layers import ACTIVATIONS, Activation, Dropout
from lightning_marl.networks.network import Network
from lightning_marl.networks.normaliser import Normaliser
from lightning_marl.policies.combined import Colleagues
from lightning_marl.policies.exploration import Head, Prefill
from lightning_marl.policies.policy import Policy, take_seats

CURIOSITY_CLIP = 0.5
MAX_BUFFER = 2**24  # float32 noise cannot tell more rows apart


class OffPolicy(Algorithm):
    """Stores each batch, then runs rounds of `learn` on uniform samples of the buffer.

    Args:
        gamma: the discount; by default the game's own.
        tau: the rate at which target networks follow, per round.
        hidden: the hidden widths of every network.
        activation: of the hidden layers.
        dropout: the share of hidden units dropped when a network is trained.
        input_norm: `batch` standardises observations by running statistics of the sampled batches.
        grad_clip: the largest norm of each network's gradient; null for no limit.
        num_envs: copies of the game per seed, over all processes.
        rollout_steps: steps per copy and iteration.
        updates_per_step: rounds of updates per iteration.
        batch_size: rows per round, over all processes.
        buffer_size: rows kept per seed, over all processes.
        warmup_frames: frames to collect before the first update, rounded up to whole iterations.
        warmup_policy: who collects them: uniform legal actions, action 0 or zeros, or the untrained policy.
        reward_mode: store the game's reward (`dense`), its sum at intervals (`sparse`), or 0 (`none`).
        sparse_every: the interval of sparse rewards, in steps.
        standardize_rewards: subtract each agent's mean stored reward and divide by its deviation. This changes
            the best policy if episodes can terminate.
        reward_scale: multiplies the rewards that are learned from, any bonus included.
        curiosity: add a bonus for novelty: forward-model error, random network distillation, or hash counts.
        joint_curiosity: use one module on all agents' data, instead of one per agent.
        curiosity_coef: the bonus is this times the module's score.
        curiosity_lr: the Adam rate of `icm` and `rnd`.
        curiosity_hidden: their hidden width.
        curiosity_features: the width of their representation.
        count_bits: the length of a hash key.
        count_decay: the score is 1 / max(1, this × √visits).
    """

    def __init__(
        self,
        game: Game,
        *,
        seed: int = 0,
        seeds: int = 1,
        opponents: Sequence[Policy] = (),
        gamma: float | None = None,
        tau: float = 0.01,
        hidden: Sequence[int] = (64, 64),
        activation: Activation = "relu",
        dropout: float = 0.0,
        input_norm: Literal["none", "batch"] = "none",
        grad_clip: float | None = 0.5,
        num_envs: int = 40,
        rollout_steps: int = 25,
        updates_per_step: int = 10,
        batch_size: int = 256,
        buffer_size: int = 100_000,
        warmup_frames: int = 0,
        warmup_policy: Literal["random", "noop", "policy"] = "random",
        reward_mode: Mode = "dense",
        sparse_every: int = 25,
        standardize_rewards: bool = False,
        reward_scale: float = 1.0,
        curiosity: Kind = "none",
        joint_curiosity: bool = False,
        curiosity_coef: float = 5.0,
        curiosity_lr: float = 5e-6,
        curiosity_hidden: int = 64,
        curiosity_features: int = 64,
        count_bits: int = 32,
        count_decay: float = 1.0,
    ) -> None:
        super().__init__(game, seed, seeds, opponents, num_envs, checks.count("rollout_steps", rollout_steps))
        self.gamma = checks.number("gamma", game.discount if gamma is None else gamma, 0, 1)
        self.tau = checks.number("tau", tau, 0, 1)
        self.hidden = checks.widths("hidden", hidden)
        self.activation = checks.choice("activation", activation, ACTIVATIONS)
        self.dropout = checks.decay("dropout", dropout)
        if not hidden:
            self.refuse_changed("without hidden layers", activation=activation, dropout=dropout)
        self.grad_clip = None if grad_clip is None else checks.positive("grad_clip", grad_clip)
        self.updates_per_step = checks.count("updates_per_step", updates_per_step)
        self.batch_size = checks.count("batch_size", batch_size)
        self.standardize_rewards = standardize_rewards
        self.reward_scale = checks.positive("reward_scale", reward_scale)
        # Whether the bootstrap needs to know what the other agents would do next.
        self.reads_next_actions = False
        self.critics_each = 1
        self.features = math.prod(game.observation_shape)

        self._frames_per_step = num_envs * rollout_steps
        self.buffer_size = checks.count("buffer_size", buffer_size, max(batch_size, self._frames_per_step))
        self.buffer = ReplayBuffer(Rows(game), buffer_size)
        self.warmup_policy = checks.choice("warmup_policy", warmup_policy, ("random", "noop", "policy"))
        warmup = checks.count("warmup_frames", warmup_frames, low=0)
        self._warmup_steps = math.ceil(max(warmup, batch_size) / self._frames_per_step) if warmup else 0
        if not warmup:
            self.refuse_changed("while warmup_frames is 0", warmup_policy=warmup_policy)
        mode = checks.choice("reward_mode", reward_mode, get_args(Mode))
        self.stored_rewards = StoredRewards(mode, checks.count("sparse_every", sparse_every))
        if mode != "sparse":
            self.refuse_changed("unless reward_mode is 'sparse'", sparse_every=sparse_every)

        checks.choice("curiosity", curiosity, get_args(Kind))
        self.curiosity_coef = checks.number("curiosity_coef", curiosity_coef, 0)
        self.curiosity_lr = checks.rate("curiosity_lr", curiosity_lr)
        if curiosity == "none":
            self.refuse_changed("without curiosity", joint_curiosity=joint_curiosity, curiosity_coef=curiosity_coef)
            self.unschedulable("curiosity_coef")
        if curiosity != "count":
            self.refuse_changed("unless curiosity is 'count'", count_bits=count_bits, count_decay=count_decay)
        if not (learned := curiosity in ("icm", "rnd")):
            widths = {"curiosity_hidden": curiosity_hidden, "curiosity_features": curiosity_features}
            self.refuse_changed("unless curiosity is 'icm' or 'rnd'", curiosity_lr=curiosity_lr, **widths)
        sizes = (
            checks.count("curiosity_hidden", curiosity_hidden, high=checks.MAX_WIDTH),
            checks.count("curiosity_features", curiosity_features, high=checks.MAX_WIDTH),
            checks.count("count_bits", count_bits, high=62),
        )
        tables = 4 * sum(PRIMES) * (1 if joint_curiosity else len(self.seats)) if curiosity == "count" else 0
        self._require_weights_fit((self.features * game.num_agents, *self.hidden), extra_bytes=tables)
        self.novelty: Novelty | None = None
        if curiosity != "none":
            decay, stream = checks.positive("count_decay", count_decay), self.initial_stream("curiosity")
            self.novelty = Novelty(curiosity, game, self.seats, joint_curiosity, sizes, decay, stream)
        self.curiosity_optimizer = adam(self.novelty.parameters()) if self.novelty and learned else None
        # The scores of the latest sampled batch, for callbacks.
        self.latest_novelty: Tensor | None = None

        normalised = checks.choice("input_norm", input_norm, ("none", "batch")) == "batch"
        self.normaliser = Normaliser(seeds, game.num_agents, self.features) if normalised else None
        self.target_normaliser = self.normaliser and target_of(self.normaliser)
        self._dropout: Dropout | None = None

    @abstractmethod
    def learn(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        """One round on all agents' `steps`. `noise` is uniform, `[seed, agent, sample, noise_size]`."""

    @property
    def noise_size(self) -> int:
        return 0

    def update(self, batch: TensorDictBase) -> Metrics:
        rows = self.buffer.rows.pack(batch, self.stored_rewards(batch))
        self.buffer.add(rows)
        if self.novelty:
            self.novelty.visit(self.buffer.rows.unpack(rows), self.processes)
        if self.iteration == 0 and isinstance(self.game, ExternalGame):
            self.check_game(batch)
        first_update = self._first_update
        if self.iteration < first_update:
            return {}
        replay, rounds = self.stream("replay"), defaultdict(list)
        self.start_rounds()
        scaled = self._reward_scaling()
        for k in range(self.updates_per_step):
            steps, noise = self.draw(replay)
            steps, metrics = self._with_bonus(steps, scaled(steps.reward))
            metrics |= self.take_round(steps, noise, (self.iteration - first_update) * self.updates_per_step + k + 1)
            for name, value in metrics.items():
                rounds[name].append(value.detach())
        return {name: torch.stack(values).mean(0) for name, values in rounds.items()}

    def check_length(self, max_steps: int) -> None:
        """Refuse a run that would end before its first update."""
        if 0 < max_steps <= self._first_update:
            problem = (
                f"leaves no update in {max_steps:,} steps of {self._frames_per_step:,} frames. Lower it, or raise "
            )
            problem += f"trainer.max_steps above {self._first_update:,}."
            if self.batch_size > max_steps * self._frames_per_step:
                raise OptionError("batch_size", problem)
            raise OptionError("warmup_frames", problem)
        if max_steps > 0:
            self.check_rounds((max_steps - self._first_update) * self.updates_per_step)

    def check_rounds(self, rounds: int) -> None:
        """Refuse a run whose rounds of updates are too few to change a policy."""

    def check_game(self, batch: TensorDictBase | None = None) -> None:
        """Refuse a game that the method would learn wrongly. Only an external one needs a `batch` to judge by."""

    def start_rounds(self) -> None:
        self._dropout = Dropout(self.dropout, self.stream("dropout")) if self.dropout else None

    def take_round(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        if self.normaliser:
            self.normaliser.track(steps.observation, self.processes)
        if self.reward_scale != 1:
            steps = replace(steps, reward=self.reward_scale * steps.reward)
        return self.learn(steps, noise, round_number)

    @torch.no_grad()
    def publish(self, steps: Transitions, noise: Tensor) -> Tensor:
        """The learned seats' actions on the next observation, for bootstraps. `noise` is all agents'."""
        return self._replayed(self.policy(), steps, noise)

    @property
    def publish_noise_size(self) -> int:
        """What `publish` and `with_opponents` take."""
        return max(policy.noise_size for policy in (self.policy(), *self.opponents))

    def draw(self, stream: Stream) -> tuple[Transitions, Tensor]:
        """This process's part of one round's rows and noise."""
        samples = self.batch_size // self.processes.size
        return self.buffer.sample(stream.uniform(samples)), stream.uniform(
            self.game.num_agents, samples, self.noise_size
        )

    def collecting_policy(self) -> Policy:
        policy = self.exploring_policy()
        if self.iteration < self._warmup_steps and self.warmup_policy != "policy":
            return Prefill(policy, self.game, uniform=self.warmup_policy == "random")
        return policy

    @torch.no_grad()
    def policy_metrics(self) -> Metrics:
        if self.game.discrete:
            return {}
        game, policy = self.game, self.policy()
        metrics: Metrics = {}
        action = self._played_by(policy, *fixed_inputs(game, self.seeds, policy.noise_size), None)
        for seat, own in zip(self.seats, action.unbind(1), strict=True):
            metrics |= mean_actions(f"policy/{game.agents[seat]}/action", game, [seat], own)
        return metrics

    # Pieces for the methods.

    def require_bounded_actions(self) -> None:
        if not all(space.bounded for space in self.game.action_spaces if isinstance(space, Box)):
            raise ConfigError(f"{type(self).__name__} needs bounded actions.")

    def require_others(self) -> None:
        if self.game.num_agents < 2:
            raise ConfigError(f"{type(self).__name__} models the other agents, and this game has only one.")

    def read_next_actions(self) -> None:
        """Declare that the critic's bootstrap takes the other agents' next actions."""
        if any(opponent.initial_memory(1, 1) for opponent in self.opponents):
            raise OptionError("critic", "must replay the opponents' policies, and one has memory. Use 'own'.")
        self.reads_next_actions = True

    def with_opponents(self, own: Tensor, steps: Transitions, noise: Tensor) -> Tensor:
        """Every agent's next action, given the learned seats'. The opponents' is only valid if it is read."""
        joint = self.seated(own, steps.action)
        for opponent in self.opponents if self.reads_next_actions else ():
            joint[:, list(opponent.seats)] = self._replayed(opponent, steps, noise)
        return joint

    def seated(self, own: Tensor, rest: Tensor) -> Tensor:
        """The learned seats' actions, among the other agents' from `rest`."""
        if not self.opponents:
            return own
        joint = rest.clone()
        joint[:, list(self.seats)] = own
        return joint

    def recent(self) -> Transitions:
        """This process's part of the newest `batch_size` rows."""
        return self.buffer.newest(self.batch_size // self.processes.size)

    def network(
        self, name: str, inputs: int, outputs: int, copies: int = 1, last_bound: float | None = None
    ) -> Network:
        """So many networks for each learned seat: all seats' first, then all seats' second."""
        stream = self.initial_stream(name)
        return mlp(inputs, self.hidden, outputs, copies * len(self.seats), stream, self.activation, last_bound)

    def per_critic(self, x: Tensor) -> Tensor:
        """Repeat the seat axis for each of a seat's `critics_each` critics."""
        return x if self.critics_each == 1 else torch.cat([x] * self.critics_each, 1)

    def over_critics(self, combine: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        return reduce(combine, x.chunk(self.critics_each, 1))

    def own(self, x: Tensor) -> Tensor:
        return take_seats(x, self.seats, axis=1)

    def own_terminated(self, steps: Transitions) -> Tensor:
        """`[seed, seat or 1, sample]`."""
        return steps.terminated if steps.present is None else self.own(steps.terminated)

    def where_present(self, x: Tensor, steps: Transitions) -> Tensor:
        """Clear the samples of `[seed, network, sample]` at which a network's seat was absent."""
        if steps.present is None:
            return x
        return x * self.own(steps.present).repeat(1, x.shape[1] // len(self.seats), 1)

    def seen(self, observation: Tensor, by_target: bool = False) -> Tensor:
        """All agents' observations as networks take them."""
        normaliser = (by_target and self.target_normaliser) or self.normaliser
        return observation if normaliser is None else normaliser.forward(observation)

    def head(self, network: Head) -> Head:
        """The network on the learned seats' raw observations, for acting."""
        if self.normaliser is None:
            return network
        normalise = partial(self.normaliser.forward, agents=list(self.seats))
        return lambda observation: network(normalise(observation))

    def trained(self, network: Network, x: Tensor) -> Tensor:
        """A forward pass of the network that is about to be stepped."""
        return network.first_order(x) if self._dropout is None else network.forward(x, dropout=self._dropout)

    def descend(self, optimizer: torch.optim.Optimizer, loss: Tensor, lr: float) -> None:
        descend(optimizer, loss, lr, self.grad_clip, self.processes)

    def move_targets(self, tau: float | None = None) -> None:
        """Every child `target_NAME` follows the child `NAME`."""
        for target, online in self._target_pairs:
            soft_update(target, online, self.tau if tau is None else tau)

    # The base class's hooks.

    def initial_stream(self, network: str) -> Stream:
        return super().initial_stream(self._among_colleagues(network))

    def stream(self, purpose: str) -> Stream:
        return super().stream(self._among_colleagues(purpose))

    def load_weights(self, source: Algorithm, rows: list[int]) -> list[str]:
        loaded = super().load_weights(source, rows)
        self.move_targets(tau=1)
        return loaded

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        checks.divisible("batch_size", self.batch_size, processes)
        row = self.buffer.rows.width * self.game.dtype.itemsize
        per_device = len(self.seeds) / (processes if device.type == "cuda" else 1)
        what = f"a buffer of {self.buffer_size:,} rows of {row:,} bytes for each of {len(self.seeds)} seeds"
        require_memory(int(per_device * self.buffer_size * row), device, what, "Lower buffer_size or seeds.")
        saving = len(self.seeds) * self.buffer_size * row * (2 + (device.type == "cpu"))  # a copy, and its bytes
        require_memory(saving, torch.device("cpu"), f"saving {what}", "Lower buffer_size or seeds.")
        if self.buffer_size > MAX_BUFFER:
            raise OptionError("buffer_size", f"must be at most {MAX_BUFFER:,}; got {self.buffer_size:,}.")
        working = self._frames_per_step * sample_bytes(self.game, False)
        working += self.batch_size * sample_bytes(self.game, False, 6 * sum(self.hidden))
        require_memory(int(per_device * working), device, "an iteration", "Lower seeds, num_envs or batch_size.")

    def setup(self, stage: str) -> None:
        if self.settings is None:  # otherwise `fit` has checked
            self.check_length(self.trainer.max_steps)
            self.check_game()
        super().setup(stage)
        self.buffer.capacity = self.buffer_size // self.processes.size

    def process_state(self) -> dict[str, Any]:
        return {"buffer": self.buffer.state_dict(), "unpaid": self.stored_rewards.unpaid}

    def load_process_state(self, state: dict[str, Any]) -> None:
        self.buffer.load_state_dict(state["buffer"], self.device)
        self.stored_rewards.unpaid = None if self.collector.external else state["unpaid"]  # its episodes start afresh

    def mark_process_state(self) -> Callable[[], None]:
        take_back, unpaid = self.buffer.mark(self._frames_per_step // self.processes.size), self.stored_rewards.unpaid

        def restore() -> None:
            take_back()
            self.stored_rewards.unpaid = unpaid

        return restore if type(self).process_state is OffPolicy.process_state else super().mark_process_state()

    @property
    def _first_update(self) -> int:
        return max(self._warmup_steps, math.ceil(self.batch_size / self._frames_per_step) - 1)

    @cached_property
    def _target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        targets = [(name, child) for name, child in self.named_children() if name.startswith("target_")]
        return [(child, self.get_submodule(name.removeprefix("target_"))) for name, child in targets]

    def _among_colleagues(self, key: str) -> str:
        """Two members of a line-up must not draw the same numbers."""
        return f"{key}/{self.seats[0]}" if any(isinstance(each, Colleagues) for each in self.opponents) else key

    def _replayed(self, policy: Policy, steps: Transitions, noise: Tensor) -> Tensor:
        return self._played_by(policy, steps.next_observation, noise, steps.next_legal)

    def _played_by(self, policy: Policy, observation: Tensor, noise: Tensor, legal: Tensor | None) -> Tensor:
        """A memoryless policy's action vectors, with all tensors laid out as transitions are."""

        def its(x: Tensor) -> Tensor:
            return take_seats(x, policy.seats, axis=1).transpose(1, 2)

        seen = its(observation).unflatten(-1, self.game.observation_shape)
        played = policy.act(seen, None if legal is None else its(legal), {}, its(noise))[0].transpose(1, 2)
        return one_hot(played, self.game.action_size).to(observation) if self.game.discrete else played

    def _reward_scaling(self) -> Callable[[Tensor], Tensor]:
        if not self.standardize_rewards:
            return lambda reward: reward
        mean, square = (self.processes.sum(self.buffer.reward_moments()) / self.processes.size)[..., None]
        deviation = (square - mean.square()).clamp_min(0).sqrt()
        # Rewards that are all alike become 0; dividing their rounding error by 1e-8 would not give that.
        scale = torch.where(deviation > 1e-6 * mean.abs(), 1 / (deviation + 1e-8), 0)
        mean, scale = mean.to(self.game.dtype), scale.to(self.game.dtype)
        return lambda reward: (reward - mean) * scale

    def _with_bonus(self, steps: Transitions, reward: Tensor) -> tuple[Transitions, Metrics]:
        """The steps with only the learned seats' rewards, bonus included. The module scores before it learns."""
        reward = self.own(reward)
        if self.novelty is None:
            return replace(steps, reward=reward), {}
        self.latest_novelty, losses = self.novelty.forward(steps)
        if self.curiosity_optimizer:
            total = torch.stack(list(losses.values())).sum(0)
            descend(self.curiosity_optimizer, total, self.curiosity_lr, CURIOSITY_CLIP, self.processes)
        bonus = self.curiosity_coef * self.latest_novelty
        if steps.present is not None:
            bonus = bonus * self.own(steps.present)
        metrics = {"train/bonus": bonus.mean(-1), "train/abs_reward": reward.abs().mean(-1)}
        return replace(steps, reward=reward + bonus), metrics | {f"loss/{name}": loss for name, loss in losses.items()}
