"""Executables that start the peer, and what those processes recorded."""

import json
import shlex
import socket
import sys
import time
from pathlib import Path

PEER = Path(__file__).with_name("peer.py")


class Build:
    """`settings` are those at the top of peer.py."""

    def __init__(self, folder, name="game", **settings):
        self.path, self.journal = folder / f"{name}.x86_64", folder / f"{name}-journal"
        self.journal.mkdir()
        self.change(**settings)

    def change(self, **settings):
        self.command = [sys.executable, str(PEER), json.dumps(settings | {"journal": str(self.journal)})]
        self.path.write_text(f'#!/bin/sh\nexec {shlex.join(self.command)} "$@"\n')
        self.path.chmod(0o755)

    def records(self):
        """A list of records for each process in the order that they started, by its id."""
        files = sorted(self.journal.iterdir(), key=lambda file: int(file.name.partition("-")[0]))
        return {
            int(file.stem.partition("-")[2]): [json.loads(line) for line in file.read_text().splitlines()]
            for file in files
        }

    def values(self, key):
        """For each process, all that it recorded under `key`."""
        return [[record[key] for record in records if key in record] for records in self.records().values()]

    def running(self):
        children = [child for children in self.values("child") for child in children]
        return [pid for pid in (*self.records(), *children) if is_running(pid)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
