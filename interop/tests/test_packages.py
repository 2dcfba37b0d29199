"""Each package, installed outside the checkout, starts, takes a record and gives it back."""

import re
import sys
import tarfile

import pytest

from harness import programs
from harness.process import free_port, run
from harness.programs import BUILD_SECONDS, REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.zooka_only]

USERS_TEST = """
import subprocess, pytest, zooka

@pytest.fixture
def zooka_settings():
    return {"num.partitions": 3}

def tool(broker, *words, **more):
    command = [zooka.executable(), *words, "--bootstrap-server", broker.bootstrap_servers]
    return subprocess.run([*command, "--topic=t"], check=True, capture_output=True, **more).stdout

def test_a_record_outlives_a_restart(zooka_broker):
    tool(zooka_broker, "produce", input=b"hello")
    zooka_broker.stop()
    zooka_broker.start()
    assert tool(zooka_broker, "consume", "--from-beginning", "--max-messages=1") == b"hello\\n"
    assert b"PartitionCount: 3" in tool(zooka_broker, "topics", "--describe")

def test_variables_for_another_broker_are_not_read(monkeypatch):
    monkeypatch.setenv("KAFKA_NUM_PARTITIONS", "many")
    zooka.Broker().close()

def test_a_bad_setting_is_named():
    with pytest.raises(zooka.StartError, match="num.partitions"):
        zooka.Broker({"num.partitions": "many"})
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    build = ["env", f"ZOOKA_BIN={programs.zooka()}", REPOSITORY / "packaging/build", out]
    run(build, seconds=BUILD_SECONDS)
    return out


def round_trip(lab, zooka, *arguments):
    address = f"127.0.0.1:{free_port()}"
    settings = [f"listeners=PLAINTEXT://{address}", "keeper.listener=127.0.0.1:0", "log.dirs=data"]
    overrides = [f"--override={each}" for each in [*settings, "console.listener="]]
    server = lab.spawn("installed", [zooka, "start", *arguments, *overrides])
    server.await_output("  Kafka  ")
    assert "WARN" not in server.stderr()
    at = ["--bootstrap-server", address, "--topic", "t"]
    run([zooka, "produce", *at], stdin="hello\n")
    return run([zooka, "consume", *at, "--from-beginning", "--max-messages=1"]).stdout


def test_the_tarball(packages, own_lab, tmp_path):
    [package] = packages.glob("*.tar.gz")
    with tarfile.open(package) as archive:
        archive.extractall(tmp_path / "opt", filter="data")
    [zooka] = tmp_path.glob("opt/*/bin/zooka")
    assert round_trip(own_lab, zooka) == "hello\n"
    links = [
        page.parent / target
        for page in tmp_path.glob("opt/**/*.md")
        for target in re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_the_debian_package_runs_as_its_unit_says(packages, own_lab, tmp_path):
    [package] = packages.glob("*.deb")
    root = tmp_path / "root"
    run(["dpkg-deb", "--extract", package, root])
    unit = (root / "usr/lib/systemd/system/zooka.service").read_text()
    [(zooka, settings)] = re.findall(r"^ExecStart=/(\S+) start /(\S+)$", unit, re.MULTILINE)
    assert round_trip(own_lab, root / zooka, root / settings) == "hello\n"


def test_the_wheel_gives_the_command_and_a_pytest_fixture(packages, own_lab, tmp_path):
    [package] = packages.glob("*.whl")
    run([sys.executable, "-m", "venv", tmp_path / "venv"])
    run([tmp_path / "venv/bin/pip", "install", package, "pytest"], seconds=BUILD_SECONDS)
    assert round_trip(own_lab, tmp_path / "venv/bin/zooka") == "hello\n"
    (tmp_path / "test_mine.py").write_text(USERS_TEST)
    assert "3 passed" in run([tmp_path / "venv/bin/pytest", "test_mine.py"], cwd=tmp_path).stdout
