"""File systems that refuse O_TMPFILE, as NFS and gVisor do."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from waiting import wait_for

# With STOP_AT_LINK, it also stops the process just before a draft would get its name.
PRELOAD = """
#include <linux/fcntl.h>
#include <sys/syscall.h>
#include <cerrno>
#include <csignal>
#include <cstdlib>
extern "C" int open(const char* path, int flags, int mode) {
  const bool unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  return unnamed ? (errno = EOPNOTSUPP, -1) : syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
extern "C" int linkat(int here, const char* from, int there, const char* to, int flags) noexcept {
  if (getenv("STOP_AT_LINK")) raise(SIGSTOP);
  return syscall(SYS_linkat, here, from, there, to, flags);
}
"""
SUM = "--a a.npy --b 1 --out c.npy"


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "no_tmpfile.so"
    compiler = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", library]
    subprocess.run(compiler, input=PRELOAD, text=True, check=True)
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


def test_a_channel_works_and_leaves_nothing(baton, private_shm, env):
    assert baton.run("-n 2 --jobs 50 --json", env=env).json()["verified"] == 50
    baton("doctor --device host", env=env).output()
    assert names_in(baton.shm) == []


@pytest.mark.parametrize("line", ["clean", "run --device host --jobs 1"])
def test_a_segments_draft_is_removed_once_its_creator_is_dead(baton, private_shm, env, line):
    creator = baton("serve NAME --device host --slot-bytes 8", env=env | {"STOP_AT_LINK": "1"})
    os.waitpid(creator.pid, os.WUNTRACED)
    (draft,) = baton.shm.iterdir()
    assert draft.stat().st_mode & 0o777 == 0o600
    assert baton("status").output() == "no channels\n"
    baton(line, env=env).output()
    assert draft.exists()
    creator.stop(signal.SIGKILL)
    baton(line, env=env).output()
    assert names_in(baton.shm) == []


def test_the_next_sum_removes_the_draft_of_one_that_was_killed(baton, env):
    np.save("a.npy", np.arange(100))
    baton(f"produce NAME --device host {SUM}", env=env)
    os.kill(baton.status_when()["owner_pid"], signal.SIGKILL)
    wait_for(lambda: not baton.processes())
    assert len(names_in(Path())) == 2
    baton.run(SUM, env=env).output()
    assert names_in(Path()) == ["a.npy", "c.npy"]
    assert np.load("c.npy").tolist() == list(range(1, 101))
