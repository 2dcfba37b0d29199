"""`zooka keeper import` and `export`, judged by Apache ZooKeeper and by Apache Kafka."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from kazoo.security import make_digest_acl_credential

from harness import programs
from harness.keeper_requests import OPEN, Requests, set_quota
from harness.process import run
from harness.servers import kazoo
from harness.wait import until
from harness.zookeeper_wire import Op, Session

pytestmark = pytest.mark.zooka_only

SETTINGS = {
    "forceSync": "no",
    "maxSessionTimeout": 600_000,
    "extendedTypesEnabled": "true",
    "DigestAuthenticationProvider.superDigest": make_digest_acl_credential("root", "secret"),
}
NO_SWEEP = {"znode.container.checkIntervalMs": 3_600_000}


def keeper(*words, check=True):
    return run([programs.zooka("dev"), "keeper", *words], check=check)


def whole_tree(session):
    """Return each node's data, ACL and stat, as the server sends them."""
    assert session.call(Op.AUTH, 0, "digest", "root:secret").code == 0
    session.call(Op.SYNC, "/")
    tree, unvisited = {}, ["/"]
    while unvisited:
        path = unvisited.pop()
        replies = session.call(Op.GET_DATA, path, False), session.call(Op.GET_ACL, path)
        assert [reply.code for reply in replies] == [0, 0]
        tree[path] = [reply.body.rest for reply in replies]
        listed = session.call(Op.GET_CHILDREN, path, False).body
        unvisited += [f"{path.rstrip('/')}/{name}" for name in listed.items(listed.text)]
    return tree


def churn(port, seed, rounds):
    """Write in bursts, so that writes go on while a snapshot is taken."""
    requests = Requests(seed)
    for _ in range(rounds):
        session = Session(port)
        session.call(Op.AUTH, 0, "digest", "ann:secret")
        for _ in range(60):
            session.send(*requests.write())
            session.send(*requests.multi(Op.MULTI, requests.multi_part))
            path = requests.choice(["/a/a", "/a/b", "/b/c", "/c/a"])
            acl = [OPEN, (1, "ip", f"10.0.0.{requests.randrange(99)}")]
            session.send(Op.SET_ACL, path, acl, -1)
        for _ in range(180):
            session.receive()
        if requests.random() < 0.7:
            session.call(Op.CLOSE_SESSION)
        session.disconnect()


def next_number(session):
    return int(session.call(Op.CREATE, "/n", None, [OPEN], 2).body.text()[2:])


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["", "gz", "snappy"])
def test_a_tree_moves_in_and_out_unchanged(own_lab, tmp_path, compression):
    settings = {**SETTINGS, "snapCount": 200, "snapshot.compression.method": compression}
    settings |= {"dataLogDir": tmp_path / "logs", "preAllocSize": 64}
    apache = own_lab.zookeeper(settings, kind="apache", properties=NO_SWEEP)
    session = Session(apache.port)
    set_quota(session)
    churn(apache.port, seed=1, rounds=25)
    number, tree = next_number(session), whole_tree(session)
    zxid = session.call(Op.PING).zxid
    apache.kill()

    # Whichever snapshot it starts from, the logs bring it to the same tree.
    snapshots = sorted(
        apache.data_dir.glob("version-2/snapshot.*"), key=lambda s: int(s.name.split(".")[1], 16)
    )
    assert len(snapshots) > 10 and snapshots[-1].name.endswith(compression)
    exports = set()
    for snapshot in snapshots:
        place = tmp_path / snapshot.name
        place.mkdir()
        shutil.copy(snapshot, place)
        keeper("import", place, "--from", place, "--from", tmp_path / "logs")
        keeper("export", place, "--to", place / "out")
        exports.add((place / f"out/version-2/snapshot.{zxid:x}").read_bytes())
    assert len(exports) == 1

    keeper("import", apache.settings_file)
    ours = own_lab.zookeeper(
        {**settings, "dataDir": apache.data_dir}, kind="keeper", properties=NO_SWEEP
    )
    resumed = Session(ours.port, resume=session)
    assert (resumed.id, resumed.call(Op.PING).zxid) == (session.id, zxid)
    assert whole_tree(resumed) == tree
    assert next_number(resumed) == number + 1

    churn(ours.port, seed=2, rounds=10)
    number, tree = next_number(resumed), whole_tree(resumed)
    apart = {**SETTINGS, "dataLogDir": tmp_path / "new logs"}
    back = own_lab.zookeeper(apart, kind="apache", properties=NO_SWEEP, start=False)
    keeper("export", ours.settings_file, "--to", back.data_dir)
    returned = Session(back.start().port, resume=resumed)
    assert (returned.id, returned.call(Op.PING).zxid) == (session.id, resumed.call(Op.PING).zxid)
    assert whole_tree(returned) == tree
    assert next_number(returned) == number + 1


