"""`zooka shell`, beside ZooKeeper's own on the same commands."""

import os
import pty
import re
import select
import socket
import subprocess
from contextlib import contextmanager

import pytest

from harness import peers
from harness.client import fresh_name
from harness.process import run
from harness.programs import java, zooka, zookeeper_shell
from harness.servers import kazoo
from harness.wait import until

COMMANDS = """
create /s
create /s/a {"k":[1,2]}
create /s/a/b "two words"
create /s/a again
create /s/none/x
create -s /s/q- ''
create -e -s /s/e- mine
create /s/e-0000000002/x
create -c /s/box
ls /s
ls -s /s/a
ls -R /s
ls /missing
ls s
get /s
get /s/a
get -s /s/a/b
get -b /s/a
set /s/a/b "a value that is longer than one row"
get -x /s/a/b
set -b /s/a aGk=
set -s -v 1 /s/a new
set -v 0 /s/a old
stat /s/e-0000000002
stat /missing
getEphemerals /s
getAllChildrenNumber /s
sync /s
create /s/secret x digest:ann:NotHerHash=:cdrwa,ip:10.0.0.1:r
get /s/secret
create /s/own x auth::cdrwa
addauth digest ann:pw
create /s/own x auth::rwa
getAcl -s /s/own
setAcl -R /s/a world:anyone:cdr
getAcl /s/a/b
set /s/a/b no
delete /s/secret
delete /s/a
delete -v 9 /s/a/b
redo 10
history
printwatches
deleteall /s
ls /s
"""
WATCHES = """
create /w
get -w /w
ls -w /w
stat -w /w/new
set /w 1
create /w/new
addWatch /w
delete /w/new
removewatches /w -a
delete /w
sync /
sync /
"""


def shell(address, *words, **options):
    return run([zooka(), "shell", address, *words], **options)


def without_ids(text):
    """Two sessions differ in their zxids, times and ids."""
    text = re.sub(r"\w{3} \w{3} \d\d [\d:]{8}", "DATE", text)
    return re.sub(r"0x[1-9a-f][0-9a-f]*|(?<=zxid: )\d+", "N", text)


def apart(text):
    """Return the lines and the watch events, which Java prints from a thread of its own."""
    lines = [line for line in without_ids(text).splitlines() if line not in ("", "WATCHER::")]
    events = [line for line in lines if line.startswith("WatchedEvent")]
    return [line for line in lines if line not in events], events


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["keeper", "apache"])
def test_it_prints_what_zookeepers_shell_does(own_lab, kind):
    address = own_lab.zookeeper(kind=kind).address
    for commands in (COMMANDS, WATCHES):
        command = [*zookeeper_shell(address), "-waitforconnection"]
        theirs = run(command, stdin=commands, check=False)
        ours = shell("--greet", address, stdin=commands, check=False)
        (our_lines, our_events), (their_lines, their_events) = map(
            apart, (ours.stdout, theirs.stdout)
        )
        assert sorted(our_lines[:3]) == sorted(their_lines[:3])
        assert (our_lines[3:], our_events) == (their_lines[3:], their_events)
        noise = re.compile(r"\[|\d{4}-|KeeperErrorCode = InvalidACL")
        said = [line for line in theirs.stderr.splitlines() if not noise.match(line)]
        assert ours.stderr.splitlines() == said
        assert ours.returncode == theirs.returncode


@pytest.mark.slow
def test_the_shell_of_zookeeper_3_4_works_and_ours_takes_its_commands(zookeeper):
    commands = "create /o a\ncreate /o/p b\nset /o c 0\nget /o true\nls /o\nls2 /o\n"
    commands += "getAcl /o\ndelete /o/p 5\nls /o\nrmr /o\nls /o\n"
    old = [*java(peers.OLD_ZOOKEEPER, "org.apache.zookeeper.ZooKeeperMain"), "-server"]
    theirs = run([*old, zookeeper.address], stdin=commands, check=False)
    ours = shell(zookeeper.address, stdin=commands, check=False)
    for done in (theirs, ours):
        wanted = re.findall(r"^(?:c|\[p\]|'world,'anyone)$", done.stdout, re.MULTILINE)
        assert wanted == ["c", "[p]", "[p]", "'world,'anyone", "[p]"]
        assert "version No is not valid : /o/p" in done.stderr
        assert "Node does not exist: /o" in done.stderr


