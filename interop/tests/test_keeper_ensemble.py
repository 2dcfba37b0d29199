"""What `zoo.cfg` asks of an ensemble: observers, `reconfig`, read-only mode and the commands.

With `--server kafka` these run on Apache ZooKeeper.
"""

import re

import pytest
from kazoo.security import make_digest_acl_credential

from harness import programs
from harness.keeper_requests import OPEN
from harness.process import free_port, run
from harness.servers import LOOPBACK, four_letters, leader_of
from harness.wait import until
from harness.zookeeper_wire import Long, Op, Session

CONFIG = "/zookeeper/config"
RECONFIG = {
    "reconfigEnabled": "true",
    "DigestAuthenticationProvider.superDigest": make_digest_acl_credential("root", "secret"),
}


def line(server, role="participant"):
    return f"{LOOPBACK}:{free_port()}:{free_port()}:{role};{server.address}"


def shell(server, *commands):
    command = [programs.zooka("dev"), "shell", server.address]
    return run(command, stdin="\n".join(commands), check=False)


def test_servers_join_and_leave_by_reconfig(own_lab, tmp_path):
    servers = [own_lab.zookeeper(RECONFIG, start=False) for _ in range(4)]
    roles = ["participant", "participant", "observer", "participant"]
    lines = [f"server.{n + 1}={line(servers[n], role)}" for n, role in enumerate(roles)]
    for number, server in enumerate(servers, 1):
        dynamic = server.directory / "zoo.cfg.dynamic"
        dynamic.write_text("\n".join(lines[: max(3, number)]))
        server.settings |= {"clientPort": None, "clientPortAddress": None, "initLimit": 30}
        server.settings |= {"dynamicConfigFile": dynamic, "syncLimit": 10}
        server.settings |= {"peerType": roles[number - 1], "localSessionsEnabled": "false"}
        (server.data_dir / "myid").write_text(f"{number}\n")
    for server in servers[:3]:
        server.launch()
    for server in servers[:3]:
        server.await_ready()
    assert leader_of(servers[:3]) in servers[:2]
    assert until(servers[2].mode, "the observer's mode") == "observer"

    watcher, admin = Session(servers[2].port), Session(servers[0].port)
    listed, version = watcher.call(Op.GET_DATA, CONFIG, True).body.text().split("version=")
    assert listed.splitlines() == lines[:3]

    def reconfig(joining=None, leaving=None, members=None, version=-1):
        return admin.call(Op.RECONFIG, joining, leaving, members, Long(version))

    assert reconfig(leaving="3").code == -102
    admin.call(Op.AUTH, 0, "digest", "root:secret")
    assert reconfig(leaving="3", version=int(version, 16) + 1).code == -103
    assert reconfig(joining="server.4=nonsense").code == -8
    assert reconfig(joining=lines[0].replace("server.1", "server.4")).code == -8
    assert reconfig(leaving="1,2").code == -8

    servers[3].launch()
    reply = reconfig(joining=lines[3], version=int(version, 16))
    assert reply.code == 0
    text, stat = reply.body.text(), reply.body.stat()
    assert text == "\n".join([*lines, f"version={stat.mzxid:x}"]) and stat.version == -1
    watcher.call(Op.SYNC, "/")
    assert watcher.events == [(stat.mzxid, 3, CONFIG)]
    until(lambda: servers[3].mode() == "follower", "the new server to follow")

    clients = ",".join(server.address for server in servers)
    assert shell(servers[3], "sync /", "config -c").stdout.endswith(f"{stat.mzxid:x} {clients}\n")
    assert "log in as a user" in shell(servers[3], "reconfig -remove 3").stderr
    kept = [lines[0], lines[1], lines[3]]
    (tmp_path / "members").write_text("\r\n".join(kept))
    said = shell(servers[3], "addauth digest root:secret", f"reconfig -file {tmp_path}/members")
    assert said.stdout.splitlines()[:-1] == ["Committed new configuration:", *kept]

    # The new server has a vote, and the change outlives a restart.
    servers[1].kill()
    servers[0].restart()
    # A create that loses its answer may yet have happened, so each try has a name of its own.
    until(lambda: shell(servers[0], "create -s /after").returncode == 0, "a write")
    assert shell(servers[0], "config").stdout.splitlines()[:-1] == kept


