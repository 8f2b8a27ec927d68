"""Any PettingZoo `ParallelEnv`."""

from functools import partial
from types import ModuleType
from typing import Any

from lightning_marl import imports
from lightning_marl.adapters.external import ExternalGame, WorkerCount
from lightning_marl.adapters.faults import closed_on_failure, require
from lightning_marl.adapters.serial import SerialEnvs, SingleEnv
from lightning_marl.adapters.tasks import Arguments, Task, checked_arguments, checked_task, with_pictures
from lightning_marl.envs.game import Horizon
from lightning_marl.errors import ConfigError
from lightning_marl.options import Fraction, validated


class PettingZooGame(ExternalGame):
    """A PettingZoo parallel environment.

    Args:
        task: a module with a `parallel_env`, such as mpe2.simple_spread_v4, or a class or function as FILE.py:NAME.
        arguments: its keyword arguments, such as '{N: 4}'.
        horizon: the most steps that an episode has; by default its `max_cycles`, if it has one.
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
        task, arguments = checked_task(task, "mpe2.simple_spread_v4"), checked_arguments(arguments, "render_mode")
        super().__init__(partial(SerialEnvs, partial(_make_env, task, arguments)), horizon, discount, workers)


def _make_env(task: Task, arguments: Arguments, watched: bool) -> SingleEnv:
    pettingzoo = require("pettingzoo", "pettingzoo")
    from lightning_marl.adapters.parallel import PettingZooEnv

    make: Any = task
    if isinstance(task, str):
        make = imports.load(task)
        make = imports.load(f"{task}:parallel_env") if isinstance(make, ModuleType) else make
    env = make(**arguments)
    if not isinstance(env, pettingzoo.ParallelEnv):
        advice = " Convert it with pettingzoo.utils.aec_to_parallel." if isinstance(env, pettingzoo.AECEnv) else ""
        raise ConfigError(f"the task must make a PettingZoo ParallelEnv, not a {type(env).__name__}.{advice}")
    env = with_pictures(env, make, arguments) if watched else env
    with closed_on_failure(env):
        limit = getattr(env.unwrapped, "max_cycles", None)
        return PettingZooEnv(env, limit if isinstance(limit, int) and limit > 0 else None)
