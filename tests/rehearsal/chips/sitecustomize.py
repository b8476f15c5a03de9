"""Lets the rehearsal hang a worker's chips: after SIGUSR1, its main thread never goes on.

Its heartbeats go on, so only a look at its progress can tell. ~/hung gets the place where it stopped.
"""

import signal
import time
import traceback
from pathlib import Path
from types import FrameType


def _hang(_: int, frame: FrameType | None) -> None:
    (Path.home() / "hung").write_text("".join(traceback.format_stack(frame)))
    while True:
        time.sleep(60)


signal.signal(signal.SIGUSR1, _hang)
