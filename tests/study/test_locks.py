import subprocess
import sys

import pytest

from xlmindic.errors import XlmindicError
from xlmindic.files import as_path
from xlmindic.study.locks import locked

HOLD = """
import sys, time
from xlmindic.files import as_path
from xlmindic.study.locks import locked
with locked(as_path(sys.argv[1]), "it"):
    print(flush=True)
    time.sleep(60)
"""


def refuses(path):
    try:
        with locked(path, "it"):
            return False
    except XlmindicError:
        return True


def test_a_killed_jobs_lock_is_free(tmp_path):
    path = as_path(tmp_path / "lock")
    with subprocess.Popen([sys.executable, "-c", HOLD, str(path)], stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        while_alive = refuses(path)
        holder.kill()
    assert (while_alive, refuses(path)) == (True, False)


def test_a_lease_on_an_object_store_is_held_only_while_its_heart_beats(tmp_path, monkeypatch):
    monkeypatch.setattr("xlmindic.study.locks.HEARTBEAT_SECONDS", 0.25)
    path = as_path(f"memory:/{tmp_path}/lock")
    with locked(path, "it"):
        assert refuses(path)
    path.write_text("a dead job's last beat")
    assert not refuses(path)
    with pytest.raises(FileNotFoundError):
        path.read_text()