def test_a_backup_of_a_busy_keeper_holds_every_earlier_write_and_seeds_an_ensemble(
    own_lab, tmp_path
):
    source, written, stop = own_lab.zookeeper(SETTINGS, kind="keeper"), [], threading.Event()

    def write():
        session = Session(source.port)
        session.call(Op.CREATE, "/ballast", None, [OPEN], 0)
        while not stop.wait(0.002):
            # Enough for snapshots to replace the log meanwhile.
            session.call(Op.SET_DATA, "/ballast", bytes(200_000), -1)
            written.append(next_number(session))

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            for attempt in range(5):
                before = len(written)
                until(lambda before=before: len(written) > before + 15, "more writes")
                last = written[-1]
                keeper("export", source.data_dir, "--to", tmp_path / str(attempt))
        finally:
            stop.set()
    writer.result()

    servers = own_lab.ensemble(3, SETTINGS, kind="keeper", start=False)
    keeper("import", servers[1].data_dir, "--from", tmp_path / "4")
    for server in servers:
        server.launch()
    for server in servers:
        server.await_ready()
        with kazoo(server.address) as tree:
            names = set(tree.get_children("/"))
            assert names >= {f"n{number:010}" for number in range(written[0], last + 1)}

    for words, reason in [
        (("export", source.data_dir, "--to", tmp_path / "4"), "already holds ZooKeeper's data"),
        (("export", tmp_path / "4", "--to", tmp_path / "5"), "holds no zooka-keeper.* files"),
        (("import", source.data_dir, "--from", tmp_path / "4"), "another keeper is using"),
        (("import", tmp_path / "6", "--from", source.data_dir), "lacks a transaction log"),
    ]:
        refused = keeper(*words, check=False)
        assert refused.returncode == 1 and reason in refused.stderr


@pytest.mark.slow
def test_apache_kafka_runs_on_while_its_tree_moves_in_and_out(own_lab):
    apache = own_lab.zookeeper(kind="apache")
    broker = own_lab.broker(
        {"zookeeper.session.timeout.ms": 40_000}, kind="kafka", zookeeper=apache.address
    )

    topics = set()

    def use():
        with broker.connect() as client:
            topics.add(topic := client.create_topic())
            assert client.write(topic, b"a") == 0
        with kazoo(apache.address) as tree:
            return [tree.get(path) for path in ("/brokers/ids/1", "/controller", "/cluster/id")]

    registration = use()
    apache.stop()
    ours = own_lab.zookeeper({"clientPort": apache.port}, kind="keeper", start=False)
    ours.port = apache.port
    keeper("import", ours.data_dir, "--from", apache.data_dir)
    ours.start()
    assert use() == registration

    ours.stop()
    shutil.rmtree(apache.data_dir)
    keeper("export", ours.settings_file, "--to", apache.data_dir)
    apache.start()
    assert use() == registration
    with kazoo(apache.address) as tree:
        assert set(tree.get_children("/brokers/topics")) == topics and len(topics) == 3
