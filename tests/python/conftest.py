import importlib
import multiprocessing
import os
import signal
import uuid

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(autouse=True)
def limited(time_limit):
    """Every test here has one."""


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(
    params=["numpy", *(pytest.param(k, marks=pytest.mark.gpu) for k in ("torch", "cupy"))]
)
def kit(request):
    """A framework that changes arrays in place."""
    pytest.importorskip(request.param)
    return importlib.import_module("kits").Kit(request.param)


@pytest.fixture
def spawn():
    """Starts a function in a child, which must have succeeded by the end of the test."""
    children = []

    def start(function, *arguments, method="spawn"):
        children.append(
            multiprocessing.get_context(method).Process(target=function, args=arguments)
        )
        children[-1].start()
        return children[-1]

    yield start
    for child in children:
        child.join(30)
        code = child.exitcode
        child.kill()
        assert code in (0, -signal.SIGKILL)
