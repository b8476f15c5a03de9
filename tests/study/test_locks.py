import errno
import subprocess
import sys
import time
from unittest import mock

import pytest

from xlmindic.core.errors import TransientError, XlmindicError
from xlmindic.core.files import as_path
from xlmindic.store.locks import confirm_locks, locked

HOLD = """
import sys, time
from xlmindic.core.files import as_path
from xlmindic.store.locks import locked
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
    monkeypatch.setattr("xlmindic.store.locks.HEARTBEAT_SECONDS", 0.25)
    path = as_path(f"memory:/{tmp_path}/lock")
    with locked(path, "it"):
        assert refuses(path)
    path.write_text("a dead job's last beat")
    assert not refuses(path)
    with pytest.raises(FileNotFoundError):
        path.read_text()


class HttpError(Exception):
    """As gcsfs's, no OSError."""


@pytest.fixture
def lease(tmp_path, monkeypatch):
    monkeypatch.setattr("xlmindic.store.locks.HEARTBEAT_SECONDS", 0.1)
    return as_path(f"memory:/{tmp_path}/lock")


def test_a_lease_outlives_an_outage_and_its_holder_waits_for_the_bucket(lease, monkeypatch):
    read, failures = type(lease.fs).cat_file, iter(range(6))

    def flaky(*arguments, **options):
        if next(failures, None) is not None:
            raise HttpError("503")
        return read(*arguments, **options)

    with locked(lease, "it"):
        monkeypatch.setattr(type(lease.fs), "cat_file", flaky)
        confirm_locks()
        assert next(failures, None) is None
        assert refuses(lease)


def test_a_holder_that_lost_its_lease_stops_and_leaves_it_alone(lease):
    with pytest.raises(TransientError, match="Another job took"), locked(lease, "it"):
        lease.write_text("another job")
        time.sleep(0.3)
        confirm_locks()
    assert lease.read_text() == "another job"


def test_a_dead_jobs_leases_expire_together(lease, monkeypatch):
    paths = [lease.with_name(name) for name in ("first", "second")]
    for path in paths:
        path.write_text("a dead job's last beat")
    first, second = (locked(path, "it") for path in paths)
    with first:
        monkeypatch.setattr("xlmindic.core.progress.pulse", lambda: pytest.fail("it waited again"))
        with second:
            assert "dead" not in paths[1].read_text()


def test_on_a_disk_without_flock_a_dead_jobs_lock_expires(tmp_path, monkeypatch):
    monkeypatch.setattr("xlmindic.store.locks.HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(
        "fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented"))
    )
    path = as_path(tmp_path / "lock")
    with locked(path, "it"):
        assert refuses(path)
    path.write_text("a dead job's last beat")
    assert not refuses(path)
