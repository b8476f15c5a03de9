import gc
import signal
import time

import pytest

from xlmindic.core.errors import Stopped
from xlmindic.core.signals import stopping_on


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_comes_in_the_collectors_callback_still_stops_and_tidying_is_left_alone(number):
    def callback(*_):
        gc.callbacks.remove(callback)
        signal.raise_signal(number)

    steps = []
    with pytest.raises(Stopped), stopping_on(number):
        gc.callbacks.append(callback)
        try:
            gc.collect()
            steps.append("swallowed")
            time.sleep(30)
        finally:
            time.sleep(0.5)
            steps.append("tidied")
    assert steps == ["swallowed", "tidied"] and signal.getitimer(signal.ITIMER_REAL) == (0, 0)
