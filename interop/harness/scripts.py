"""One command line, given to zooka's tools and to Kafka's."""

import base64
import re
import select
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from harness import peers, programs
from harness.process import run
from harness.wait import DEADLINE_SECONDS

_SOURCE = Path(__file__).with_name("ManyTools.java")
_OLD_TOOLS = {
    "configs": "kafka.admin.ConfigCommand",
    "preferred-replica-election": "kafka.admin.PreferredReplicaLeaderElectionCommand",
    "reassign-partitions": "kafka.admin.ReassignPartitionsCommand",
    "topics": "kafka.admin.TopicCommand",
}


class Result(NamedTuple):
    code: int
    output: str

    def words(self) -> list[list[str]]:
        """Return the words of each line, with none of the order that hash tables give."""
        lines = (re.findall(r"[^\s,{}\[\]()]+", line) for line in self.output.splitlines())
        return sorted(sorted(words) for words in lines if words)


class Tools(Protocol):
    def __call__(self, line: str) -> Result: ...


def ours(line: str) -> Result:
    done = run([str(programs.zooka()), *line.split()], check=False)
    assert done.returncode == 0 or done.stderr.count("\n") == 1, done.stderr
    return Result(done.returncode, done.stdout)


@contextmanager
def kafkas(peer: str = peers.KAFKA) -> Iterator[Tools]:
    """Yield Kafka's tools, all in one JVM, which ends with its input."""

    def fill(folder: Path) -> None:
        jars = peers.jars(peers.KAFKA) / "*"
        peers.install_step("javac", "-cp", jars, "-d", folder, _SOURCE, cwd=folder)

    classes = peers.prepare("many-tools", _SOURCE.read_text(), fill)
    tools: Mapping[str, str] = programs.KAFKA_TOOLS if peer == peers.KAFKA else _OLD_TOOLS
    command = programs.java(peer, "ManyTools", classes=[classes])
    jvm = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def call(line: str) -> Result:
        assert jvm.stdin is not None
        assert jvm.stdout is not None
        tool, *flags = line.split()
        print(tools[tool], *flags, sep="\t", file=jvm.stdin, flush=True)
        assert select.select([jvm.stdout], [], [], 2 * DEADLINE_SECONDS)[0], f"{line} hangs"
        code, output = jvm.stdout.readline().split("\t")
        return Result(int(code), base64.b64decode(output).decode())

    with jvm:
        try:
            yield call
        finally:
            jvm.kill()
