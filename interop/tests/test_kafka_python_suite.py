"""kafka-python's own integration tests, from its source package."""

import sys
import xml.etree.ElementTree as ElementTree
from collections import Counter
from importlib.metadata import version

import pytest

from harness import peers
from harness.process import run

# The others start brokers of their own, by Kafka's scripts.
FILES = [
    f"test/integration/test_{part}_integration.py" for part in ("admin", "consumer", "producer")
]
# What the suite gives a broker that it starts.
SETTINGS = {
    "broker.id": 0,
    "num.partitions": 4,
    "group.min.session.timeout.ms": 1000,
    "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}
# The package leaves out the module that starts and stops servers. Ours is running already.
SERVICE = """
from unittest.mock import Mock
ExternalService = SpawnedService = lambda *_: Mock()
"""


def source():
    wanted = f"kafka-python=={version('kafka-python')}"

    def fill(folder):
        download = ("download", "--no-deps", "--no-binary=kafka-python", wanted)
        peers.install_step(sys.executable, "-m", "pip", *download, cwd=folder)
        [archive] = folder.glob("*.tar.gz")
        peers.install_step("tar", "-xf", archive, "--strip-components=1", cwd=folder)
        (folder / "test/__init__.py").touch()
        (folder / "test/service.py").write_text(SERVICE)

    return peers.prepare("kafka-python-suite", wanted + SERVICE, fill)


@pytest.mark.slow
@pytest.mark.timeout(1000)
def test_kafka_pythons_own_suite(own_lab):
    broker, report = own_lab.broker(SETTINGS), own_lab.directory / "report.xml"
    environment = {
        "KAFKA_URI": f"kafka://{broker.address}",
        "KAFKA_VERSION": "3.9.2",
        "KAFKA_ROOT": str(own_lab.directory),
    }
    options = [f"--junit-xml={report}", "--timeout=120", "--timeout-method=signal", "-rfEs"]
    options += ["--tb=short", "--show-capture=no", "-pno:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, *FILES]
    done = run(command, cwd=source(), env=environment, check=False, seconds=900)
    print(done.stdout, done.stderr)
    outcomes = {
        case.get("name"): next((child.tag for child in case), "passed")
        for case in ElementTree.parse(report).iter("testcase")
    }
    assert [name for name, end in outcomes.items() if end not in ("passed", "skipped")] == []
    assert Counter(outcomes.values()) == {"passed": 51, "skipped": 5}
