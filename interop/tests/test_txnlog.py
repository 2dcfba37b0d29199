"""`zooka txnlog`, on the files that Apache ZooKeeper and the keeper write."""

import json
import shlex

import pytest

from harness.process import run
from harness.programs import zooka
from harness.servers import kazoo
from harness.wait import until

pytestmark = pytest.mark.slow

WRITES = """
create /t
create -s /t/q- first
set /t second
create /t again
create -e /t/e
create -c /t/box
create -t 900000 /t/ttl
setAcl /t/box world:anyone:r
delete /t/q-0000000000
"""
CHANGES = [
    {"op": "create", "path": "/t"},
    {"op": "create", "path": "/t/q-0000000000", "data": "first"},
    {"op": "set", "path": "/t", "data": "second", "version": 1},
    {"op": "create", "path": "/t/e", "mode": "ephemeral"},
    {"op": "create", "path": "/t/box", "mode": "container"},
    {"op": "create", "path": "/t/ttl", "mode": "ttl", "ttl_ms": 900000},
    {"op": "set-acl", "path": "/t/box", "acl": "world:anyone:r", "version": 1},
    {"op": "delete", "path": "/t/q-0000000000"},
    {"op": "delete", "path": "/t/e", "mode": "ephemeral"},
    {"op": "create", "path": "/t/m", "data_base64": "G1sySv8="},
    {"op": "set", "path": "/t/m", "data": "multi", "version": 1},
]


def txnlog(*words, **options):
    return run([zooka(), "txnlog", *words], **options)


def objects(*words):
    return [json.loads(line) for line in txnlog("--json", *words).stdout.splitlines()]


def written(lab, kind, **properties):
    properties["zookeeper.extendedTypesEnabled"] = "true"
    server = lab.zookeeper(kind=kind, properties=properties)
    run([zooka(), "shell", server.address], stdin=WRITES)
    with kazoo(server.address) as tree:
        for version in (9, 0):
            multi = tree.transaction()
            multi.create("/t/m", b"\x1b[2J\xff")
            multi.set_data("/t/m", b"multi", version)
            multi.commit()
    return server


def assert_damage_is_located(file, tmp_path, marker):
    whole, data = txnlog(file).stdout, file.read_bytes()[: 1 << 20]
    at = data.index(marker)
    for damaged in (data[:at], data[:at] + b"X" + data[at + 1 :]):
        copy = tmp_path / file.name
        copy.write_bytes(damaged)
        done = txnlog(copy, check=False)
        assert done.returncode == 1
        assert "is damaged at byte" in done.stderr
        assert whole.startswith(done.stdout)
        assert " first\n" in done.stdout
        assert " second\n" not in done.stdout


@pytest.mark.parametrize("kind", ["keeper", "apache"])
def test_a_log_gives_each_change_and_can_be_followed(own_lab, kind, tmp_path):
    server = written(own_lab, kind)
    found = [each for each in objects(server.data_dir, "--path", "/t/") if each["op"] != "refused"]
    with kazoo(server.address) as tree:
        stat = tree.exists("/t/m")
    assert (found[-1]["zxid"], found[-1]["time"]) == (hex(stat.mzxid), stat.mtime)
    place = ("time", "zxid", "session")
    assert [{k: v for k, v in each.items() if k not in place} for each in found] == CHANGES
    refusals = [each["error"] for each in objects(server.data_dir) if each["op"] == "refused"]
    assert refusals == ["NodeExists", "BadVersion"]
    assert "create /t/m \\u{1b}[2J\\xff\n" in txnlog(server.data_dir).stdout

    follower = own_lab.spawn("follower", [zooka(), "txnlog", "--follow", server.data_dir])
    follower.await_output("multi")
    server.restart()
    run([zooka(), "shell", server.address, "create", "/later", "news"])
    follower.await_output("create /later news\n")
    server.stop()
    pattern = "version-2/log.1" if kind == "apache" else "zooka-keeper.log.*"
    [log] = server.data_dir.glob(pattern)
    assert_damage_is_located(log, tmp_path, b"second")
    closed = run(["bash", "-c", shlex.join(map(str, [zooka(), "txnlog", log])) + " | true"])
    assert closed.stderr == ""


@pytest.mark.parametrize("compression", ["", "gz", "snappy"])
def test_apaches_snapshot_gives_the_tree_that_it_serves(own_lab, compression, tmp_path):
    server = written(own_lab, "apache", **{"zookeeper.snapshot.compression.method": compression})
    server.restart()
    *_, snapshot = sorted(server.data_dir.glob("version-2/snapshot.*"))
    nodes = {each["path"]: each for each in objects(snapshot, "--path", "/t")}
    assert set(nodes) == {"/t", "/t/box", "/t/ttl", "/t/m"}
    assert (nodes["/t/ttl"]["ttl_ms"], nodes["/t/box"]["mode"]) == (900000, "container")
    assert nodes["/t/box"]["acl"] == "world:anyone:r"
    with kazoo(server.address) as tree:
        for path, node in nodes.items():
            stat = tree.exists(path)
            for name in ("czxid", "mzxid", "pzxid"):
                assert node[name] == hex(getattr(stat, name))
            for name in ("ctime", "mtime", "version", "cversion", "aversion"):
                assert node[name] == getattr(stat, name)
            assert node["children"] == stat.numChildren
    cut = tmp_path / snapshot.name
    cut.write_bytes(snapshot.read_bytes()[:-120])
    done = txnlog(cut, check=False)
    assert (done.returncode, done.stderr.count("is damaged at byte")) == (1, 1)
    assert done.stdout or compression == "snappy"


def test_the_keepers_snapshot_and_the_log_that_follows_it(own_lab):
    server = written(own_lab, "keeper")
    with kazoo(server.address) as tree:
        tree.create("/filler")

        def has_lost_its_start():
            tree.set("/filler", b"x" * 500_000)
            return not (server.data_dir / "zooka-keeper.log.0000000001").exists()

        until(has_lost_its_start, "the keeper to delete its first segment")
        stat = tree.set("/t", b"last")
    server.stop()
    nodes = objects(server.data_dir / "zooka-keeper.snapshot", "--path", "/t")
    assert [node["path"] for node in nodes] == ["/t", "/t/box", "/t/m", "/t/ttl"]
    last = objects(server.data_dir, "--path", "/t")[-1]
    assert (last["data"], last["zxid"], last["version"]) == ("last", hex(stat.mzxid), stat.version)


def test_other_files_are_refused_in_one_line(tmp_path):
    (tmp_path / "notes").write_text("hello")
    for name, said in [("notes", "does not start"), ("none", "cannot read"), (".", "holds no")]:
        done = txnlog(tmp_path / name, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert said in done.stderr
