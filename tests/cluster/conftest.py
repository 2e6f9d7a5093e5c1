import signal

import pytest

TIME_LIMIT = 120


@pytest.fixture(autouse=True)
def time_limit():
    def give_up(*_):
        pytest.fail("the test ran out of time")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(TIME_LIMIT)
    yield
    signal.alarm(0)
