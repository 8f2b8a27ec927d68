"""The gRPC server that Unity calls. The protocol has no authentication, so it listens on loopback only."""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_to_external_pb2_grpc import add_UnityToExternalProtoServicer_to_server

from lightning_marl.errors import RunError

HOST = "127.0.0.1"
PROCEED, QUIT = 200, 400
POLL_SECONDS = 0.1


class Communicator:
    """Stands in for ML-Agents' `RpcCommunicator`, which listens on every interface and can wait for ever.

    Unity sends its state as a call, and gets the next command as that call's reply.

    Args:
        ports: it takes the first that is free; 0 stands for any.
        timeout: seconds to wait for each call.
    """

    def __init__(self, ports: Sequence[int], timeout: float) -> None:
        self._timeout = timeout
        self._calls: SimpleQueue[Any] = SimpleQueue()
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._closed = False
        # Without the first option, a second run could share the port and get half of the calls.
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1)]
        self._server = grpc.server(_Daemons(), options=options)
        add_UnityToExternalProtoServicer_to_server(self, self._server)
        self.port = self._bind(ports)
        self._server.start()

    def Exchange(self, call: Any, context: object) -> Any:
        self._calls.put(call)
        return self._replies.get()

    def initialize(self, inputs: Any, check: Callable[[], None]) -> Any:
        advice = "A build must start without a click, the Editor needs Play, and Behavior Type must be Default."
        greeting = self._receive(check, f"Unity did not connect to port {self.port}", advice)
        self.exchange(inputs, check)
        return greeting

    def exchange(self, inputs: Any, check: Callable[[], None]) -> Any:
        """Send a command and return the answer. While waiting, call `check`, which may raise."""
        self._replies.put(UnityMessageProto(header={"status": PROCEED}, unity_input=inputs))
        return self._receive(check, "Unity did not answer", "Raise env.timeout if it is only slow.")

    def close(self) -> None:
        """Tell Unity to quit, and free the port."""
        if not self._closed:
            self._closed = True
            self._replies.put(UnityMessageProto(header={"status": QUIT}))
            self._server.stop(grace=1).wait()

    def _bind(self, ports: Sequence[int]) -> int:
        failure = None
        for port in ports:
            try:
                socket.create_server((HOST, port)).close()  # gRPC would print an error for each port that is taken.
                return int(self._server.add_insecure_port(f"{HOST}:{port}"))
            except (OSError, RuntimeError) as error:
                failure = error
        above = " or above" * (len(ports) > 1)
        raise RunError(f"cannot listen for Unity on {HOST}:{ports[0]}{above}. Is another run using it?") from failure

    def _receive(self, check: Callable[[], None], failure: str, advice: str) -> Any:
        deadline = time.monotonic() + self._timeout
        while not self._closed:
            late = time.monotonic() > deadline  # read first, so that a process that was suspended looks once more
            with suppress(Empty):
                call = self._calls.get(timeout=POLL_SECONDS)
                if call.header.status != PROCEED:
                    raise RunError("Unity stopped playing.")
                return call.unity_output
            check()
            if late:
                raise RunError(f"{failure} within {self._timeout:g} s. {advice}")
        raise RunError("the connection to Unity is closed.")


class _Daemons(Executor):
    """A call is nearly always waiting for its reply, and a pool's thread would keep Python from exiting."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        threading.Thread(target=lambda: future.set_result(function(*args, **kwargs)), daemon=True).start()
        return future
