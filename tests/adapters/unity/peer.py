"""Stands in for a Unity build or the Editor: a gRPC client that speaks the ML-Agents protocol.

Usage: python peer.py SETTINGS_JSON --mlagents-port PORT. It imports no PyTorch, so that it starts quickly.

In each arena a Seeker sees which of its three doors pays 1, and must also raise the flag that it is shown for another
1; one wrong door is locked. A Pointer earns 1 for naming the side that it is shown. With `continuous`, both instead
earn 1 − |action − target|. The parameter `prize` scales every reward. Agents start again by themselves.

academy.py has scenes of teams.
"""

import io
import itertools
import json
import os
import random
import runpy
import struct
import subprocess
import sys
import time
import uuid
from importlib import import_module
from pathlib import Path

import grpc
from academy import FIELDS, Academy

ROOT = Path(__file__).parents[3]
runpy.run_path(ROOT / "lightning_marl/adapters/unity/descriptors.py")["load_messages"]()
Message = import_module("mlagents_envs.communicator_objects.unity_message_pb2").UnityMessageProto
Stub = import_module("mlagents_envs.communicator_objects.unity_to_external_pb2_grpc").UnityToExternalProtoStub

PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
SEEKER, POINTER = "Seeker?team=0", "Pointer?team=1"
RESET = 1
CLOCK = {0: ("window", "ii"), 2: ("time_scale", "f"), 3: ("target_frame_rate", "i"), 4: ("capture_frame_rate", "i")}
SETTINGS = {
    "field": None,  # "soccer" or "dungeon", for a scene of academy.py
    "arenas": 2,  # if None, as many as the trainer asks for
    "lengths": [5],  # of an episode, for arena 0, 1, ...; repeated as needed
    "pointer_length": None,  # if the Pointer ends before its arena
    "interrupted": False,  # whether episodes end by a time limit
    "late_restart": False,  # whether endings travel in a message of their own, as with a decision period
    "new_ids": False,  # whether each episode brings a new agent
    "continuous": False,
    "hybrid": False,  # whether the Seeker also earns 1 − |its first number − half the sign that it is shown|
    "idle_branches": [],  # the sizes of further branches of the Seeker's
    "sensor": None,  # CameraSensor or GridSensor, if only a picture shows the Pointer its side
    "vector": True,  # whether it has a vector beside that
    "package": 3,  # version 2 of the C# package puts the channels last
    "png": True,
    "needs_graphics": False,  # whether a camera crashes without them, or else is grey
    "fault": None,  # raise, nan, shape, hang, die, quit or mute
    "fault_at": 0,  # the number of steps before it
    "child": False,  # whether it starts a process of its own
    "proxies": False,  # whether it obeys the proxy variables, as Unity does
    "journal": None,  # a folder in which to record, as TIME-PID.jsonl, what was received
}


class Agent:
    def __init__(self, behaviour, number, length):
        self.behaviour, self.number, self.length = behaviour, number, length
        self.restart()

    def restart(self):
        self.age = 0
        self.draw()

    def draw(self):
        self.door, self.side, self.target = random.randrange(3), random.randrange(2), random.uniform(-0.8, 0.8)
        self.locked = (self.door + random.randrange(1, 3)) % 3

    def act(self, action):
        if SETTINGS["continuous"]:
            assert len(action.continuous_actions) == (2 if self.behaviour == SEEKER else 1)
            reward = 1 - abs(action.continuous_actions[0] - self.target)
        elif self.behaviour == SEEKER:
            door, flag, *idle = action.discrete_actions
            assert (len(idle), len(action.continuous_actions)) == (
                len(SETTINGS["idle_branches"]),
                2 * SETTINGS["hybrid"],
            )
            assert door != self.locked, "a masked action was sent"
            reward = (door == self.door) + (flag == self.side)
            if SETTINGS["hybrid"]:
                reward += 1 - abs(action.continuous_actions[0] - (self.side - 0.5))
        else:
            (side,) = action.discrete_actions
            reward = side == self.side
        self.age += 1
        self.draw()
        return reward

    def info(self, reward=0.0, done=False):
        """The last number of an observation is the episode's age, in tenths."""
        sign = [self.target] if SETTINGS["continuous"] else [2.0 * self.side - 1]
        doors = [[float(self.door == k) for k in range(3)]] if self.behaviour == SEEKER else []
        sensors = [*doors, [*sign, self.age / 10]]
        observations = [{"shape": [len(sensor)], "float_data": {"data": sensor}} for sensor in sensors]
        if SETTINGS["sensor"] and self.behaviour == POINTER:
            age = {"shape": [1], "float_data": {"data": [self.age / 10]}}
            observations = [picture(self.side), *[age] * SETTINGS["vector"]]
        masked = self.behaviour == SEEKER and not done and not SETTINGS["continuous"]
        return {
            "id": self.number,
            "reward": 0.75 * reward,
            "group_reward": 0.25 * reward,
            "done": done,
            "max_step_reached": done and SETTINGS["interrupted"],
            "observations": observations,
            "action_mask": [k == self.locked for k in range(5 + sum(SETTINGS["idle_branches"]))] if masked else [],
        }


