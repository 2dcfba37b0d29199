"""Command lines: the zooka binary, Java classes, Kafka's tools, and our own small clients."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from harness import peers
from harness.process import run

REPOSITORY = peers.INTEROP.parent
BUILD_SECONDS = 1800
# A test's JVM lives for seconds: these flags favour its start over its peak speed.
BRIEF_JVM = ("-XX:TieredStopAtLevel=1", "-Xshare:auto", "-XX:+UseSerialGC", "-Xmx512m")

_HERE = Path(__file__).parent
KAFKA_TOOLS = {
    "acls": "kafka.admin.AclCommand",
    "broker-api-versions": "kafka.admin.BrokerApiVersionsCommand",
    "cluster": "org.apache.kafka.tools.ClusterTool",
    "configs": "kafka.admin.ConfigCommand",
    "console-consumer": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "console-producer": "kafka.tools.ConsoleProducer",
    "consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "dump-log": "kafka.tools.DumpLogSegments",
    "get-offsets": "org.apache.kafka.tools.GetOffsetShell",
    "log-dirs": "org.apache.kafka.tools.LogDirsCommand",
    "delete-records": "org.apache.kafka.tools.DeleteRecordsCommand",
    "leader-election": "org.apache.kafka.tools.LeaderElectionCommand",
    "metadata-quorum": "org.apache.kafka.tools.MetadataQuorumCommand",
    "reassign-partitions": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
    "topics": "org.apache.kafka.tools.TopicCommand",
    "transactions": "org.apache.kafka.tools.TransactionsCommand",
}


@cache
def zooka(profile: str = "dev") -> Path:
    """Return the binary that `ZOOKA_BIN` names, or else build one."""
    if given := os.environ.get("ZOOKA_BIN"):
        return Path(given).resolve(strict=True)
    build = ["cargo", "build", "--locked", "--bin=zooka", f"--profile={profile}"]
    build.append("--message-format=json-render-diagnostics")
    messages = run(build, cwd=REPOSITORY, seconds=BUILD_SECONDS).stdout.splitlines()
    return next(Path(path) for line in messages if (path := json.loads(line).get("executable")))


def build_released_zooka(commit: str) -> Path:
    """Return the debug binary of a released commit, built from this repository's history."""

    def build(output_directory: Path) -> None:
        with tempfile.TemporaryDirectory() as source_directory:
            source = Path(source_directory)
            run(["git", "archive", f"--output={source / 'source.tar'}", commit], cwd=REPOSITORY)
            run(["tar", "-xf", "source.tar"], cwd=source)
            command = ["cargo", "build", "--locked", "--bin=zooka", "--target-dir=target"]
            run(command, cwd=source, seconds=BUILD_SECONDS)
            shutil.copy(source / "target/debug/zooka", output_directory)

    return peers.prepare(f"zooka-{commit}", commit, build) / "zooka"


def java(
    peer: str,
    main_class: str,
    *,
    flags: Sequence[str] = BRIEF_JVM,
    log_level: str = "WARN",
    classes: Sequence[Path] = (),
) -> list[str]:
    """Return the command that runs a class with a peer's jars, logging to stderr."""
    return [
        "java",
        *flags,
        f"-Dlog.level={log_level}",
        f"-Dlog4j.configuration={(_HERE / 'log4j.properties').as_uri()}",
        "-cp",
        os.pathsep.join(map(str, [*classes, peers.jars(peer) / "*"])),
        main_class,
    ]


def kafka_tool(script: str) -> list[str]:
    """Return the command behind one of Kafka's scripts: `topics` for `kafka-topics.sh`."""
    return java(peers.KAFKA, KAFKA_TOOLS[script])


def zookeeper_shell(address: str) -> list[str]:
    return [*java(peers.ZOOKEEPER, "org.apache.zookeeper.ZooKeeperMain"), "-server", address]
