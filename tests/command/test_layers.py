"""The check of includes and imports that `./dev lint` runs."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "scripts" / "check_layers.py"
HEADERS = [
    "shared/include/baton/wait.hpp",
    "shared/os/fork.hpp",
    "shared/peer/peer.hpp",
    "producer/include/baton/producer.hpp",
    "producer/owner/owner.hpp",
    "consumer/vector_add/pace.hpp",
    "c/include/baton/baton.h",
]


@pytest.mark.parametrize(
    ("file", "include", "complaint"),
    [
        ("shared/peer/new.cpp", '"shared/os/fork.hpp"', ""),
        ("producer/send/new.cpp", '"producer/owner/owner.hpp"', ""),
        ("cli/new.cpp", "<baton/producer.hpp>", ""),
        ("tests/new.cpp", '"shared/peer/peer.hpp"', ""),
        ("shared/os/new.cpp", '"shared/peer/peer.hpp"', "may not include shared/peer/peer.hpp"),
        ("shared/os/new.cpp", '"../peer/peer.hpp"', "may not include shared/peer/peer.hpp"),
        ("shared/peer/new.cpp", "<baton/producer.hpp>", "may not include producer/include"),
        ("consumer/receive/new.cpp", '"producer/owner/owner.hpp"', "may not include producer/"),
        ("producer/include/baton/new.hpp", '"shared/os/fork.hpp"', "may not include shared/os"),
        ("shared/vector_add/new.cpp", '"shared/os/fork.hpp"', "may not include shared/os"),
        ("cli/job/new.cpp", "<shared/peer/peer.hpp>", "may not include shared/peer"),
        ("python/binding/new.cpp", '"shared/os/fork.hpp"', "may not include shared/os"),
        ("c/new.cpp", "<baton/baton.h>", ""),
        ("c/new.cpp", '"shared/os/fork.hpp"', "may not include shared/os"),
        ("c/include/baton/new.h", "<baton/wait.hpp>", "may not include shared/include"),
        ("cli/new.cpp", "<baton/baton.h>", "may not include c/include"),
        ("examples/new.cu", '"consumer/vector_add/pace.hpp"', "may not include consumer/"),
        ("shared/protocol/new.cpp", "<sys/mman.h>", "neither CUDA nor system calls"),
        ("shared/new.cpp", "<vector>", "in no layer"),
    ],
)
def test_an_include_against_the_layers_is_named(tmp_path, file, include, complaint):
    for name in (*HEADERS, file):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#include {include}\n" if name == file else "")
    assert_complains(tmp_path, file, complaint)


@pytest.mark.parametrize(
    ("module", "line", "complaint"),
    [
        ("_pool/new.py", "from baton._values.payload import Payload", ""),
        ("_values/new.py", "from baton import _core", ""),
        ("_pool/new.py", "from . import worker", ""),
        ("_values/new.py", "import queue", ""),
        ("_values/new.py", "import baton._pool.pool", "may not import baton._pool"),
        ("_pool/new.py", "from baton import _queue", "may not import baton._queue"),
        ("_pool/new.py", "from .._queue import link", "may not import baton._queue"),
        ("_weights.py", "import baton", "may not import baton"),
        ("__init__.py", "from baton import ray", "may not import baton.ray"),
        ("_new.py", "import os", "in no layer"),
    ],
)
def test_an_import_against_the_layers_is_named(tmp_path, module, line, complaint):
    file = Path("python/baton", module)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"{line}\n")
    assert_complains(tmp_path, file, complaint)


def assert_complains(root, file, complaint):
    check = subprocess.run(
        [sys.executable, CHECK, file], cwd=root, capture_output=True, text=True, timeout=60
    )
    assert check.returncode == bool(complaint)
    assert complaint in check.stderr