class Scene:
    def __init__(self):
        self.parameters, self.steps, self.announced = {"prize": 1.0}, 0, set()
        self.agents, self.asking, self.held = [], [], []
        for arena, length in enumerate(LENGTHS):
            self.agents += [
                Agent(SEEKER, 2 * arena, length),
                Agent(POINTER, 2 * arena + 1, SETTINGS["pointer_length"] or length),
            ]

    def answer(self, command):
        self.read_side_channels(command.side_channel)
        if command.command == RESET:
            record(reset=self.parameters)
            for agent in self.agents:
                agent.restart()
            self.held, entries = [], [(agent, agent.info()) for agent in self.agents]
        elif self.held:
            assert not command.agent_actions, "actions came although nobody asked"
            self.held, entries = [], self.held
        else:
            entries = self.step(command.agent_actions)
        random.shuffle(entries)  # Unity promises no order
        self.asking = [agent for agent, info in entries if not info["done"]]
        return self.output(entries)

    def step(self, actions):
        self.steps += 1
        endings, requests = [], []
        for behaviour in (SEEKER, POINTER):
            asking = [agent for agent in self.asking if agent.behaviour == behaviour]
            for agent, action in zip(asking, actions[behaviour].value, strict=True):
                record(agent=agent.number, action=[*action.continuous_actions, *action.discrete_actions])
                reward = self.parameters["prize"] * agent.act(action)
                if agent.age == agent.length:
                    endings.append((agent, agent.info(reward, done=True)))
                    agent.restart()
                    agent.number += 1000 * SETTINGS["new_ids"]
                    reward = 0
                requests.append((agent, agent.info(reward)))
        if self.steps > SETTINGS["fault_at"]:
            misbehave(requests[0][1])
        if endings and SETTINGS["late_restart"]:
            self.held, requests = requests, []
        return endings + requests

    def output(self, entries):
        infos = {}
        for agent, info in entries:
            infos.setdefault(agent.behaviour, {"value": []})["value"].append(info)
        output = {"rl_output": {"agentInfos": infos}}
        if new := infos.keys() - self.announced:
            self.announced |= new
            brains = [brain(name, [3, 2, *SETTINGS["idle_branches"]] if name == SEEKER else [2]) for name in new]
            output["rl_initialization_output"] = {"brain_parameters": brains}
        return output

    def read_side_channels(self, data):
        while data:
            channel, (size,) = uuid.UUID(bytes_le=data[:16]), struct.unpack_from("<i", data, 16)
            payload, data = data[20 : 20 + size], data[20 + size :]
            (first,) = struct.unpack_from("<i", payload)
            if channel == PARAMETERS:
                _, name, kind, value = struct.unpack(f"<i{first}sif", payload)
                assert kind == 0
                self.parameters[name.decode()] = value
            elif channel == ENGINE:
                name, kind = CLOCK[first]
                record(**{name: struct.unpack(f"<i{kind}", payload)[-1]})


class TeamScene(Scene):
    def __init__(self):
        self.parameters, self.announced, self.frames = {"prize": 1.0}, set(), None

    def answer(self, command):
        self.read_side_channels(command.side_channel)
        if command.command == RESET:
            record(reset=self.parameters)
        if self.frames is None:  # The first command comes before the controllers start.
            self.frames = Academy(FIELDS[SETTINGS["field"]], LENGTHS, self.parameters).run()
        return self.output(self.frames.send(None if command.command == RESET else command.agent_actions))


