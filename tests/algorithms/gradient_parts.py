"""Looking into one update of a gradient method."""


def step_of(algorithm, batch=None):
    before = algorithm.actor.weights.detach().clone()
    algorithm.iterate(algorithm.collector.collect() if batch is None else batch)
    return algorithm.actor.weights.detach() - before


def within_update(mavpg, question, batch=None):
    """What `question` finds in the derivatives that an update gives to its rule."""
    answers = []

    def direction(derivatives, eta):
        answers.append(question(derivatives))
        return derivatives.gradient, {}

    mavpg.direction = direction
    mavpg.update(mavpg.collector.collect() if batch is None else batch)
    return answers[0]
