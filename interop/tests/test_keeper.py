"""`zooka keeper`, through kazoo and ZooKeeper's own shell."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from kazoo.exceptions import BadVersionError, NoAuthError, NotReadOnlyCallError, RolledBackError
from kazoo.security import CREATOR_ALL_ACL

from harness import programs
from harness.client import fresh_name
from harness.process import run
from harness.servers import four_letters, kazoo
from harness.wait import DEADLINE_SECONDS, until
from harness.zookeeper_wire import Op, Session

OPEN = [(31, "world", "anyone")]


@pytest.fixture
def path():
    return "/" + fresh_name("n")


def test_a_failed_transaction_changes_nothing(zookeeper, path):
    with kazoo(zookeeper.address) as tree:
        transaction = tree.transaction()
        transaction.create(path)
        transaction.check(path, 7)
        assert [type(result) for result in transaction.commit()] == [
            RolledBackError,
            BadVersionError,
        ]
        assert tree.exists(path) is None


def test_a_lock_passes_on_when_its_holder_leaves(zookeeper, path):
    with kazoo(zookeeper.address) as waiter, ThreadPoolExecutor() as pool:
        with kazoo(zookeeper.address) as holder:
            assert holder.Lock(path, "holder").acquire()
            lock = waiter.Lock(path, "waiter")
            acquired = pool.submit(lock.acquire, timeout=DEADLINE_SECONDS)
            until(lambda: lock.contenders() == ["holder", "waiter"], "the waiter to queue")
            assert not acquired.done()
        assert acquired.result()


def test_a_login_opens_a_private_node(zookeeper, path):
    with kazoo(zookeeper.address, auth_data=[("digest", "ann:secret")]) as ann:
        ann.create(path, b"hers", acl=CREATOR_ALL_ACL)
    with kazoo(zookeeper.address) as tree:
        with pytest.raises(NoAuthError):
            tree.get(path)
        tree.add_auth("digest", "ann:secret")
        assert tree.get(path)[0] == b"hers"


def test_health_checks_and_version_probes_work(zookeeper):
    assert four_letters(zookeeper.port, "ruok") == "imok"
    assert "zk_server_state\tstandalone\n" in four_letters(zookeeper.port, "mntr")
    with kazoo(zookeeper.address) as tree:
        assert tree.server_version()[:2] == (3, 9)


@pytest.mark.slow
def test_zookeepers_shell_lists_the_tree(own_lab):
    shell = programs.zookeeper_shell(own_lab.zookeeper().address)
    run([*shell, "create", "/made", "by-the-shell"])
    assert "[made, zookeeper]" in run([*shell, "ls", "/"]).stdout.splitlines()


def test_a_session_outlives_a_killed_server(own_lab):
    server = own_lab.zookeeper()
    with kazoo(server.address) as tree:
        owner = tree.create("/mine", ephemeral=True, include_data=True)[1].ephemeralOwner
        server.kill()
        until(lambda: not tree.connected, "the client to notice")
        server.start()
        until(lambda: tree.connected, "the client to return")
        assert tree.client_id[0] == tree.exists("/mine").ephemeralOwner == owner


def test_kill_under_load_loses_no_acknowledged_node(own_lab):
    server, numbers, acknowledged = own_lab.zookeeper(), itertools.count(), []
    # Large enough that the kills meet snapshots and new log segments.
    data = bytes(range(256)) * 16

    def write(enough, goal):
        session = Session(server.port)
        try:
            for sent in itertools.count():
                session.send(Op.CREATE, f"/{next(numbers)}", data, OPEN, 0)
                if sent >= 50:
                    reply = session.receive()
                    assert reply.code == 0
                    acknowledged.append(reply.body.text())
                if len(acknowledged) >= goal:
                    enough.set()
        except ConnectionError:
            session.disconnect()

    for _ in range(4):
        enough = threading.Event()
        with ThreadPoolExecutor() as pool:
            writers = [pool.submit(write, enough, len(acknowledged) + 1100) for _ in range(3)]
            reached = enough.wait(DEADLINE_SECONDS)
            server.kill()
        assert reached and [writer.result() for writer in writers] == [None] * 3
        server.start()
    reader = Session(server.port)
    lost = [path for path in acknowledged if reader.call(Op.GET_DATA, path, False).code]
    assert lost == []
    assert reader.call(Op.GET_DATA, acknowledged[-1], False).body.buffer() == data


@pytest.mark.zooka_only
def test_a_full_disk_refuses_writes_but_not_deletes(own_lab, tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=12m disk "$0" && eval "$1"']
    if not shutil.which("unshare") or run([*mount, tmp_path, "true"], check=False).returncode:
        pytest.skip("this machine allows no private mount")
    holder = own_lab.spawn("disk", [*mount, tmp_path, "echo mounted; exec sleep 600"])
    holder.await_output("mounted")
    disk = Path(f"/proc/{holder.pid}/root{tmp_path}")
    (disk / "ballast").write_bytes(bytes(4 << 20))
    server, data, made = own_lab.zookeeper({"dataDir": disk}), bytes(50_000), []
    with kazoo(server.address) as tree, pytest.raises(NotReadOnlyCallError):
        for _ in range(500):
            made.append(tree.create("/n", data, sequence=True))
    with pytest.raises(OSError, match="No space left"):
        (disk / "the rest").write_bytes(bytes(12 << 20))

    server.kill()
    with kazoo(server.start().address) as tree:
        tree.delete(made.pop())
        with pytest.raises(NotReadOnlyCallError):
            tree.create("/refused", data)
        (disk / "ballast").unlink()
        made.append(tree.create("/room", data))
    server.restart()
    with kazoo(server.address) as tree:
        assert {f"/{name}" for name in tree.get_children("/")} == {*made, "/zookeeper"}
        assert all(tree.get(path)[0] == data for path in made)
