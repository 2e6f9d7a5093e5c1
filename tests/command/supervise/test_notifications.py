"""What a worker sends to the socket of a service manager. tests/systemd has a real one."""

import socket

import pytest
from waiting import TIME_LIMIT


def messages_of_a_server(baton, address, count, **env):
    """The first `count` messages and all that follow, as the server is then stopped."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address.replace("@", "\0", 1))
        manager.settimeout(TIME_LIMIT)
        env |= {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "80000"}
        server = baton("serve NAME --device host --slot-bytes 8", env=env)
        messages = [manager.recv(4096).decode() for _ in range(count)]
        baton.status_when()
        server.popen.terminate()
        while messages[-1] != "STOPPING=1":
            messages.append(manager.recv(4096).decode())
    assert server.wait() == 0
    return messages


@pytest.mark.parametrize("kind", ["path", "abstract"])
def test_a_worker_reports_readiness_life_and_its_stop(baton, kind):
    address = f"@{baton.name}" if kind == "abstract" else str(baton.folder / "notify")
    ready = f"READY=1\nSTATUS=serving channel {baton.name}"
    assert set(messages_of_a_server(baton, address, 3)) == {ready, "WATCHDOG=1", "STOPPING=1"}


def test_a_worker_does_not_feed_the_watchdog_of_another_process(baton):
    assert "WATCHDOG=1" not in messages_of_a_server(baton, f"@{baton.name}", 1, WATCHDOG_PID="1")
