"""The command raises its own limit on open files, and not that of the programs that it starts."""

import resource

import pytest

SOFT = 200
HARD = resource.getrlimit(resource.RLIMIT_NOFILE)[1]


@pytest.fixture(autouse=True)
def low_limit(baton):
    baton.wrapper = ["sh", "-c", f'ulimit -Sn {SOFT} && exec "$@"', "sh"]


def test_an_owner_may_open_as_many_files_as_the_hard_limit_allows(baton):
    server = baton("serve NAME --device host")
    baton.status_when()
    assert resource.prlimit(server.pid, resource.RLIMIT_NOFILE) == (HARD, HARD)


def test_a_launched_program_gets_the_original_limit(baton):
    launcher = baton("launch --no-prefix -n 1 --consumer true --producer", "ulimit -Sn")
    assert launcher.output() == f"{SOFT}\n"
