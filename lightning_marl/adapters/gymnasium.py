"""Gymnasium environments with a tuple entry per agent, such as RWARE and Level-Based Foraging."""

from dataclasses import replace
from functools import partial
from typing import Any

from lightning_marl import imports
from lightning_marl.adapters.external import ExternalGame, WorkerCount
from lightning_marl.adapters.faults import closed_on_failure, require
from lightning_marl.adapters.serial import SerialEnvs, SingleEnv
from lightning_marl.adapters.tasks import Arguments, Task, checked_arguments, checked_task, with_pictures
from lightning_marl.envs.game import Horizon
from lightning_marl.errors import ConfigError
from lightning_marl.options import Fraction, validated

# The packages that register ids with these beginnings. Neither can draw without a display.
PACKAGES = {"rware-": "rware", "Foraging": "lbforaging"}


class GymnasiumGame(ExternalGame):
    """A Gymnasium environment whose observations and actions are tuples.

    Args:
        task: an id such as rware-tiny-2ag-v2 or Foraging-8x8-2p-2f-v3, MODULE:ID to import the module that registers
            it, or a class or function as FILE.py:NAME.
        arguments: its keyword arguments, such as '{max_steps: 100}'.
        horizon: the most steps that an episode has; by default its own limit, if it has one.
        discount: the learners' default discount.
        workers: how many processes step the environments; 0 steps them in the trainer's.
    """

    code_options = ("task",)

    @validated
    def __init__(
        self,
        task: Task | None = None,
        arguments: Arguments | None = None,
        horizon: Horizon | None = None,
        discount: Fraction = 0.99,
        workers: WorkerCount = 0,
    ) -> None:
        task, arguments = checked_task(task, "Foraging-8x8-2p-2f-v3"), checked_arguments(arguments, "render_mode")
        super().__init__(partial(SerialEnvs, partial(_make_env, task, arguments)), horizon, discount, workers)


def _make_env(task: Task, arguments: Arguments, watched: bool) -> SingleEnv:
    gymnasium = require("gymnasium", "gymnasium")
    from lightning_marl.adapters.parallel import PettingZooEnv
    from lightning_marl.adapters.tuples import TupleEnv

    make: Any = _factory(gymnasium, task, arguments) if isinstance(task, str) else task
    env = make(**arguments)
    if not isinstance(env, gymnasium.Env):
        raise ConfigError(f"the task must make a Gymnasium Env, not a {type(env).__name__}.")
    needs_display = type(env.unwrapped).__module__.partition(".")[0] in PACKAGES.values()
    env = with_pictures(env, make, arguments) if watched and not needs_display else env
    with closed_on_failure(env):
        by_agent = TupleEnv(env)
        return PettingZooEnv(by_agent, by_agent.horizon)


def _factory(gymnasium: Any, task: str, arguments: Arguments) -> Any:
    place, _, name = task.rpartition(":")
    if place:
        imports.load(place)
        if name not in gymnasium.registry and name.isidentifier():
            return imports.load(task)
    for package in (package for start, package in PACKAGES.items() if name.startswith(start)):
        require(package, "gymnasium")
    try:
        spec = gymnasium.spec(name)
    except gymnasium.error.Error as error:
        raise ConfigError(f"{error} If a module registers it, give the task as MODULE:ID.") from error
    # `make` keeps max_episode_steps for its wrapper, which could only shorten a limit of that name, such as LBF's.
    spec = replace(spec, kwargs={name: arguments.get(name, value) for name, value in spec.kwargs.items()})
    # Gymnasium's own checker expects one reward, and would warn at a list of them.
    return partial(gymnasium.make, spec, disable_env_checker=True)
