"""One running Unity, a build or the Editor, behind the low-level API of mlagents-envs."""

import atexit
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.env_utils import validate_environment_path
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.exception import UnityException
from mlagents_envs.rpc_utils import steps_from_proto
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

from lightning_marl.adapters.unity.behaviours import AgentId, AgentReport, Array, Behaviour, CrashError
from lightning_marl.adapters.unity.communicator import HOST, Communicator
from lightning_marl.adapters.unity.sensors import VISUAL_AXES, is_visual, make_readable, picture_of
from lightning_marl.errors import OptionError, RunError

QUIT_SECONDS = 5
WINDOW_SIDE = 84  # as in ML-Agents
LOG_BYTES, LOG_LINES = 4096, 8


def find_build(task: str) -> Path:
    """The executable itself, or what ML-Agents makes of a name without its extension or of a macOS bundle."""
    path = Path(task).expanduser()
    found = path if path.is_file() else validate_environment_path(str(path))
    if found is None:
        raise OptionError("task", f"must be the path of a Unity build, but there is none at {path.absolute()}.")
    if not os.access(found, os.X_OK):
        raise OptionError("task", f"names {found}, which is not executable. Give it the right with chmod +x.")
    return Path(found).absolute()


class Player:
    """Starts a build and connects to it; without one, waits for the Editor. Any failure closes it.

    Args:
        ports: it listens on the first that is free; 0 stands for any.
        areas: how many training areas a scene with a replicator is to make.
        arguments: for the build's command line.
        visual: whether to read the visual sensors.
        joint: whether a behaviour's branches are always one choice.

    Attributes:
        has_visual: whether an agent has sent any, read or not.
    """

    def __init__(
        self,
        build: Path | None,
        *,
        timeout: float,
        ports: Sequence[int] = (0,),
        seed: int = 0,
        graphics: bool = False,
        areas: int = 1,
        arguments: Sequence[str] = (),
        visual: bool = True,
        joint: bool = False,
    ) -> None:
        self.behaviours: dict[str, Behaviour] = {}
        self.timeout, self.closed = timeout, False
        self.visual, self.joint, self.has_visual = visual, joint, False
        self._requests: dict[str, list[AgentReport]] = {}
        self._closing = threading.RLock()
        blind = graphics and sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
        self._advice = " Its graphics need a display, such as that of xvfb-run." * blind
        self._process: subprocess.Popen[bytes] | None = None
        self._communicator = Communicator(ports, timeout)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until `close`)
        self._engine, self._parameters = EngineConfigurationChannel(), EnvironmentParametersChannel()
        self._statistics = StatsSideChannel()  # without it, each statistic of a scene would log a warning
        atexit.register(self.close)
        with self._closing_on_failure():
            if build is None:
                print(f"Press Play in the Unity Editor; listening on port {self._communicator.port}.", file=sys.stderr)
            else:
                self._launch(build, graphics, arguments)
            self._client = _Client(self, seed, areas)

    def set_clock(self, time_scale: float, target_frame_rate: int, capture_frame_rate: int) -> None:
        self._engine.set_configuration_parameters(
            time_scale=time_scale, target_frame_rate=target_frame_rate, capture_frame_rate=capture_frame_rate
        )

    def shrink_window(self) -> None:
        self._engine.set_configuration_parameters(width=WINDOW_SIDE, height=WINDOW_SIDE)

    def reset(self, parameters: Mapping[str, float]) -> list[AgentReport]:
        with self._closing_on_failure():
            for name, value in parameters.items():
                self._parameters.set_float_parameter(name, value)
            self._client.reset()
            return self._reports()

    def step(self, actions: Mapping[AgentId, Array]) -> list[AgentReport]:
        """Answer the last requests. An agent without an action, or with a forbidden one, does nothing."""
        with self._closing_on_failure():
            for name, requests in self._requests.items():
                if requests:
                    masks = self._client.get_steps(name)[0].action_mask or []
                    self._client.set_actions(name, _answers(self.behaviours[name], requests, masks, actions))
            self._client.step()
            return self._reports()

    def close(self) -> None:
        with self._closing:  # another thread may be at it, and the process must be gone when this returns
            if not self.closed:
                self.closed = True
                self._end()

    def _end(self) -> None:
        atexit.unregister(self.close)
        self._communicator.close()
        if self._process is not None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(min(QUIT_SECONDS, self.timeout))
            with suppress(ProcessLookupError):  # the whole group, as the build may be a script that starts the player
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._log.close()

    def _launch(self, build: Path, graphics: bool, arguments: Sequence[str]) -> None:
        """Unlike ML-Agents' launcher, this keeps the output, to explain a failure."""
        command = [str(build), "--mlagents-port", str(self._communicator.port)]
        command += [] if "-logfile" in map(str.lower, arguments) else ["-logFile", "-"]
        command += [] if graphics else ["-nographics", "-batchmode"]
        try:
            # In a session of its own, it outlives a Ctrl-C long enough for the run to finish its iteration.
            self._process = subprocess.Popen(
                [*command, *arguments],
                env=_without_proxy(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
        except OSError as error:
            raise RunError(f"cannot start {build}: {error.strerror}. Was it built for this system?") from error

    def _require_running(self) -> None:
        if self._process is not None and (status := self._process.poll()) is not None:
            how = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
            raise CrashError(f"Unity {how}.{self._advice}")

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (RunError, UnityException) as error:
            with self._closing:
                message = f"{error}{self._last_output()}"
                self.close()
            raise (CrashError if isinstance(error, CrashError) else RunError)(message) from error
        except BaseException:
            self.close()
            raise

    def _last_output(self) -> str:
        if self.closed:
            return ""
        start = max(0, os.fstat(self._log.fileno()).st_size - LOG_BYTES)
        lines = os.pread(self._log.fileno(), LOG_BYTES, start).decode(errors="replace").splitlines()[-LOG_LINES:]
        return "\n  ".join([" Its last output:", *lines]) if lines else ""

    def _reports(self) -> list[AgentReport]:
        """The endings first, and then the requests."""
        self._statistics.get_and_reset_stats()
        endings: list[AgentReport] = []
        for name in self._client.behavior_specs:
            decisions, terminals = self._client.get_steps(name)
            endings += _read(self.behaviours[name], terminals, ended=True)
            self._requests[name] = _read(self.behaviours[name], decisions, ended=False)
        return endings + [request for requests in self._requests.values() for request in requests]


class _Client(UnityEnvironment):  # type: ignore[misc]
    """The stock client, on a player's communicator and process."""

    def __init__(self, player: Player, seed: int, areas: int) -> None:
        self._player, self._poll_process = player, player._require_running
        channels = [player._engine, player._parameters, player._statistics]
        try:
            super().__init__(base_port=player._communicator.port, seed=seed, side_channels=channels, num_areas=areas)
        finally:
            atexit.unregister(self._close)

    def _get_communicator(self, *_: object) -> Communicator:
        return self._player._communicator

    def _update_behavior_specs(self, output: Any) -> None:
        """The stock client calls this first for every message."""
        player, pictures = self._player, {}
        for name, agents in output.rl_output.agentInfos.items():
            for sensors in (agent.observations for agent in agents.value):
                if name not in player.behaviours:
                    pictures[name] = tuple(picture_of(each, k) for k, each in enumerate(sensors) if is_visual(each))
                    player.has_visual |= bool(pictures[name])
                make_readable(sensors, player.visual)
        super()._update_behavior_specs(output)
        for name in pictures.keys() & self._env_specs.keys():
            sensors, actions = self._env_specs[name]
            size = sum(math.prod(sensor.shape) for sensor in sensors if not is_visual(sensor))
            if pictures[name] and not sensors:
                raise OptionError("visual_sensors", f"cannot be false, as the behaviour {name} has no other sensors.")
            kept = pictures[name] if player.visual else ()
            player.behaviours[name] = Behaviour(
                name, size, actions.continuous_size, actions.discrete_branches, kept, player.joint
            )

    def _update_state(self, output: Any) -> None:
        """As in the stock client, whose complaints do not name the behaviour."""
        for name, spec in self._env_specs.items():
            try:
                self._env_state[name] = steps_from_proto(output.agentInfos[name].value, spec)
            except (UnityException, RuntimeError, ValueError, IndexError) as error:
                raise RunError(f"Unity sent bad data for the behaviour {name}: {error}") from error
        self._side_channel_manager.process_side_channel_message(output.side_channel)


def _without_proxy(variables: Mapping[str, str]) -> dict[str, str]:
    """Unity calls localhost, and gRPC sends even that through a proxy. It reads `no_grpc_proxy` first, if it is set."""
    exempt = variables.get("no_proxy", variables.get("NO_PROXY"))
    lists = {"no_proxy": exempt, "no_grpc_proxy": variables.get("no_grpc_proxy", exempt)}
    return {**variables, **{name: ",".join(filter(None, (hosts, "localhost", HOST))) for name, hosts in lists.items()}}


def _read(behaviour: Behaviour, steps: Any, ended: bool) -> list[AgentReport]:
    masks = None if ended else steps.action_mask
    sensors = [sensor for sensor in steps.obs if sensor.ndim - 1 != VISUAL_AXES]
    pictures = zip(behaviour.pictures, (sensor for sensor in steps.obs if sensor.ndim - 1 == VISUAL_AXES), strict=True)
    sensors += [np.rint(255 * x) if part.is_bytes else x for part, x in pictures]  # The client divides a PNG by 255.
    return [
        AgentReport(
            AgentId(behaviour.name, int(number)),
            np.concatenate([np.zeros(0, np.float32), *(sensor[row].ravel() for sensor in sensors)]),
            float(steps.reward[row]),
            None if masks is None else behaviour.actions.legal([~forbidden[row] for forbidden in masks]),
            ended,
            ended and bool(steps.interrupted[row]),
            steps.group_id[row],
            float(steps.group_reward[row]),
        )
        for row, number in enumerate(steps.agent_id)
    ]


def _answers(
    behaviour: Behaviour, requests: list[AgentReport], masks: list[Array], actions: Mapping[AgentId, Array]
) -> Any:
    """In the order of the requests. Doing nothing is zeros, or a branch's first legal choice."""
    choices = np.zeros((len(requests), len(behaviour.branches)), np.int32)
    real = np.zeros((len(requests), behaviour.continuous_size), np.float32)
    for row, request in enumerate(requests):
        if request.agent in actions:
            choices[row], real[row] = behaviour.actions.taken_apart(actions[request.agent])
    for column, forbidden in zip(choices.T, masks, strict=True):
        np.copyto(column, forbidden.argmin(1), where=forbidden[np.arange(len(column)), column])
    return ActionTuple(continuous=real, discrete=choices)
