"""Follows each tutorial in an empty folder, and compares the output with what its page shows.

A page's fenced blocks are read like this:

- One that follows "Save this as `NAME`:" is a file.
- `sh` holds commands that must succeed, unless a comment just above says that they are not run.
- `console` holds commands after "$ ", and all that they print.
- `diff` holds the changes for a GPU. The lines that it removes must be in the files.
"""

import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
TIME_LIMIT = 300  # seconds, for a whole page
BLOCK = re.compile(r"(?P<lead>[^\n]*)\n+```(?P<language>\w+)\n(?P<text>.*?)```", re.S)


def read_page(page, channel):
    """A shell script that takes the page's steps, and what each of its transcripts should be."""
    script, transcripts, saved_lines = ["set -e"], [], set()
    for lead, language, text in BLOCK.findall(page.read_text()):
        # A name of its own lets several runs share a host.
        text = text.replace('"tutorial"', f'"{channel}"')
        lines = text.splitlines()
        if file := re.fullmatch(r"Save this as `(.+)`:", lead):
            script.append(f"cat >{file[1]} <<'END_OF_FILE'\n{text}END_OF_FILE")
            saved_lines.update(lines)
        elif language == "console":
            commands = [line[2:] for line in lines if line.startswith("$ ")]
            script += ["{", *commands, f'}} >"$TRANSCRIPTS/{len(transcripts)}" 2>&1']
            transcripts.append([line for line in lines if not line.startswith("$ ")])
        elif language == "diff":
            assert {line[1:] for line in lines if line.startswith("-")} <= saved_lines
        else:
            assert language == "sh", f"this block is neither a file nor commands:\n{text}"
            if not lead.startswith("<!-- The test does not run"):
                script.append(text)
    assert transcripts, f"{page.name} shows no output"
    return "\n".join(script), transcripts


def follow(page, folder, logs, **variables):
    channel = f"tutorial-{uuid.uuid4().hex[:12]}"
    script, expected = read_page(DOCS / page, channel)
    # The reader has no checkout on the module path.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    shell = subprocess.Popen(
        ["bash", "-c", script],
        cwd=folder,
        env=environment | variables | {"TRANSCRIPTS": str(logs)},
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    )
    segment = Path("/dev/shm") / f"baton.{channel}"
    try:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(TIME_LIMIT)
        printed = [log.read_text().splitlines() for log in sorted(logs.iterdir(), key=number)]
        assert printed == expected
        assert shell.returncode == 0
        assert not segment.exists()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
        segment.unlink(missing_ok=True)


def number(log):
    return int(log.name)


def test_the_cpp_tutorial(programs, tmp_path, tmp_path_factory):
    # Building the library again would take minutes, and test_cmake.py does it by FetchContent.
    (tmp_path / "baton-build").symlink_to(programs.parent.resolve())
    follow("tutorial-cpp.md", tmp_path, tmp_path_factory.mktemp("logs"))


def test_the_python_tutorial(wheel, tmp_path, tmp_path_factory):
    # The page's `python3` has to be the one that the wheel was built for.
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    logs = tmp_path_factory.mktemp("logs")
    follow("tutorial-python.md", tmp_path, logs, BATON=str(wheel), PATH=path)
