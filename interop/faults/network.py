"""Hosts in namespaces of their own, on a bridge that has no way out."""

import ctypes
import os
import uuid
from collections.abc import Iterable
from pathlib import Path

from harness.lab import Lab
from harness.process import run
from harness.servers import Server

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SUBNET = "10.213.0"


def leave_the_machines_network() -> None:
    """Move this process, which must have one thread, into an empty network. It needs no root."""
    maps = {"setgroups": "deny", "uid_map": f"0 {os.getuid()} 1", "gid_map": f"0 {os.getgid()} 1"}
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
        cause = os.strerror(ctypes.get_errno())
        raise SystemExit(f"error: cannot make a namespace: {cause}; allow user namespaces")
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)
    # A user's PATH may lack the folders of ip and nft.
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    run(
        ["ip", "-batch", "-"],
        stdin="link set lo up\n"
        "link add name switch address 02:00:00:00:00:01 type bridge\n"
        f"address add {_SUBNET}.254/24 dev switch\n"
        "link set switch up\n",
    )


class Host:
    """An address and a boot id for one server. This process, and so every client, reaches it."""

    def __init__(self, lab: Lab, number: int, server: Server) -> None:
        self.address = server.host = f"{_SUBNET}.{number}"
        self._boot_id = server.directory / "boot_id"
        self.reboot()
        script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && echo up && exec sleep inf'
        holder = lab.spawn(
            "host", ["unshare", "--net", "--mount", "sh", "-c", script, self._boot_id]
        )
        holder.await_output("up\n")
        self._enter = ["nsenter", f"--target={holder.pid}", "--net", "--mount"]
        server.command = [*self._enter, *server.command]
        run(
            ["ip", "-batch", "-"],
            stdin=f"link add name port{number} type veth peer name eth0 netns {holder.pid}\n"
            f"link set port{number} master switch up\n",
        )
        run(
            [*self._enter, "ip", "-batch", "-"],
            stdin=f"link set lo up\naddress add {self.address}/24 dev eth0\nlink set eth0 up\n",
        )

    def reboot(self) -> None:
        """Make the server's next start find that the page cache did not survive."""
        self._boot_id.write_text(f"{uuid.uuid4()}\n")

    def ignore(self, others: Iterable["Host"], *, reject: bool = False) -> None:
        """Drop what those hosts send here, or answer it with a reset."""
        sources = ", ".join(other.address for other in others)
        verdict = "reject with tcp reset" if reject else "drop"
        rule = f"ip saddr {{ {sources} }} ip protocol tcp {verdict}"
        self._nft(f"table ip cut {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}")

    def hear_all(self) -> None:
        self._nft("delete table ip cut")

    def _nft(self, script: str) -> None:
        run([*self._enter, "nft", script])
