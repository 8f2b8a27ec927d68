"""The options that all adapters but Unity's share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from pydantic import Field

from lightning_marl.adapters.external import ExternalGame, WorkerCount
from lightning_marl.adapters.simulator import Opener
from lightning_marl.envs.game import Horizon
from lightning_marl.errors import OptionError
from lightning_marl.options import Fraction, validated

Task = str | Callable[..., Any]
Arguments = dict[str, Any]
Timeout = Annotated[float, Field(ge=0.01, le=10**8)]
USUAL_TIMEOUT = 3600.0


class TaskGame(ExternalGame):
    """An environment that is made from a name or a function, and keyword arguments.

    Args:
        discount: the learners' default discount.
        workers: how many processes step the environments; 0 steps them in the trainer's.
        timeout: the seconds that one reset or step of all the parallel environments may take; null for no limit.
        flatten: networks see each observation as one vector, so that no picture is convolved or kept as bytes, and
            choose among all combinations of an action's branches, however many.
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
        timeout: Timeout | None = USUAL_TIMEOUT,
        flatten: bool = False,
    ) -> None:
        if not task:
            raise OptionError("task", f"must name the environment, as in --env.task {self.example_task}")
        arguments = arguments or {}
        for name in arguments:
            if name in self.reserved_arguments:
                raise OptionError("arguments", f"cannot hold {name}, which the trainer sets.")
            if not name.isidentifier():
                raise OptionError("arguments", f"has the name {name!r}. Put a space after each colon: '{{size: 3}}'.")
        self.flattens = flatten
        super().__init__(self._opener(task, arguments), horizon, discount, workers)
        self.call_timeout = timeout

    @abstractmethod
    def _opener(self, task: Task, arguments: Arguments) -> Opener:
        """The function that opens the task's simulators. It is pickled for workers, so it must not hold the game."""
