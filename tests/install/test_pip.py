"""Installs the package as a user would, into a clean environment outside the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ROUND_TRIP = """
import baton, pathlib
queue = baton.Queue(device="cpu")
queue.put({"works": True})
assert queue.get() == {"works": True}
folder = pathlib.Path(baton.__file__).parent
assert (folder / "py.typed").exists() and (folder / "_core.pyi").exists()
print(baton.__version__)
"""


def run(folder, *command):
    return subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True, timeout=1200
    ).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_gives_the_module_and_the_command(tmp_path, source):
    run(tmp_path, sys.executable, "-m", "venv", "env")
    programs = tmp_path / "env" / "bin"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(tmp_path, programs / "pip", "wheel", "-q", ROOT)
        (package,) = tmp_path.glob("gpu_baton-*.whl")
    run(tmp_path, programs / "pip", "install", "-q", package)
    version = run(tmp_path, programs / "python", "-c", ROUND_TRIP)
    assert run(tmp_path, programs / "baton", "--version") == f"baton {version}"
    assert (
        json.loads(run(tmp_path, programs / "baton", "run", "--jobs=99", "--json"))["verified"]
        == 99
    )
