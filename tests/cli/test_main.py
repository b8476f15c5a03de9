import errno
import importlib.metadata

import pytest

from xlmindic.cli import main
from xlmindic.core.errors import TransientError, XlmindicError


@pytest.mark.parametrize(
    ("error", "status", "has_traceback"),
    [
        (XlmindicError("mend it"), 1, False),
        (PermissionError("no"), 1, False),
        (OSError(errno.ENOSPC, "full"), 1, False),
        (OSError("Forbidden: b/bucket/o"), 1, False),
        (TransientError("the bucket is silent"), 75, False),
        (ConnectionResetError("reset"), 75, False),
        (TimeoutError(), 75, False),
        (RuntimeError("the device halted"), 75, True),
    ],
)
def test_only_a_refusal_exits_with_1(monkeypatch, capsys, error, status, has_traceback):
    def fail():
        raise error

    monkeypatch.setattr(main, "app", fail)
    with pytest.raises(SystemExit) as stopped:
        main.main()
    output = capsys.readouterr().err
    assert (stopped.value.code, "Traceback" in output) == (status, has_traceback)
    assert output.startswith("error: ") == (status == 1)


def test_the_version_is_the_packages(command):
    assert command("--version").stdout == f"xlmindic {importlib.metadata.version('xlmindic')}\n"