def picture(side):
    """Of 8 × 10 pixels, whose last channel is lit on that side. A camera has 3 channels, and a grid 11."""
    np, channels = import_module("numpy"), 11 if SETTINGS["sensor"] == "GridSensor" else 3
    pixels = np.zeros((8, 10, channels), np.uint8)
    pixels[:, 5 * side : 5 * side + 5, -1] = 255
    if channels == 3 and "-nographics" in sys.argv:
        assert not SETTINGS["needs_graphics"], "GraphicsDeviceType is Null"
        pixels[:] = 205
    stated, properties = (pixels, [2, 2, 1]) if SETTINGS["package"] == 2 else (pixels.transpose(2, 0, 1), [1, 2, 2])
    sensor = {"name": SETTINGS["sensor"], "shape": stated.shape, "dimension_properties": properties}
    if not SETTINGS["png"]:
        return sensor | {"float_data": {"data": stated.ravel() / 255}}
    spare, file = -channels % 3, io.BytesIO()
    for three in np.split(np.pad(pixels, ((0, 0), (0, 0), (0, spare))), (channels + spare) // 3, 2):
        import_module("PIL.Image").fromarray(three).save(png := io.BytesIO(), "png")
        file.write(png.getvalue())
    mapping = [*range(channels), *[-1] * spare]
    return sensor | {
        "compression_type": "PNG",
        "compressed_data": file.getvalue(),
        "compressed_channel_mapping": mapping,
    }


def brain(name, branches):
    continuous = {"num_continuous_actions": 2 if name == SEEKER else 1}
    discrete = {"num_discrete_actions": len(branches), "discrete_branch_sizes": branches}
    spec = continuous if SETTINGS["continuous"] else discrete
    if SETTINGS["hybrid"] and name == SEEKER:
        spec |= continuous
    return {"brain_name": name, "is_training": True, "action_spec": spec}


def misbehave(info):
    match SETTINGS["fault"]:
        case "raise":
            raise RuntimeError("NullReferenceException in OnActionReceived")
        case "nan":
            info["reward"] = float("nan")
        case "shape":
            info["observations"][0] = {"shape": [4], "float_data": {"data": [0.0] * 4}}
        case "hang":
            time.sleep(600)
        case "die":
            os.kill(os.getpid(), 9)
        case "quit":
            stub.Exchange(Message(header={"status": 400}))
            sys.exit()


def record(**fields):
    if journal:
        print(json.dumps(fields), file=journal, flush=True)


def exchange(output=None):
    try:
        reply = stub.Exchange(Message(header={"status": 200}, unity_output=output), wait_for_ready=output is GREETING)
    except grpc.RpcError:
        sys.exit("the trainer is gone")
    if reply.header.status != 200:
        record(quit=True)
        sys.exit()
    return reply.unity_input


SETTINGS |= json.loads(sys.argv[1])
GREETING = {
    "rl_initialization_output": {"communication_version": "1.5.0", "capabilities": {"baseRLCapabilities": True}}
}
journal = SETTINGS["journal"] and Path(SETTINGS["journal"], f"{time.monotonic_ns()}-{os.getpid()}.jsonl").open("w")  # noqa: SIM115
record(arguments=sys.argv[2:])
if SETTINGS["child"]:
    record(child=subprocess.Popen(["sleep", "600"]).pid)
if SETTINGS["fault"] == "mute":
    time.sleep(600)
port = sys.argv[sys.argv.index("--mlagents-port") + 1]
stub = Stub(grpc.insecure_channel(f"127.0.0.1:{port}", options=[("grpc.enable_http_proxy", int(SETTINGS["proxies"]))]))
given = exchange(GREETING).rl_initialization_input
record(seed=given.seed)
random.seed(given.seed)
LENGTHS = list(itertools.islice(itertools.cycle(SETTINGS["lengths"]), SETTINGS["arenas"] or given.num_areas))
scene, command = TeamScene() if SETTINGS["field"] else Scene(), exchange().rl_input
while True:
    command = exchange(scene.answer(command)).rl_input
