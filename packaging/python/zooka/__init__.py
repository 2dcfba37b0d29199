"""A throw-away Kafka broker for tests, run by the zooka command that this package holds."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

__all__ = ["Broker", "StartError", "executable"]

_STOP_SECONDS = 30


class StartError(RuntimeError):
    """The broker did not start. The message names the cause."""


def executable() -> Path:
    """Return the zooka command of this package, whether or not it is on the PATH."""
    files = metadata.files("zooka") or []
    return next(Path(file.locate()).resolve() for file in files if file.name == "zooka")


class Broker:
    """A broker and its ZooKeeper, on free ports of 127.0.0.1, with data in a temporary directory.

    It runs from its creation until `close`, or until the end of a `with` block.
    """

    bootstrap_servers: str
    """The host:port for Kafka clients."""

    zookeeper: str
    """The host:port for ZooKeeper clients."""

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        """Start a broker with these settings of Kafka's."""
        self._directory = tempfile.TemporaryDirectory(prefix="zooka-")
        self._settings = dict(settings or {})
        self._process: subprocess.Popen[str] | None = None
        self.bootstrap_servers = self.zookeeper = "127.0.0.1:0"
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    @property
    def log(self) -> str:
        """What the broker has logged."""
        return self._log_file.read_text()

    @property
    def _log_file(self) -> Path:
        return Path(self._directory.name) / "zooka.log"

    def start(self) -> None:
        """Start a stopped broker again, on its ports and with its data."""
        if self._process:
            return
        settings = {
            "listeners": f"PLAINTEXT://{self.bootstrap_servers}",
            "keeper.listener": self.zookeeper,
            "console.listener": "",
            # The data does not outlive the test, so a sync would only cost time.
            "log.flush.before.ack": "never",
            "log.dirs": Path(self._directory.name) / "data",
            **self._settings,
        }
        overrides = [f"--override={key}={value}" for key, value in settings.items()]
        # Variables that are meant for another broker could make this one join its cluster.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("KAFKA_") or name.endswith("_OPTS")
        }
        with self._log_file.open("a") as log:
            self._process = process = subprocess.Popen(
                [executable(), "start", *overrides],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        addresses: dict[str, str] = {}
        for line in process.stdout or []:
            label, _, address = line.strip().partition(" ")
            addresses.setdefault(label, address.strip().rpartition("://")[2])
            if label == "ZooKeeper":
                self.bootstrap_servers, self.zookeeper = addresses["Kafka"], addresses[label]
                return
        self.stop()
        raise StartError(self.log.strip().rpartition("\n")[2].removeprefix("error: "))

    def stop(self) -> None:
        """Stop the broker. Its data stays."""
        process, self._process = self._process, None
        if not process:
            return
        with process:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()

    def close(self) -> None:
        """Stop the broker and remove its data."""
        self.stop()
        self._directory.cleanup()

    def __enter__(self) -> Broker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
