"""What the replay methods share: the buffer, the warm-up, reward modes, curiosity and rounds of updates."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from tensordict import TensorDictBase
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_marl.adapters.external import ExternalGame
from lightning_marl.algorithms.base import Algorithm, Metrics
from lightning_marl.algorithms.parts.bonus import CuriosityKind, Novelty
from lightning_marl.algorithms.parts.optimisation import adam, descend, soft_update, target_of
from lightning_marl.algorithms.parts.policy_metrics import fixed_inputs, mean_actions
from lightning_marl.algorithms.parts.rewards import RewardMode, StoredRewards
from lightning_marl.data.replay_buffer import ReplayBuffer, Rows, Transitions
from lightning_marl.envs.game import Box, Game
from lightning_marl.errors import ConfigError, OptionError
from lightning_marl.functional.seats import take_seats
from lightning_marl.functional.streams import Stream
from lightning_marl.networks.architectures import mlp
from lightning_marl.networks.layers import Activation, Dropout
from lightning_marl.networks.network import Network
from lightning_marl.networks.normaliser import Normaliser
from lightning_marl.options import (
    Count,
    CountOrZero,
    Decay,
    Fraction,
    LayerSize,
    LearningRate,
    NonNegative,
    Positive,
    validated,
)
from lightning_marl.policies.combined import Colleagues
from lightning_marl.policies.exploration import Prefill
from lightning_marl.policies.policy import Policy

CURIOSITY_CLIP = 0.5
MAX_BUFFER = 2**24  # Rows are sampled with float32 noise, which cannot tell more of them apart.


class OffPolicy(Algorithm):
    """Stores each batch, then runs rounds of `learn` on uniform samples of the buffer.

    Args:
        gamma: the discount; by default the game's own.
        tau: the fraction of the way that target networks move in each round's soft update.
        hidden: the sizes of every network's hidden layers.
        activation: of the hidden layers.
        dropout: the fraction of hidden units dropped when a network is trained.
        input_norm: `batch` standardises observations by running statistics of the sampled batches.
        grad_clip: the largest norm of each network's gradient; null for no limit.
        num_envs: parallel environments per seed, over all processes.
        rollout_steps: steps per environment and iteration.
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
        curiosity_lr: the learning rate of `icm` and `rnd`.
        curiosity_hidden: the size of their hidden layer.
        curiosity_features: the size of their representation.
        count_bits: the length of a hash key.
        count_decay: the score is 1 / max(1, this × √visits).
    """

    glorot = False  # Whether `network` starts from Glorot's weights.

    @validated
    def __init__(
        self,
        game: Game,
        *,
        seed: int = 0,
        seeds: int = 1,
        opponents: Sequence[Policy] = (),
        gamma: Fraction | None = None,
        tau: Fraction = 0.01,
        hidden: Sequence[LayerSize] = (64, 64),
        activation: Activation = "relu",
        dropout: Decay = 0.0,
        input_norm: Literal["none", "batch"] = "none",
        grad_clip: Positive | None = 0.5,
        num_envs: Count = 40,
        rollout_steps: Count = 25,
        updates_per_step: Count = 10,
        batch_size: Count = 256,
        buffer_size: Annotated[int, Field(ge=1, le=MAX_BUFFER)] = 100_000,
        warmup_frames: CountOrZero = 0,
        warmup_policy: Literal["random", "noop", "policy"] = "random",
        reward_mode: RewardMode = "dense",
        sparse_every: Count = 25,
        standardize_rewards: bool = False,
        reward_scale: Positive = 1.0,
        curiosity: CuriosityKind = "none",
        joint_curiosity: bool = False,
        curiosity_coef: NonNegative = 5.0,
        curiosity_lr: LearningRate = 5e-6,
        curiosity_hidden: LayerSize = 64,
        curiosity_features: LayerSize = 64,
        count_bits: Annotated[int, Field(ge=1, le=62)] = 32,
        count_decay: Positive = 1.0,
    ) -> None:
        super().__init__(game, seed, seeds, opponents, num_envs, rollout_steps)
        self.gamma = game.discount if gamma is None else gamma
        self.tau, self.grad_clip = tau, grad_clip
        self.hidden, self.activation, self.dropout = tuple(hidden), activation, dropout
        self.updates_per_step, self.batch_size, self.buffer_size = updates_per_step, batch_size, buffer_size
        self.standardize_rewards, self.reward_scale = standardize_rewards, reward_scale
        self.curiosity, self.curiosity_coef, self.curiosity_lr = curiosity, curiosity_coef, curiosity_lr
        # Whether the bootstrap needs to know what the other agents would do next.
        self.reads_next_actions = False
        self.critics_each = 1
        self.features = math.prod(game.observation_shape)

        self._frames_per_step = num_envs * rollout_steps
        if buffer_size < (least := max(batch_size, self._frames_per_step)):
            problem = f"must be at least {least:,}, to hold a batch and an iteration's frames; got {buffer_size:,}."
            raise OptionError("buffer_size", problem)
        self.buffer = ReplayBuffer(Rows(game), buffer_size)
        self.stored_rewards = StoredRewards(reward_mode, sparse_every)
        self.warmup_policy, self._warmup_steps = warmup_policy, 0
        if warmup_frames:
            self._warmup_steps = math.ceil(max(warmup_frames, batch_size) / self._frames_per_step)

        self.novelty: Novelty | None = None
        self.curiosity_optimizer: torch.optim.Optimizer | None = None
        if curiosity != "none":
            sizes = curiosity_hidden, curiosity_features, count_bits
            self.novelty = Novelty(self, curiosity, joint_curiosity, sizes, count_decay)
            if curiosity != "count":
                self.curiosity_optimizer = adam(self.novelty.parameters())
        # The scores of the latest sampled batch, for callbacks.
        self.latest_novelty: Tensor | None = None

        self.normaliser = Normaliser(seeds, game.num_agents, self.features) if input_norm == "batch" else None
        self.target_normaliser = self.normaliser and target_of(self.normaliser)
        self._dropout: Dropout | None = None

    def unused_options(self) -> dict[str, str]:
        unused = super().unused_options()
        if not self.hidden:
            unused |= dict.fromkeys(("activation", "dropout"), "there are no hidden layers")
        if not self._warmup_steps:
            unused["warmup_policy"] = "warmup_frames is 0"
        if self.stored_rewards.mode != "sparse":
            unused["sparse_every"] = "reward_mode is not 'sparse'"
        if self.curiosity == "none":
            unused |= dict.fromkeys(("joint_curiosity", "curiosity_coef"), "curiosity is 'none'")
        if self.curiosity != "count":
            unused |= dict.fromkeys(("count_bits", "count_decay"), "curiosity is not 'count'")
        if self.curiosity not in ("icm", "rnd"):
            of_networks = "curiosity_lr", "curiosity_hidden", "curiosity_features"
            unused |= dict.fromkeys(of_networks, "curiosity is neither 'icm' nor 'rnd'")
        return unused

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
                f"leaves no update in {max_steps:,} steps of {self._frames_per_step:,} frames. "
                f"Lower it, or raise trainer.max_steps above {self._first_update:,}."
            )
            if self.batch_size > max_steps * self._frames_per_step:
                raise OptionError("batch_size", problem)
            raise OptionError("warmup_frames", problem)
        if max_steps > 0:
            self.check_rounds((max_steps - self._first_update) * self.updates_per_step)

    def check_rounds(self, rounds: int) -> None:
        """Refuse a run whose rounds of updates are too few to change a policy."""

    def check_game(self, batch: TensorDictBase | None = None) -> None:
        """Refuse a game that the method would learn wrongly. An external game is judged by `batch`."""

    def start_rounds(self) -> None:
        if self.dropout and self.hidden:
            self._dropout = Dropout(self.dropout, self.stream("dropout"))

    def take_round(self, steps: Transitions, noise: Tensor, round_number: int) -> Metrics:
        if self.normaliser:
            self.normaliser.track(steps.observation, self.processes)
        if self.reward_scale != 1:
            steps = replace(steps, reward=self.reward_scale * steps.reward)
        return self.learn(steps, noise, round_number)

    @torch.no_grad()
    def target_action(self, steps: Transitions, noise: Tensor) -> Tensor:
        """The learned seats' actions on the next observation, for bootstraps. `noise` is all agents'."""
        return self._replayed(self.policy(), steps, noise)

    @property
    def target_action_noise_size(self) -> int:
        """How many random numbers `target_action` and `with_opponents` need for each agent and sample."""
        return max(policy.noise_size for policy in (self.policy(), *self.opponents))

    def draw(self, stream: Stream) -> tuple[Transitions, Tensor]:
        """This process's part of one round's rows and noise."""
        samples = self.batch_size // self.processes.size
        steps = self.buffer.sample(stream.uniform(samples))
        return steps, stream.uniform(self.game.num_agents, samples, self.noise_size)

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
        """Every agent's next action, given the learned seats'. Opponents are asked only if `reads_next_actions`."""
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

    def network(self, name: str, inputs: int, outputs: int, count: int = 0, last_bound: float | None = None) -> Network:
        """`count` networks, or else one for each learned seat."""
        count, stream = count or len(self.seats), self.initial_stream(name)
        return mlp(inputs, self.hidden, outputs, count, stream, self.activation, last_bound, self.glorot)

    def per_critic(self, x: Tensor) -> Tensor:
        """Repeat the seat axis for each of a seat's critics. Every seat's first critic comes before any second one."""
        return x if self.critics_each == 1 else torch.cat([x] * self.critics_each, 1)

    def over_critics(self, combine: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        return reduce(combine, x.chunk(self.critics_each, 1))

    def own(self, x: Tensor) -> Tensor:
        return take_seats(x, self.seats, axis=1)

    def own_terminated(self, steps: Transitions) -> Tensor:
        """Whether each learned seat's episode has terminated, `[seed, seat or 1, sample]`."""
        return steps.terminated if steps.present is None else self.own(steps.terminated)

    def where_present(self, x: Tensor, steps: Transitions) -> Tensor:
        """Clear the samples of `[seed, network, sample]` at which a network's seat was absent."""
        if steps.present is None:
            return x
        return x * self.own(steps.present).repeat(1, x.shape[1] // len(self.seats), 1)

    def normalised(self, observation: Tensor, by_target: bool = False) -> Tensor:
        """All agents' observations as networks take them."""
        normaliser = (by_target and self.target_normaliser) or self.normaliser
        return observation if normaliser is None else normaliser.forward(observation)

    def head(self, network: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """The network on the learned seats' raw observations and any noise, for acting."""
        if self.normaliser is None:
            return network
        normalise = partial(self.normaliser.forward, agents=list(self.seats))
        return lambda observation, *noise: network(normalise(observation), *noise)

    def trained(self, network: Network, x: Tensor) -> Tensor:
        """A forward pass of the network that is about to be stepped."""
        return network.first_order(x) if self._dropout is None else network.forward(x, dropout=self._dropout)

    def descend(self, optimizer: torch.optim.Optimizer, loss: Tensor, lr: float) -> None:
        descend(optimizer, loss, lr, self.grad_clip, self.processes)

    def update_targets(self, tau: float | None = None) -> None:
        """The soft update of every child `target_NAME` towards the child `NAME`."""
        for name, target in self.named_children():
            if name.startswith("target_"):
                soft_update(target, getattr(self, name.removeprefix("target_")), self.tau if tau is None else tau)

    # The base class's hooks.

    def initial_stream(self, network: str) -> Stream:
        return super().initial_stream(self._among_colleagues(network))

    def stream(self, purpose: str) -> Stream:
        return super().stream(self._among_colleagues(purpose))

    def load_weights(self, source: Algorithm, rows: list[int]) -> list[str]:
        loaded = super().load_weights(source, rows)
        self.update_targets(tau=1)
        return loaded

    def check_resources(self, processes: int, device: torch.device) -> None:
        super().check_resources(processes, device)
        if self.batch_size % processes:
            nearest = max(1, round(self.batch_size / processes)) * processes
            raise OptionError("batch_size", f"must divide among {processes} processes; try {nearest}.")

    def setup(self, stage: str) -> None:
        if self.run_info.settings is None:  # A run that comes from `fit` has been checked there.
            self.check_length(self.trainer.max_steps)
            self.check_game()
        super().setup(stage)
        self.buffer.capacity = self.buffer_size // self.processes.size

    def process_state(self) -> dict[str, Any]:
        return {"buffer": self.buffer.state_dict(), "unpaid": self.stored_rewards.unpaid}

    def load_process_state(self, state: dict[str, Any]) -> None:
        self.buffer.load_state_dict(state["buffer"], self.device)
        # An external environment resumes with new episodes, in which nothing is owed yet.
        self.stored_rewards.unpaid = None if self.collector.external else state["unpaid"]

    def mark_process_state(self) -> Callable[[], None]:
        take_back, unpaid = self.buffer.mark(self._frames_per_step // self.processes.size), self.stored_rewards.unpaid

        def restore() -> None:
            take_back()
            self.stored_rewards.unpaid = unpaid

        if type(self).process_state is not OffPolicy.process_state:  # A subclass has more state, so all is copied.
            return super().mark_process_state()
        return restore

    @property
    def _first_update(self) -> int:
        return max(self._warmup_steps, math.ceil(self.batch_size / self._frames_per_step) - 1)

    def _among_colleagues(self, key: str) -> str:
        """Two members of a line-up must not draw the same numbers."""
        if any(isinstance(each, Colleagues) for each in self.opponents):
            return f"{key}/{self.seats[0]}"
        return key

    def _replayed(self, policy: Policy, steps: Transitions, noise: Tensor) -> Tensor:
        return self._played_by(policy, steps.next_observation, noise, steps.next_legal)

    def _played_by(self, policy: Policy, observation: Tensor, noise: Tensor, legal: Tensor | None) -> Tensor:
        """A memoryless policy's action vectors, with all tensors laid out as transitions are."""

        def its(x: Tensor) -> Tensor:
            return take_seats(x, policy.seats, axis=1).transpose(1, 2)

        inputs = its(observation).unflatten(-1, self.game.observation_shape)
        played = policy.act(inputs, None if legal is None else its(legal), {}, its(noise))[0].transpose(1, 2)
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
