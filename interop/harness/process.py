"""Child processes that cannot outlive the harness, and free ports for them."""

import fcntl
import os
import random
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from harness.wait import DEADLINE_SECONDS, until

Command = Sequence[str | Path]

# Below the range that the kernel gives to outgoing connections, so that a port
# stays free while its server restarts.
_ports = iter(random.sample(range(10_000, 32_000), 22_000))


@cache
def _claims() -> int:
    """Open the file in which each run on this machine locks one byte for each port of its own."""
    path = Path(tempfile.gettempdir()) / f"zooka-ports-{os.getuid()}"
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def free_port() -> int:
    """Return a port that no other run takes, even while nothing listens on it."""
    claims = _claims()
    for port in _ports:
        with socket.socket() as probe:
            try:
                fcntl.lockf(claims, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise RuntimeError("no free port is left")


@cache
def _warden() -> subprocess.Popen[bytes]:
    """Lead the process group of all children, and kill it when our end of the pipe closes.

    The kernel closes it however the harness ends, by `kill -9` too.
    """
    script = "trap '' HUP; read -r _; kill -KILL 0"
    return subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, process_group=0)


def run(
    command: Command,
    *,
    stdin: str = "",
    check: bool = True,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    seconds: float = DEADLINE_SECONDS,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end. With `check`, a failure raises an error that shows its output."""
    done = subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        timeout=seconds,
        process_group=_warden().pid,
        check=False,
    )
    if check and done.returncode != 0:
        line = shlex.join(map(str, command))
        raise RuntimeError(f"{line} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


class Process:
    """A program that runs in the background, with its output in files. It can be started again."""

    def __init__(
        self, directory: Path, command: Command = (), env: Mapping[str, str] | None = None
    ) -> None:
        directory.mkdir(parents=True)
        self.directory = directory
        self.command = command
        self.env = dict(env or {})
        self._runs: list[subprocess.Popen[bytes]] = []

    def launch(self) -> None:
        """Start the program without waiting for it."""
        assert not self.running, f"{self.directory.name} is already running"
        out, err = (self._output(stream, len(self._runs) + 1) for stream in ("out", "err"))
        with out.open("wb") as stdout, err.open("wb") as stderr:
            child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=self.directory,
                env={**os.environ, **self.env},
                process_group=_warden().pid,
            )
        self._runs.append(child)

    @property
    def pid(self) -> int:
        return self._runs[-1].pid

    @property
    def running(self) -> bool:
        return bool(self._runs) and self._runs[-1].poll() is None

    def cpu_seconds(self) -> float:
        # The clock of clock_getcpuclockid(3): every thread's time, the kernel's share included.
        return time.clock_gettime(~self.pid << 3 | 2)

    def stdout(self) -> str:
        """Return what the latest run has printed so far."""
        return self._output("out", len(self._runs)).read_text(errors="replace")

    def stderr(self) -> str:
        """Return what the latest run has logged so far."""
        return self._output("err", len(self._runs)).read_text(errors="replace")

    def await_output(self, text: str) -> None:
        """Wait until the latest run has written `text` to either stream."""

        def written() -> bool:
            running = self.running
            if text in self.stdout() or text in self.stderr():
                return True
            if not running:
                raise RuntimeError(f"{self.directory.name} ended early:\n{self.tail()}")
            return False

        until(written, f"{self.directory.name} to write {text!r}")

    def wait(self, seconds: float = DEADLINE_SECONDS) -> int:
        """Wait for the program to end, and return its exit code."""
        return self._runs[-1].wait(seconds)

    def stop(self, by: signal.Signals = signal.SIGTERM) -> int:
        self._runs[-1].send_signal(by)
        return self.wait()

    def kill(self) -> None:
        if self.running:
            self.stop(signal.SIGKILL)

    def pause(self) -> None:
        """Return once every thread has stopped, which is some time after the signal is sent."""
        self._runs[-1].send_signal(signal.SIGSTOP)
        if self.running:
            os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        self._runs[-1].send_signal(signal.SIGCONT)

    def tail(self, lines: int = 30) -> str:
        """Return the end of each run's output, for a failure report."""
        return "".join(
            f"--- {path}\n" + "".join(text.splitlines(keepends=True)[-lines:])
            for path in sorted(self.directory.glob("run-*"))
            if (text := path.read_text(errors="replace"))
        )

    def _output(self, stream: str, run_number: int) -> Path:
        return self.directory / f"run-{run_number}.{stream}"
