"""The real mlagents-envs client against the peer, on ports that the system picks."""

import ipaddress
import os
import socket
import stat
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from lightning_marl.adapters.unity.arenas import Arenas
from lightning_marl.adapters.unity.behaviours import Behaviour, Cast, Team
from lightning_marl.adapters.unity.descriptors import load_messages
from lightning_marl.adapters.unity.survey import survey
from lightning_marl.errors import ConfigError, RunError
from tests.adapters.unity.builds import Build, wait_until

load_messages()

from lightning_marl.adapters.unity.communicator import Communicator  # noqa: E402
from lightning_marl.adapters.unity.player import Player, find_build  # noqa: E402


def launched(build, **options):
    return closing(Player(build.path, **{"seed": 7, "timeout": 120} | options))


def own_addresses_on(port):
    addresses = []
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.socket(fileno=os.dup(descriptor)) as own:
                    if own.family in (socket.AF_INET, socket.AF_INET6) and own.getsockname()[1] == port:
                        address = ipaddress.ip_address(own.getsockname()[0])
                        addresses.append(str(getattr(address, "ipv4_mapped", None) or address))
    return addresses


def test_the_loaded_messages_have_the_published_wire_format():
    from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto
    from mlagents_envs.communicator_objects.command_pb2 import RESET

    load_messages()
    # Field 7 as a float32, and fields 8 and 10 as varints.
    assert AgentInfoProto(reward=1.0, done=True, id=3).SerializeToString() == b"\x3d\x00\x00\x80\x3f\x40\x01\x50\x03"
    assert RESET == 1


@pytest.mark.system
def test_the_server_listens_on_loopback_only_and_shares_its_port_with_nobody():
    with closing(Communicator([0], 1)) as communicator:
        assert own_addresses_on(communicator.port) == ["127.0.0.1"]
        with pytest.raises(RunError, match=f"cannot listen for Unity on 127.0.0.1:{communicator.port}"):
            Communicator([communicator.port], 1)
    assert own_addresses_on(communicator.port) == []


def test_a_build_is_found_with_or_without_its_extension(tmp_path):
    build = Build(tmp_path)
    assert find_build("game") == find_build("game.x86_64") == build.path
    with pytest.raises(ConfigError, match="there is none at"):
        find_build("other")
    build.path.chmod(0o644)
    with pytest.raises(ConfigError, match="not executable"):
        find_build("game")


@pytest.mark.system
@pytest.mark.parametrize(("late_restart", "new_ids"), [(False, False), (True, True)])
def test_the_right_actions_earn_the_full_reward_across_endings(tmp_path, late_restart, new_ids):
    build = Build(tmp_path, lengths=[2, 7], late_restart=late_restart, new_ids=new_ids)
    with launched(build) as player:
        behaviours = Behaviour("Pointer?team=1", 2, 0, (2,)), Behaviour("Seeker?team=0", 5, 0, (3, 2))
        cast = Cast(2, tuple(Team((each,)) for each in behaviours))
        scene = Arenas(player, cast)
        player.set_clock(20, -1, 60)
        scene.reset({"prize": 3})
        ages = []
        for _ in range(7):
            view = scene.view()
            pointer, seeker = view.observation[:, 0], view.observation[:, 1]
            assert view.legal[:, 1].sum(-1).tolist() == [4, 4]
            step = scene.step(np.stack([pointer[:, 0] > 0, 2 * seeker[:, :3].argmax(1) + (seeker[:, 3] > 0)], 1))
            assert step.reward.tolist() == [[3, 6]] * 2
            ages.append((round(10 * seeker[0, 4]), round(10 * step.observation[0, 1, 4]), step.terminated[0, 1]))
            scene.await_players()
        assert ages == [(0, 1, False), (1, 2, True)] * 3 + [(0, 1, False)]
        assert Cast.of(survey(player, {}), None) == cast
    assert (build.values("seed"), build.values("time_scale"), build.values("quit")) == ([[7]], [[20]], [[True]])
    assert "-nographics" in build.values("arguments")[0][0]
    assert not build.running()


@pytest.mark.system
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"(?s)Unity exited with status 1\. Its last output:.*NullReferenceException in OnActionReceived"),
        ("nan", r"bad data for the behaviour Seeker\?team=0: The rewards provided had NaN"),
        ("shape", r"behaviour Seeker\?team=0: .*Expected shape \(3,\) but got \(4,\)"),
        ("hang", r"Unity did not answer within 1 s"),
        ("die", r"Unity was ended by signal 9"),
        ("quit", r"Unity stopped playing"),
    ],
)
def test_a_fault_is_explained_and_leaves_no_process(tmp_path, fault, message):
    build = Build(tmp_path, fault=fault, child=True)
    with launched(build) as player:
        player.reset({})
        if fault == "hang":
            player.timeout = player._communicator._timeout = 1
        with pytest.raises(RunError, match=message):
            player.step({})
        wait_until(lambda: not build.running())


@pytest.mark.system
def test_a_build_that_never_connects_or_cannot_run_is_explained(tmp_path):
    build = Build(tmp_path, fault="mute")
    with pytest.raises(RunError, match=r"did not connect to port \d+ within 1 s"):
        launched(build, timeout=1)
    assert not build.running()
    build.path.write_bytes(b"MZ")
    with pytest.raises(RunError, match=r"cannot start .*Was it built for this system"):
        launched(build)


@pytest.mark.system
@pytest.mark.parametrize("exempt", [None, "no_proxy", "no_grpc_proxy"])
def test_a_build_calls_the_trainer_past_any_proxy(tmp_path, monkeypatch, exempt):
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # It never answers.
        for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        if exempt:
            monkeypatch.setenv(exempt, "cluster.invalid")
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with launched(Build(tmp_path, proxies=True), timeout=30) as player:
            assert len(player.reset({})) == 4


@pytest.mark.system
@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"], ids=["without closing", "abruptly"])
def test_unity_ends_with_python(tmp_path, ending):
    build = Build(tmp_path)
    script = f"""
import os, pathlib
from lightning_marl.adapters.unity.descriptors import load_messages
load_messages()
from lightning_marl.adapters.unity.player import Player
Player(pathlib.Path({str(build.path)!r}), timeout=120).reset({{}})
{ending}
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=240, cwd=Path(__file__).parents[3])
    assert build.values("reset") == [[{"prize": 1.0}]]
    wait_until(lambda: not build.running())
