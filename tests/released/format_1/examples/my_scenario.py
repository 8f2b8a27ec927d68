"""A particle scenario of your own. Its physics, three kinds of action and pictures come from the base class.

lightning-marl fit ippo examples/my_scenario.py:Rendezvous --trainer.max_steps 100
"""

from lightning_marl.envs.particles import Agent, Landmark, ParticleGame, distances


class Rendezvous(ParticleGame):
    """Agents pay their distance to the one landmark, and to each other.

    Args:
        num_agents: how many must meet.
    """

    def __init__(self, num_agents: int = 2, **kwargs):
        super().__init__([Agent(f"agent_{i}") for i in range(num_agents)], [Landmark()], False, **kwargs)

    def view(self, world, seat):
        return [world.velocity[..., seat, :], world.surroundings(seat)]

    def score(self, world, state):
        to_landmark = distances(world.position, world.landmarks)[..., 0]
        return -to_landmark - distances(world.position, world.position).mean(-1), {}
