"""The peer's team scenes, which keep to the rules of the C# package's Academy, Agent and SimpleMultiAgentGroup.

A reset only fires hooks, which these scenes do not use. An agent gets a new id whenever it is enabled, and disabling it
ends its episode and takes it out of its group. Endings are sent in their own frame, and decisions in every second one.
An observation is the number of the field, and how many decisions its episode has had.
"""

import itertools
import random

PERIOD = 2


class Academy:
    def __init__(self, field, lengths, parameters):
        self.parameters, self.enabled, self.outbox = parameters, [], []
        self.ids, self.group_ids = itertools.count(), itertools.count(1)
        self.fields = [field(self, number, length) for number, length in enumerate(lengths)]
        agents = [agent for field in self.fields for agent in field.agents]
        for agent in random.sample(agents, len(agents)):  # Unity promises no order of enabling.
            agent.enable()
        for field in random.sample(self.fields, len(self.fields)):
            field.start()

    def run(self):
        """Yields each message's pairs of an agent and its info. Takes the actions by behaviour, or None for a reset."""
        step = 0
        while True:
            for field in self.fields:
                field.update()
            if step % PERIOD == 0:
                for agent in self.enabled:
                    agent.send(done=False)
            step += 1
            if self.outbox:
                entries, self.outbox = self.outbox, []
                if (actions := (yield entries)) is None:
                    step = 0
                    continue
                queues = {name: iter(each.value) for name, each in actions.items()}
                for agent in (agent for agent, info in entries if not info["done"]):
                    agent.action = next(queues[agent.behaviour]).discrete_actions[0]


class Agent:
    def __init__(self, field, behaviour):
        self.field, self.behaviour, self.academy = field, behaviour, field.academy
        self.group, self.done, self.action, self.reward, self.group_reward = None, False, 0, 0.0, 0.0

    def enable(self):
        if self not in self.academy.enabled:
            self.number = next(self.academy.ids)
            self.academy.enabled.append(self)

    def disable(self):
        if self in self.academy.enabled:
            self.end()
            self.academy.enabled.remove(self)
            self.group.members.remove(self)
            self.group = None

    def end(self, interrupted=False):
        if not self.done:
            self.send(done=True, interrupted=interrupted)
        self.action = 0

    def send(self, done, interrupted=False):
        seen = [self.field.number, self.field.timer // PERIOD]
        info = {"id": self.number, "group_id": self.group.id if self.group else 0}
        info |= {"reward": self.reward, "group_reward": self.group_reward, "done": done}
        info |= {"max_step_reached": interrupted, "observations": [{"shape": [2], "float_data": {"data": seen}}]}
        self.academy.outbox.append((self, info))
        self.done, self.reward, self.group_reward = done, 0.0, 0.0


class Group:
    def __init__(self, academy):
        self.id, self.members = next(academy.group_ids), []

    def register(self, *agents):
        for agent in agents:
            agent.enable()
            if agent not in self.members:
                agent.group = self
                self.members.append(agent)

    def end(self, reward):
        for agent in self.members:
            agent.group_reward += reward
            agent.end()


class Field:
    """Its controller ends an episode after `length` decisions, and reads the parameters as one begins."""

    def __init__(self, academy, number, length):
        self.academy, self.number, self.length, self.timer = academy, number, length, 0
        self.agents = [Agent(self, behaviour) for behaviour in self.behaviours]

    def update(self):
        self.timer += 1
        if self.timer == PERIOD * self.length:
            self.finish()
            self.begin()

    def begin(self):
        self.timer, self.prize = 0, self.academy.parameters["prize"]


class Soccer(Field):
    """Two against two. Blue wins the prize times the episode's length, and purple loses it."""

    behaviours = ("Soccer?team=0", "Soccer?team=1") * 2

    def start(self):
        self.blue, self.purple = Group(self.academy), Group(self.academy)
        self.blue.register(*self.agents[::2])
        self.purple.register(*self.agents[1::2])
        self.begin()

    def finish(self):
        self.purple.end(-self.prize * self.length)
        self.blue.end(self.prize * self.length)


class Dungeon(Field):
    """By action 1 the Scout gives its life, at a cost of 0.25, and its group then wins the prize at the end.

    The Latecomer is disabled until the episode's second decision.
    """

    behaviours = "Keeper?team=0", "Latecomer?team=0", "Scout?team=0"

    def start(self):
        self.keeper, self.latecomer, self.scout = self.agents
        self.group = Group(self.academy)
        self.academy.enabled.remove(self.latecomer)
        self.begin()

    def begin(self):
        super().begin()
        self.latecomer.disable()
        self.group.register(self.keeper, self.scout)

    def update(self):
        if self.scout.action == 1:
            self.scout.reward -= 0.25
            self.scout.disable()
        if self.timer == PERIOD:
            self.group.register(self.latecomer)
        super().update()

    def finish(self):
        self.group.end(self.prize * (self.scout.group is None))


FIELDS = {"soccer": Soccer, "dungeon": Dungeon}
