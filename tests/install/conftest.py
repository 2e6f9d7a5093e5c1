"""What the tests of installed packages share."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The wheel that pip builds from the last commit."""
    folder = tmp_path_factory.mktemp("wheel")
    options = {"cwd": folder, "check": True, "timeout": 1200}
    subprocess.run([sys.executable, "-m", "venv", "."], **options)
    subprocess.run(["bin/pip", "wheel", "-q", f"git+{ROOT.as_uri()}"], **options)
    (built,) = folder.glob("gpu_baton-*.whl")
    return built
