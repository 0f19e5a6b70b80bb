"""Two hosts, as network namespaces of the test's own, and a cable between them."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from tests.e2e.cluster import Process

# These lead nowhere but to the other namespace.
ADDRESSES = ("192.0.2.1", "192.0.2.2")
KEEP_ALIVE = ("sh", "-c", "echo ready && exec sleep infinity")


def _entering(holder: Process) -> tuple[str, ...]:
    return ("nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials")


@dataclass(frozen=True)
class Host:
    address: str
    # Runs the command that follows it on this host.
    prefix: tuple[str, ...]

    def ip(self, arguments: str) -> None:
        subprocess.run([*self.prefix, "ip", *arguments.split()], check=True)

    def unplug(self) -> None:
        """Packets vanish in both directions, and no connection is told."""
        self.ip(f"address delete {self.address}/24 dev cable")

    def plug_in(self) -> None:
        self.ip(f"address add {self.address}/24 dev cable")


def _skip_unless_allowed() -> None:
    for tool in ("unshare", "nsenter", "ip"):
        if shutil.which(tool) is None:
            pytest.skip(f"{tool} is not on the PATH")
    make_cable = ["ip", "link", "add", "name", "one", "type", "veth", "peer", "name", "other"]
    trial = subprocess.run(["unshare", "-rn", *make_cable], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"network namespaces are not allowed here: {trial.stderr.strip()}")


@contextlib.contextmanager
def two_networked_hosts() -> Iterator[tuple[Host, Host]]:
    _skip_unless_allowed()
    with Process(["unshare", "-rn", *KEEP_ALIVE]) as first:
        first.wait_until(lambda: first.stdout, "its namespace")
        with Process([*_entering(first), "unshare", "-n", *KEEP_ALIVE]) as second:
            second.wait_until(lambda: second.stdout, "its namespace")
            near, far = Host(ADDRESSES[0], _entering(first)), Host(ADDRESSES[1], _entering(second))
            near.ip(f"link add name cable type veth peer name cable netns {second.pid}")
            for host in (near, far):
                host.ip("link set lo up")
                host.ip("link set cable up")
                host.plug_in()
            yield near, far
