"""The short examples of event loops and tickets do what they say."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import baton

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("example", "output"),
    [
        ("asyncio_cameras", "[0.0, 10.0, 20.0]\n"),
        ("tickets", "ones 10000000\n"),
        ("follow_restarts", "".join(f"frame {n} after {n} restarts\n" for n in range(3))),
    ],
)
def test_a_python_example_prints_its_answer(example, output):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, EXAMPLES / f"{example}.py"]
    assert subprocess.check_output(command, env=environment, text=True) == output


def test_the_event_loop_serves_each_channel_and_stops_on_sigterm(name, programs):
    producers = [baton.Producer(f"{name}-{n}", slot_bytes=4, device="cpu") for n in range(3)]
    command = [programs / "example_event_loop", *(producer.name for producer in producers)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            for number in range(9):
                with producers[number % 3].acquire() as slot:
                    slot.describe("int32", (1,)).numpy()[0] = number
                with producers[number % 3].collect(60) as result:
                    assert result.numpy()[0] == number + 1
        finally:
            server.terminate()
        assert server.stdout.read() == "9 jobs\n"
    assert server.returncode == 0
