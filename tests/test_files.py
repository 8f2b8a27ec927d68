import resource
import signal

import pytest

import lightning_marl as lm
from lightning_marl.files import write_atomically


def test_a_write_that_fails_halfway_leaves_the_old_files_whole(tmp_path):
    path, older = tmp_path / "last", tmp_path / "previous"
    write_atomically(path, b"first", older)
    write_atomically(path, b"second", older)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(lm.RunError, match="File too large"):
            write_atomically(path, bytes(2000), older)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"last": b"second", "previous": b"first"}
