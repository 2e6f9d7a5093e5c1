"""What every Python suite shares: the built programs, and a device to run them on."""

import os
import signal
import subprocess
from functools import cache
from pathlib import Path

import pytest

PROGRAMS = Path(os.environ.get("BATON_PROGRAMS", Path(__file__).parents[1] / "build" / "bin"))


@cache
def why_no_gpu():
    """Empty if there is one."""
    found = subprocess.run([PROGRAMS / "baton", "devices"], capture_output=True, text=True)
    return found.stderr.partition("error: ")[2].strip() if found.returncode else ""


def pytest_sessionstart():
    # Tests send these, and a run under nohup or in the background inherits them as ignored.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"may not be skipped here: {report.longrepr[2]}"


@pytest.fixture
def time_limit():
    def give_up(*_):
        pytest.fail("the test ran out of time")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(120)
    yield
    signal.alarm(0)


@pytest.fixture(scope="session")
def programs():
    """The folder that holds `baton` and the test programs."""
    return PROGRAMS


@pytest.fixture(params=["host", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return request.param