def test_a_server_without_a_quorum_serves_only_those_who_accept_reads(own_lab):
    servers = own_lab.ensemble(
        3, {"localSessionsEnabled": "true"}, properties={"readonlymode.enabled": "true"}
    )
    last = servers[0]
    until(lambda: four_letters(last.port, "isro") == "rw", "a quorum")
    assert Session(last.port).call(Op.CREATE, "/a", b"kept", [OPEN], 0).code == 0
    for server in servers[1:]:
        server.kill()
    until(lambda: last.mode() == "read-only", "read-only mode")
    assert four_letters(last.port, "isro") == "ro"
    with pytest.raises(ConnectionError):
        Session(last.port)
    reader = Session(last.port, read_only=True)
    assert reader.is_read_only
    assert reader.call(Op.GET_DATA, "/a", True).body.buffer() == b"kept"
    assert reader.call(Op.SET_DATA, "/a", b"lost", -1).code == -119
    assert reader.call(Op.SYNC, "/").code == -119

    servers[1].launch()
    with pytest.raises(ConnectionError):
        reader.receive()
    until(lambda: last.mode() in ("leader", "follower"), "a quorum")
    writer = Session(last.port, read_only=True)
    assert not writer.is_read_only
    assert writer.call(Op.SET_DATA, "/a", b"new", 0).code == 0


def test_the_four_letter_commands_tell_of_sessions_and_watches(own_lab):
    server = own_lab.zookeeper()
    session = Session(server.port)
    session.call(Op.CREATE, "/mine", b"abc", [OPEN], 1)
    session.call(Op.GET_DATA, "/mine", True)
    sid, n = f"{session.id:#x}", r"\d+"
    peer = rf" /127\.0\.0\.1:{session.socket.getsockname()[1]}\[1\]\(queued=0"
    for word, pattern in [
        ("wchs", "1 connections watching 1 paths\nTotal watches:1\n"),
        ("wchc", f"{sid}\n\t/mine\n\n"),
        ("wchp", f"/mine\n\t{sid}\n\n"),
        ("dump", rf"SessionTracker dump:\nSession Sets.*Ephemerals \(1\):\n{sid}:\n\t/mine\n.*"),
        ("dirs", f"datadir_size: {n}\nlogdir_size: {n}\n"),
        ("stat", rf"Zookeeper version: .*\nClients:\n.*{peer},recved=3,sent=3\)\n.*count: 6\n"),
        (
            "cons",
            rf".*{peer},recved=3,sent=3,sid={sid},lop=GETD,est={n},to=40000,lcxid=0x1,lzxid=0x2,"
            rf"lresp={n},llat={n},minlat={n},avglat={n},maxlat={n}\)\n.*",
        ),
        ("crst", "Connection stats reset.\n"),
        ("cons", rf".*{peer},recved=0,sent=0,sid={sid},lop=NA,.*"),
        ("srst", "Server stats reset.\n"),
        ("srvr", r".*Latency min/avg/max: 0/0.0/0\nReceived: [01]\n.*Mode: standalone\n.*"),
        ("conf", f"clientPort={server.port}\nsecureClientPort=-1\ndataDir=.*serverId=0\n"),
        ("gtmk", n),
        ("envi", "Environment:\nzookeeper.version=3.9.*\nos.name=Linux\n.*"),
    ]:
        assert re.fullmatch(pattern, answer := four_letters(server.port, word), re.S), answer
    figures = dict(row.split("\t") for row in four_letters(server.port, "mntr").splitlines())
    expected = {"znode_count": 6, "watch_count": 1, "ephemerals_count": 1, "global_sessions": 1}
    expected |= {"approximate_data_size": 52, "local_sessions": 0, "auth_failed_count": 0}
    assert {name: int(figures[f"zk_{name}"]) for name in expected} == expected
    assert 0 < int(figures["zk_open_file_descriptor_count"]) < 1000


def test_the_shell_sets_a_quota_that_the_server_enforces(own_lab):
    server = own_lab.zookeeper({"enforceQuota": "true"})
    said = shell(server, "create /q abc", "setquota -N 2 /q", "create /q/a", "listquota /q")
    assert said.stdout.splitlines() == [
        "Output quota for /q count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit=2",
        "Output stat for /q count=2,bytes=3",
    ]
    assert "quotas do not nest" in shell(server, "setquota -n 1 /q/a").stderr
    server.restart()
    assert shell(server, "create /q/b").stderr == "Quota has exceeded : /q/b\n"
    assert shell(server, "delquota /q", "create /q/b", "ls /zookeeper/quota").stdout == "[]\n"
