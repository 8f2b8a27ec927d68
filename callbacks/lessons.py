"""Moving through the lessons of a sampler's curriculum."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_marl.envs.sampler import Sampler
from lightning_marl.errors import ConfigError

from .reporting import Reporting


class Lessons(Callback):
    """All seeds and processes are in the same lesson. It must come before the callbacks that evaluate or save."""

    def __init__(self, reporting: Reporting, sampler: Sampler) -> None:
        self._algorithm, self._reporting, self._sampler = reporting.algorithm, reporting, sampler
        # For each parameter with a curriculum, how many episodes each seed had played as its lesson began.
        zeros = [0] * len(self._algorithm.seeds)
        self._began = {name: zeros for name, lessons in sampler.lessons.items() if len(lessons) > 1}
        sampler.reached = dict.fromkeys(sampler.lessons, 0)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.max_steps < 1:
            raise ConfigError("trainer.max_steps must be set, as the sampler's lessons follow the run's progress.")
        self._advance(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        for name in self._began:
            self._reporting.window.add_scalar(f"lesson/{name}", self._sampler.reached[name])

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # The next iteration's batch is collected before its first hook.
        self._advance(trainer)

    def state_dict(self) -> dict[str, Any]:
        return {"reached": dict(self._sampler.reached), "began": dict(self._began)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._sampler.reached, self._began = dict(state_dict["reached"]), dict(state_dict["began"])

    def _advance(self, trainer: Trainer) -> None:
        algorithm, sampler = self._algorithm, self._sampler
        for name in self._began:
            for lesson in sampler.lessons[name][sampler.reached[name] :]:
                if algorithm.iteration / trainer.max_steps < lesson.threshold:
                    break
                played = algorithm.played()[1].tolist()
                if any(now - then < lesson.episodes for now, then in zip(played, self._began[name], strict=True)):
                    break
                sampler.reached[name] += 1
                self._began[name] = played
                if lesson.resets:
                    algorithm.collector.reset()
