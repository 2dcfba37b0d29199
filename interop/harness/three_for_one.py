"""A `zkServer.sh start-foreground` for a suite that starts its own servers.

Asked for a lone server, it becomes one of three keepers, and kills their leader as soon as a client
has a session. Each kill adds a line to the file that `KILLS` names.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from harness.process import free_port
from harness.servers import LOOPBACK, four_letters

_PR_SET_PDEATHSIG = 1


def main() -> None:
    file, keeper = Path(sys.argv[2]), [os.environ["ZOOKA_BIN"], "keeper"]
    text = file.read_text()
    if "server.1=" not in text:
        text += "".join(f"server.{n}={LOOPBACK}:{free_port()}:{free_port()}\n" for n in (1, 2, 3))
        file.write_text(text)
        # The lowest id founds the quorum, and so leads it first.
        (file.parent / "myid").write_text("3\n")
        for number in (1, 2):
            home = file.parent / f"other-{number}"
            home.mkdir()
            (home / "myid").write_text(f"{number}\n")
            own = [line for line in text.splitlines() if not line.startswith(("data", "client"))]
            own += [f"dataDir={home}", f"clientPort={free_port()}", f"clientPortAddress={LOOPBACK}"]
            (home / "zoo.cfg").write_text("\n".join(own))
    others = sorted(file.parent.glob("other-*/zoo.cfg"))
    if others and not os.fork():
        _end_with_parent()
        _kill_leader({_port(other): _start([*keeper, str(other)]) for other in others})
        signal.pause()
    os.execv(keeper[0], [*keeper, str(file)])


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _start(command: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(["setpriv", "--pdeathsig=KILL", *command])


def _port(file: Path) -> int:
    return int(file.read_text().partition("clientPort=")[2].split()[0])


def _kill_leader(keepers: dict[int, subprocess.Popen[bytes]]) -> None:
    while True:
        for port, keeper in keepers.items():
            with suppress(OSError):
                figures = four_letters(port, "mntr")
                if "\tleader\n" in figures and "zk_global_sessions\t0\n" not in figures:
                    keeper.kill()
                    with Path(os.environ["KILLS"]).open("a") as kills:
                        print(keeper.pid, file=kills)
                    return
        time.sleep(0.01)


if __name__ == "__main__":
    main()
