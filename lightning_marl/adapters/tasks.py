"""The options that all adapters but Unity's share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from lightning_marl.adapters.external import ExternalGame, WorkerCount
from lightning_marl.adapters.simulator import Opener
from lightning_marl.envs.game import Horizon
from lightning_marl.errors import OptionError
from lightning_marl.options import Fraction, validated

Task = str | Callable[..., Any]
Arguments = dict[str, Any]


class TaskGame(ExternalGame):
    """An environment that is made from a name or a function, and keyword arguments.

    Args:
        discount: the learners' default discount.
        workers: how many processes step the environments; 0 steps them in the trainer's.
    """

    code_options: ClassVar[tuple[str, ...]] = ("task",)
    example_task: ClassVar[str]
    reserved_arguments: ClassVar[tuple[str, ...]] = ()  # those that the adapter sets

    @validated
    def __init__(
        self,
        task: Task | None = None,
        arguments: Arguments | None = None,
        horizon: Horizon | None = None,
        discount: Fraction = 0.99,
        workers: WorkerCount = 0,
    ) -> None:
        if not task:
            raise OptionError("task", f"must name the environment, as in --env.task {self.example_task}")
        arguments = arguments or {}
        for name in arguments:
            if name in self.reserved_arguments:
                raise OptionError("arguments", f"cannot hold {name}, which the trainer sets.")
            if not name.isidentifier():
                raise OptionError("arguments", f"has the name {name!r}. Put a space after each colon: '{{size: 3}}'.")
        super().__init__(self._opener(task, arguments), horizon, discount, workers)

    @abstractmethod
    def _opener(self, task: Task, arguments: Arguments) -> Opener:
        """The function that opens the task's simulators. It is pickled for workers, so it must not hold the game."""
