"""Seeded requests, good and bad, get the same answers from the keeper as from Apache ZooKeeper."""

from collections import Counter

import pytest

from harness.keeper_requests import Requests, set_quota
from harness.zookeeper_wire import Long, Op, Reader, Session

pytestmark = [pytest.mark.slow, pytest.mark.zooka_only]

SESSIONS = 3
SETTINGS = {
    "forceSync": "no",
    "maxSessionTimeout": 600_000,
    "extendedTypesEnabled": "true",
    "enforceQuota": "true",
    "authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
}
# A sweep would come at a different step on each server.
NO_SWEEP = {"znode.container.checkIntervalMs": 3_600_000}


class Side:
    """Sessions, spread over the servers. Answers leave out what may differ: ids, times, set order.

    An ensemble's zxids start with its epoch, so they are counted from the first step.
    """

    def __init__(self, servers):
        self.ports = [server.port for server in servers]
        self.owners = {0: None}
        self.sessions = [self.open(who) for who in range(SESSIONS)]
        set_quota(self.sessions[0])
        self.origin = max(session.call(Op.SYNC, "/").zxid for session in self.sessions) - 100

    def open(self, who):
        session = Session(self.ports[who % len(self.ports)])
        self.owners[session.id] = len(self.owners)
        return session

    def move(self, who):
        """Go on with the session on the next server, without its watches and logins."""
        old = self.sessions[who]
        port = self.ports[self.ports.index(old.socket.getpeername()[1]) - 1]
        old.disconnect()
        self.sessions[who] = Session(port, resume=old)
        assert self.sessions[who].id == old.id

    def step(self, who, op, *fields):
        if op in (Op.SET_WATCHES, Op.SET_WATCHES2):
            fields = Long(fields[0] + self.origin), *fields[1:]
        zxid, code, body = self.sessions[who].call(op, *fields)
        answer = None if code else self.answer(op, body)
        assert not body.rest
        if op == Op.CLOSE_SESSION:
            self.sessions[who].disconnect()
            self.sessions[who], last_events = self.open(who), self.sessions[who].events
            self.sessions[who].events = last_events
        events = [self.events(session) for session in self.sessions]
        if op == Op.CLOSE_SESSION:
            # A closing session's nodes go in no set order.
            events = [sorted(each) for each in events]
        return (None if op == Op.AUTH else self.zxid(zxid)), code, answer, events

    def events(self, session):
        session.call(Op.SYNC, "/")
        events, session.events = session.events, []
        return [(self.zxid(zxid), kind, path) for zxid, kind, path in events]

    def zxid(self, zxid):
        return zxid - self.origin if zxid > 0 else zxid

    def stat(self, body):
        stat = body.stat()
        zxids = {name: self.zxid(getattr(stat, name)) for name in ("czxid", "mzxid", "pzxid")}
        owner = self.owners[stat.owner]
        return stat._replace(ctime=stat.ctime > 0, mtime=stat.mtime > 0, owner=owner, **zxids)

    def answer(self, op, body: Reader):
        match op:
            case Op.CREATE | Op.SYNC:
                return body.text()
            case Op.CREATE2 | Op.CREATE_CONTAINER | Op.CREATE_TTL | Op.GET_DATA:
                return body.buffer(), self.stat(body)
            case Op.EXISTS | Op.SET_DATA | Op.SET_ACL:
                return self.stat(body)
            case Op.GET_CHILDREN | Op.GET_EPHEMERALS:
                return sorted(body.items(body.text))
            case Op.GET_CHILDREN2:
                return sorted(body.items(body.text)), self.stat(body)
            case Op.GET_ACL:
                return body.items(lambda: (body.number(), body.text(), body.text())), self.stat(
                    body
                )
            case Op.WHO_AM_I:
                return sorted(body.items(lambda: (body.text(), body.text())))
            case Op.GET_ALL_CHILDREN_NUMBER | Op.ADD_WATCH | Op.ERROR:
                return body.number()
            case Op.MULTI | Op.MULTI_READ:
                parts = []
                while not (header := body.unpack(">i?i"))[1]:
                    parts.append((header, self.answer(header[0], body)))
                return parts, header
        return None


def compare(keeper, apache, seed, steps):
    requests, zxid, codes, event_types, sent = Requests(seed), 100, Counter(), set(), set()
    for step in range(steps):
        who, request = requests.randrange(SESSIONS), requests.next(zxid)
        if requests.random() < 0.01:
            apache.move(who)
            keeper.move(who)
        expected = apache.step(who, *request)
        assert keeper.step(who, *request) == expected, f"step {step}, session {who}: {request}"
        zxid = expected[0] or zxid
        sent.add(request[0])
        codes[expected[1]] += 1
        event_types |= {kind for events in expected[3] for _, kind, _ in events}
    assert set(codes) >= {0, -8, -101, -102, -103, -108, -110, -111, -114, -121, -125}
    assert codes[0] > steps / 4
    assert event_types == {1, 2, 3, 4}
    # These end a connection, or are refused at a different zxid.
    last = [(Op.RECONFIG, None, "1", None, Long(-1)), (Op.AUTH, 0, "?", ""), (Op.CHECK, "/", -1)]
    for who, request in enumerate(last):
        ours, theirs = (side.sessions[who].call(*request).code for side in (keeper, apache))
        assert ours == theirs != 0, request
        sent.add(request[0])
    assert sent == set(Op) - {Op.ERROR}


@pytest.mark.parametrize("seed", [1, 2])
def test_the_keeper_answers_as_zookeeper_does(own_lab, seed):
    keeper, apache = (
        Side([own_lab.zookeeper(SETTINGS, kind=kind, properties=NO_SWEEP)])
        for kind in ("keeper", "apache")
    )
    compare(keeper, apache, seed, steps=4000)


def test_an_ensemble_of_keepers_answers_as_one_of_zookeepers_does(own_lab):
    keeper, apache = (
        Side(own_lab.ensemble(3, SETTINGS, kind=kind, properties=NO_SWEEP))
        for kind in ("keeper", "apache")
    )
    compare(keeper, apache, seed=3, steps=1500)
