"""What a saved policy does, through public names alone, so that every release measures it alike."""

import numpy as np

import lightning_marl as lm

STEPS, COPIES = 3, 2


def play(policy, game):
    """Actions, and any probabilities, over a few steps of made-up observations and rewards."""
    random, seen = np.random.RandomState(0), {}  # NumPy promises never to change this generator

    def observation(shape):
        if game.one_hot_observations:
            return np.eye(shape[0])[random.randint(shape[0], size=COPIES)]
        return random.uniform(size=(COPIES, *shape))

    for _ in range(STEPS):
        observations = dict(zip(game.agents, map(observation, game.observation_shapes), strict=True))
        answers = {"probabilities": policy.probabilities(observations)} if game.discrete else {}
        answers["actions"] = policy.act(observations)
        policy.reward({agent: random.uniform(size=COPIES) for agent in game.agents})
        for kind, by_agent in answers.items():
            for agent, values in by_agent.items():
                seen.setdefault(f"{kind}/{agent}", []).extend(float(f"{value:.7g}") for value in values.flat)
    return seen


def sampling(function):
    """`function(greedy)` for the sampled policy, unless the method has only a greedy one."""
    try:
        return function(False)
    except lm.ConfigError:
        return function(True)


def describe(policy, game):
    """`policy(greedy)` gives a SavedPolicy. Sampled actions are left out, as their noise may change."""
    greedy, sampled = play(policy(True), game), play(sampling(policy), game)
    actions = {name: values for name, values in greedy.items() if name.startswith("actions/")}
    return actions | {name: values for name, values in sampled.items() if name.startswith("probabilities/")}


def run_behaviour(run):
    """That of the run's last seed."""
    config = run.config
    seed, game = config["seed"] + config["seeds"] - 1, lm.make_game(config["game"], **config["env"])
    return describe(lambda greedy: run.policy(seed=seed, greedy=greedy), game)


def model_behaviour(model):
    """That of a model with one seed."""
    return describe(lambda greedy: lm.SavedPolicy(model.policy(greedy), model.game, model.seeds[0]), model.game)


def exact_values(run):
    """Those of the sampled policy, by agent and seed. There are none unless the game is finite."""
    return sampling(lambda greedy: run.evaluate(episodes=4, greedy=greedy)).filter(like="exact/value").to_dict("list")


def latest_step(run):
    """A greedy policy shows little of one step, so a replay method's losses count too."""
    losses = run.metrics.filter(like="loss/").tail(1).to_dict("list") if "buffer_size" in run.config["model"] else {}
    return run_behaviour(run) | losses


def plain_model(request):
    return getattr(lm, request["class"])(lm.make_game(request["game"], **request["env"]), **request["model"])
