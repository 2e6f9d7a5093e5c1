"""A real systemd in namespaces and a cgroup of its own, with the shipped units installed."""

import json
import os
import select
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from waiting import TIME_LIMIT, wait_for

HERE = Path(__file__).parent
DEPLOY = HERE.parents[1] / "deploy"
NAMESPACES = ["--cgroup", "--ipc", "--mount", "--pid"]


def require(program):
    search = os.pathsep.join([*os.get_exec_path(), "/usr/lib/systemd", "/lib/systemd"])
    return shutil.which(program, path=search) or pytest.skip(f"{program} is not installed")


class Systemd:
    """Paths and process ids are those seen inside the namespaces."""

    def __init__(self, init_pid):
        self.enter = [require("nsenter"), f"--target={init_pid}", *NAMESPACES]
        self.root = Path(f"/proc/{init_pid}/root")

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def run(self, *command, check=True):
        # `timeout` is inside, as killing nsenter would leave its child running.
        done = subprocess.run(
            [*self.enter, "timeout", "--signal=KILL", str(TIME_LIMIT), *map(str, command)],
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT + 5,
        )
        assert not check or done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done

    def ctl(self, *arguments, check=True):
        return self.run("/usr/local/bin/systemctl", *arguments, check=check)

    def show(self, unit, name):
        return self.ctl("show", "--value", "--property", name, unit).stdout.strip()

    def pid(self, unit):
        return int(self.show(unit, "MainPID"))

    def units(self, pattern, states="active,activating,deactivating,reloading,failed"):
        listing = self.ctl("list-units", "--plain", "--no-legend", f"--state={states}", pattern)
        return {line.split()[0] for line in listing.stdout.splitlines()}

    def signal(self, unit, name):
        self.ctl("kill", "--kill-who=main", f"--signal={name}", unit)

    def log(self, unit):
        return self.path(f"/run/log/{unit}").read_text()

    def configure(self, channel, **settings):
        """Adds to the channel's environment file."""
        with self.path(f"/run/config/baton/baton@{channel}.env").open("a") as file:
            file.writelines(f"{key}={shlex.quote(str(value))}\n" for key, value in settings.items())

    def override(self, setting, unit="baton-.service"):
        """By default, for every service."""
        drop_in = self.path(f"/run/extra/{unit}.d/60-test.conf")
        drop_in.write_text(f"[Service]\n{setting}\n")
        self.ctl("daemon-reload")

    def status(self, channel):
        """`baton status`, or None without a live owner."""
        done = self.run("/usr/local/bin/baton", "status", "--json", channel, check=False)
        return json.loads(done.stdout) if done.returncode == 0 else None

    def shared_memory(self):
        return sorted(file.name for file in self.path("/dev/shm").iterdir())


@contextmanager
def child_cgroup():
    """A manager takes over every process in its cgroup, so it gets an empty one."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    hierarchy = next((mount[1] for mount in mounts if mount[2] == "cgroup2"), None)
    if hierarchy is None:
        pytest.skip("no cgroup2 hierarchy is mounted")
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].partition("\n")[0]
    cgroup = Path(hierarchy, own, f"baton-test-{os.getpid()}")
    try:
        cgroup.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        yield cgroup
    finally:
        wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "all have gone")
        for folder, _, _ in os.walk(cgroup, topdown=False):
            Path(folder).rmdir()


def wait_for_init(unshare):
    """The outside id of its child, once that has started the manager."""
    assert select.select([unshare.stdout], [], [], TIME_LIMIT)[0], "boot.sh hangs"
    init_pid = unshare.stdout.readline()
    assert init_pid, "boot.sh failed"
    return int(init_pid)


@contextmanager
def boot(baton):
    """Skips the test without systemd or the rights. Prints the logs at the end."""
    tools = [require(name) for name in ("systemd", "systemctl", "systemd-sysusers")]
    unshare = [require("unshare"), *NAMESPACES, "--fork", "--kill-child"]
    if os.geteuid() != 0:
        pytest.skip("running a private systemd needs root")
    trial = subprocess.run(
        [*unshare, "--mount-proc", "true"], capture_output=True, text=True, timeout=TIME_LIMIT
    )
    if trial.returncode != 0:
        pytest.skip(f"cannot make namespaces: {trial.stderr.strip()}")

    with child_cgroup() as cgroup:
        join = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', cgroup / "cgroup.procs"]
        # The manager's end is tied to the pipe, so it cannot outlive pytest.
        process = subprocess.Popen(
            [*join, *unshare, "sh", HERE / "boot.sh", DEPLOY, baton, *tools],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            umask=0o022,
            env={key: value for key, value in os.environ.items() if not key.startswith("BATON_")},
        )
        try:
            systemd = Systemd(wait_for_init(process))
            wait_for(lambda: systemd.ctl("show", check=False).returncode == 0, "systemd answers")
            try:
                yield systemd
            finally:
                for log in sorted(systemd.path("/run/log").iterdir()):
                    print(f"--- {log.name}\n{log.read_text()}")
        finally:
            process.kill()
            print(process.communicate(timeout=TIME_LIMIT)[0])
