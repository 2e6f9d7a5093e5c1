"""Installs the package as a user would, into a clean environment outside the checkout."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest

ROUND_TRIP = """
import baton, pathlib
queue = baton.Queue(device="cpu")
queue.put({"works": True})
assert queue.get() == {"works": True}
folder = pathlib.Path(baton.__file__).parent
assert (folder / "py.typed").exists() and (folder / "_core.pyi").exists()
print(baton.__version__)
"""
NOTIFY = """
import baton, os
baton.Producer(f"wheel-{os.getpid()}", slot_bytes=4, device="cpu", notify_systemd=True).close()
"""


def run(folder, *command, **variables):
    return subprocess.run(
        command,
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=1200,
    ).stdout


@pytest.fixture(scope="module")
def environment(wheel, tmp_path_factory):
    """A virtual environment with only the wheel in it."""
    folder = tmp_path_factory.mktemp("env")
    run(folder, sys.executable, "-m", "venv", ".")
    run(folder, "bin/pip", "install", "-q", wheel)
    return folder


def test_pip_gives_the_module_and_the_command(environment):
    version = run(environment, "bin/python", "-c", ROUND_TRIP)
    assert run(environment, "bin/baton", "--version") == f"baton {version}"
    assert json.loads(run(environment, "bin/baton", "run", "--jobs=99", "--json"))["verified"] == 99


def test_the_wheel_needs_only_the_c_and_cpp_runtimes(environment):
    (module,) = environment.glob("lib/*/site-packages/baton/_core*.so")
    for binary in [module, "bin/baton"]:
        needed = re.findall(r"NEEDED.*\[(.*?)\.so", run(environment, "readelf", "-d", binary))
        names = {name.removeprefix("lib") for name in needed if not name.startswith("ld-")}
        assert {"c"} <= names <= {"c", "m", "dl", "rt", "pthread", "gcc_s", "stdc++"}


def test_the_wheel_notifies_systemd(environment):
    path = str(environment / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(path)
        run(environment, "bin/python", "-c", NOTIFY, NOTIFY_SOCKET=path)
        assert manager.recv(4096, socket.MSG_DONTWAIT).startswith(b"READY=1\n")
