"""An algorithm of your own, in which agents also value the others' rewards.

lightning-marl fit examples/my_algorithm.py:Prosocial examples/my_game.py:PublicGoods --trainer.max_steps 50
"""

import math

import torch

import lightning_marl as lm


class Prosocial(lm.Algorithm):
    """REINFORCE on a mixture of an agent's own reward and the mean of the others'.

    Args:
        care: the weight of the others' rewards; 0 is selfish.
        lr: Adam's rate.
        num_envs: episodes per seed and iteration.
    """

    schedulable = ("care",)

    def __init__(self, game, *, care: float = 0.7, lr: float = 0.03, num_envs: int = 64, seed=0, seeds=1, opponents=()):
        super().__init__(game, seed, seeds, opponents, num_envs, rollout_steps=None)
        self.care, inputs = care, math.prod(game.observation_shape)
        self.actor = lm.mlp(inputs, [32], game.action_size, len(self.seats), self.initial_stream("actor"))
        self.optimizer = torch.optim.Adam(self.actor.parameters(), lr)

    def policy(self, greedy=None):
        return lm.SoftmaxPolicy(self.actor, self.seats, bool(greedy))

    def update(self, batch):
        def learned(column):  # [seed, env, time, agent, ...] to [seed, seat, env, time, ...]
            return column[:, :, :, list(self.seats)].movedim(3, 1)

        reward = batch["next", "agents", "reward"][..., 0]
        others = (reward.sum(-1, keepdim=True) - reward) / max(1, self.game.num_agents - 1)
        valid = batch["collector", "mask"][:, None]  # false after an episode's end
        mixed = learned((1 - self.care) * reward + self.care * others) * valid
        returns = mixed.flip(-1).cumsum(-1).flip(-1)
        advantage = returns - returns.mean(2, keepdim=True)

        observation = self.game.unpack(batch["agents", "observation"])  # batches keep pictures as bytes
        logits = self.actor(learned(observation).flatten(2, 3)).view(*mixed.shape, -1)
        if (legal := batch.get(("agents", "action_mask"), None)) is not None:
            logits = logits.masked_fill(~learned(legal), -1e9)
        log_prob = logits.log_softmax(-1).gather(-1, learned(batch["agents", "action"])[..., None])[..., 0]
        loss = -(log_prob * advantage * valid).sum((2, 3)) / self.num_envs

        # Seeds and agents share no weights, so the sum gives each its own gradient.
        (gradient,) = torch.autograd.grad(loss.sum(), self.actor.weights)
        self.actor.weights.grad = self.processes.sum(gradient)
        self.optimizer.step()
        return {"train/mixed_return": returns[..., 0].mean(2)}