def test_tree_and_explain_read_a_brokers_znodes(broker, topic):
    path = f"/brokers/topics/{topic}"
    drawn = shell(broker.zookeeper, "tree", path).stdout.splitlines()
    assert drawn[1:3] == ["└── partitions", "    └── 0"]
    assert drawn[3].startswith('        └── state  {"controller_epoch":')
    explained = shell(broker.zookeeper, "explain", f"{path}/partitions/0/state").stdout
    assert "\nleader = 1\n    the broker that takes the writes" in explained
    paths = shell(broker.zookeeper, "ls", "-R", "/").stdout.split()
    kafkas = [path for path in paths if re.match("/(brokers|c[lo]|feature|latest)", path)]
    said = shell(broker.zookeeper, stdin="".join(f"explain {p}\n" for p in kafkas), check=False)
    assert "Kafka defines no such field" not in said.stdout
    assert "\nBut " not in said.stdout


@pytest.mark.slow
def test_bad_input_gives_one_line_and_changes_nothing(zookeeper):
    path = "/" + fresh_name("bad")
    shell(zookeeper.address, stdin=f"\ufeffcreate {path} kept\r\n\r\n  # a comment\r\n")
    for line, code, said in [
        (f'set {path} {{"a": 1}}', 1, "quote data"),
        (f"set {path} 'open", 1, "not closed"),
        (f"set {path} {'x' * 2**20}", 1, "at most 1 MiB"),
        (f"setAcl {path} world:anyone:rx", 1, "cdrwa"),
        (f"get -z {path}", 1, "no flag -z"),
        ("deleteall /", 1, "by name"),
        ("sl /", 127, "Command not found"),
    ]:
        done = shell(zookeeper.address, stdin=line, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (code, 1), done.stderr
        assert said in done.stderr
    assert shell(zookeeper.address, "get", path).stdout == "kept\n"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = shell("{}:{}".format(*deaf.getsockname()), "ls", "/", check=False)
    assert re.fullmatch("error: cannot reach ZooKeeper at .*\n", done.stderr)


@contextmanager
def terminal(address, home):
    """Yield a function that types keys, and returns the screen once it shows a text."""
    ours, its = pty.openpty()
    env = {"HOME": str(home), "TERM": "xterm"}
    child = subprocess.Popen(
        [zooka(), "shell", address], stdin=its, stdout=its, stderr=its, env=env
    )
    screen = bytearray()

    def type_and_await(keys, text):
        def shown():
            if select.select([ours], [], [], 0.1)[0]:
                screen.extend(os.read(ours, 65536))
            return text.encode() in screen

        screen.clear()
        os.write(ours, keys.encode())
        until(shown, f"the terminal to show {text!r}", seconds=60)
        return screen.decode()

    try:
        type_and_await("", "(CONNECTED) 0] ")
        yield type_and_await
    finally:
        child.kill()
        child.wait()
        os.close(ours)
        os.close(its)


@pytest.mark.slow
def test_a_terminal_has_completion_history_and_lasting_watches(own_lab, tmp_path):
    server = own_lab.zookeeper()
    with kazoo(server.address) as tree:
        tree.create("/alpha/beta", b"\x1b]0;title\x07", makepath=True)
    with terminal(server.address, tmp_path) as keys:
        keys("addauth digest ann:secret\r", "1] ")
        keys("get -w /al\t", "/alpha")
        keys("/\t", "beta")
        screen = keys("\r", "2] ")
        assert "\\u{1b}]0;title" in screen
        assert "\x1b]" not in screen
        server.restart()
        with kazoo(server.address) as tree:
            tree.set("/alpha/beta", b"changed")
        keys("", "type:NodeDataChanged path:/alpha/beta")
        assert "digest: ann" in keys("whoami\r", "3] ")
    assert "secret" not in (tmp_path / ".zooka_history").read_text()
    with terminal(server.address, tmp_path) as keys:
        keys("\x1b[A", "whoami")
