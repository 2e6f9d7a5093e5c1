"""Polling, for every suite that watches other processes."""

import time

TIME_LIMIT = 30  # seconds, for any one command or condition


def wait_for(condition, what="the condition came true"):
    """The first true value that `condition` returns."""
    deadline = time.monotonic() + TIME_LIMIT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return value
