"""An ext4 file system on a loop device that can lose its unsynced writes, as at a power loss."""

import fcntl
import os
import struct
from pathlib import Path

from harness.batches import records_in
from harness.lab import Lab
from harness.process import run
from harness.servers import Broker

_EXT4_IOC_SHUTDOWN = 0x8004587D
_EXT4_GOING_FLAGS_NOLOGFLUSH = 2


def can_mount_loop_devices() -> bool:
    return os.geteuid() == 0 and Path("/dev/loop-control").exists()


class Volume:
    """Holds a broker's log directory. Its mount namespace ends with the test's processes."""

    def __init__(self, lab: Lab, broker: Broker) -> None:
        self._broker = broker
        self._image = broker.directory / "volume.ext4"
        broker.log_dir.mkdir()
        run(["mkfs.ext4", "-q", self._image, "128M"])
        holder = lab.spawn("volume", ["unshare", "--mount", "sh", "-c", "echo ok; exec sleep inf"])
        holder.await_output("ok")
        self._path = Path(f"/proc/{holder.pid}/root{broker.log_dir}")
        self._enter = ["nsenter", f"--target={holder.pid}", "--mount"]
        broker.command = [*self._enter, *broker.command]
        self._mount()

    def sync(self) -> None:
        run([*self._enter, "sync", "--file-system", self._broker.log_dir])

    def read_values(self, topic: str) -> list[bytes]:
        """Return the record values in the segments of the topic's partition 0."""
        segments = sorted(self._path.glob(f"{topic}-0/*.log"))
        return [record.value for path in segments for record in records_in(path.read_bytes())]

    def lose_unsynced_writes(self) -> None:
        """Fail the file system, kill the broker, and mount the volume again with no reboot."""
        self._broker.pause()
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            flags = struct.pack("I", _EXT4_GOING_FLAGS_NOLOGFLUSH)
            fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, flags)
        finally:
            os.close(descriptor)
        self._broker.kill()
        run([*self._enter, "umount", self._broker.log_dir])
        self._mount()

    def _mount(self) -> None:
        # The long commit interval keeps the journal from saving what the broker did not sync.
        options = "--options=loop,commit=600"
        run([*self._enter, "mount", options, self._image, self._broker.log_dir])
