"""The binary, called by the names of Kafka's and ZooKeeper's scripts."""

import pytest

from harness.process import run
from harness.programs import zooka
from harness.wait import until

pytestmark = pytest.mark.zooka_only


@pytest.fixture
def script(tmp_path):
    """Run a script whose pid files lie apart, so that it can stop only this test's servers."""

    def call(name, *words, **options):
        env = {"XDG_STATE_HOME": str(tmp_path), "LOG_DIR": str(tmp_path / "logs")}
        return run([tmp_path / "bin" / name, *words], env=env, **options)

    run([zooka(), "link", tmp_path / "bin"])
    run([zooka(), "link", "--bare", tmp_path / "bin"])
    yield call
    call("kafka-server-stop.sh", check=False)
    call("zookeeper-server-stop.sh", check=False)


def saved(server):
    server.settings_file.write_text("".join(f"{k}={v}\n" for k, v in server.settings.items()))
    return server.settings_file


@pytest.mark.slow
def test_kafkas_quick_start_works_as_typed(own_lab, script):
    keeper = own_lab.zookeeper(start=False)
    broker = own_lab.broker(zookeeper=keeper.address, start=False)
    script("zookeeper-server-start.sh", "-daemon", saved(keeper))
    script("kafka-server-start.sh", "-daemon", saved(broker), "--override", "broker.id=7")
    at = ["--bootstrap-server", broker.address, "--topic", "t"]
    assert script("kafka-topics.sh", "--create", *at).stdout == "Created topic t.\n"
    script("kafka-console-producer", *at, stdin="hello\n")
    read = script("kafka-console-consumer.sh", *at, "--from-beginning", "--max-messages", "1")
    assert read.stdout == "hello\n"
    listed = script("zookeeper-shell.sh", keeper.address, "ls", "/brokers/ids").stdout
    assert listed.startswith(f"Connecting to {keeper.address}\n")
    assert listed.endswith("\n[7]\n")

    second = script("kafka-server-start.sh", "-daemon", saved(broker), check=False)
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    script("kafka-server-stop.sh")
    listed = script("zkCli.sh", "-server", keeper.address, "ls", "/brokers/ids").stdout
    assert listed.endswith("\n[]\n")
    again = script("kafka-server-stop.sh", check=False)
    assert (again.returncode, again.stdout) == (1, "No kafka server to stop\n")
    script("zookeeper-server-stop.sh")
    assert keeper.mode() is None


@pytest.mark.slow
def test_zkserver_starts_restarts_and_stops(own_lab, script):
    keeper = own_lab.zookeeper(start=False)
    # The id of a process that lives, as a crash may leave behind, must not be signalled.
    bystander = own_lab.spawn("bystander", ["sleep", "600"])
    (keeper.data_dir / "zookeeper_server.pid").write_text(str(bystander.pid))

    def zk_server(action):
        done = script("zkServer.sh", "--config", saved(keeper).parent, action, check=False)
        return done.returncode, done.stdout.splitlines()[-1]

    try:
        assert "no zookeeper to stop" in zk_server("stop")[1]
        assert zk_server("start") == (0, "Starting zookeeper ... STARTED")
        assert "already running" in zk_server("start")[1]
        assert zk_server("restart") == (0, "Starting zookeeper ... STARTED")
        until(keeper.mode, "the keeper to serve")
        assert zk_server("status") == (0, "Mode: standalone")
    finally:
        assert zk_server("stop") == (0, "Stopping zookeeper ... STOPPED")
    assert zk_server("status") == (1, "Error contacting service. It is probably not running.")
    assert bystander.running


def test_link_replaces_no_file(tmp_path):
    (tmp_path / "zkCli.sh").write_text("mine")
    done = run([zooka(), "link", tmp_path], check=False)
    assert (done.returncode, [file.name for file in tmp_path.iterdir()]) == (1, ["zkCli.sh"])


def test_bash_completes_flags():
    script = run([zooka(), "completions", "bash"]).stdout
    ask = "COMP_WORDS=(zooka txnlog --fo); COMP_CWORD=2; _zooka zooka --fo txnlog; echo $COMPREPLY"
    assert run(["bash"], stdin=f"{script}\n{ask}").stdout == "--follow\n"
