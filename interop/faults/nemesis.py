"""The faults. Each one heals before it returns, and all stay within zooka's promise."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from random import Random

from faults.rig import SESSION_SECONDS, Rig
from harness.servers import Broker, Server

Target = Callable[[], Server]


class Nemesis:
    def __init__(self, rig: Rig, topic: str, random: Random) -> None:
        self._rig = rig
        self._cluster = rig.cluster
        self._topic = topic
        self._random = random
        targets: dict[str, Target] = {
            "a leader": self._leader,
            "the controller": self._controller,
            "a ZooKeeper server": self._zookeeper,
        }
        blows = {
            "kill": self._kill,
            "pause": self._pause,
            "restart": self._restart,
            "isolate": self._isolate,
        }
        self.faults: dict[str, Callable[[], None]] = {
            **{
                f"{verb} {whom}": partial(blow, target)
                for verb, blow in blows.items()
                for whom, target in targets.items()
            },
            "cut a broker off from ZooKeeper": partial(self._separate, rig.zookeepers),
            "cut a broker off from the others": partial(self._separate, rig.brokers),
            "split the network": self._split,
            "reject connections to a broker": self._reject,
            "pause ZooKeeper's majority": self._pause_majority,
            "wipe a disk": self._wipe,
            "cut one tail after another": self._cut_tails,
            "kill every broker, and cut the last one's tail": self._black_out,
            "kill every server at once": self._kill_all,
            "restart every broker in turn": self._roll,
            "reassign": self._reassign,
            "reassign, and kill a broker": partial(self._reassign, self._broker),
        }

    def schedule(self) -> Iterator[str]:
        """Name the faults in shuffled rounds, each of which has them all."""
        random = Random(self._random.random())
        while True:
            yield from random.sample(list(self.faults), len(self.faults))

    def _leader(self) -> Broker:
        state = self._random.choice(self._cluster.states(self._topic))
        return self._cluster.brokers.get(state.leader, self._rig.brokers[0])

    def _controller(self) -> Broker:
        return self._cluster.brokers[self._cluster.controller()]

    def _broker(self) -> Broker:
        return self._random.choice([self._leader, self._controller])()

    def _zookeeper(self) -> Server:
        leader = self._rig.zookeeper_leader()
        return self._random.choice([leader, *self._rig.zookeepers])

    def _linger(self, sessions: float) -> None:
        """Leave the fault in place for up to that many session timeouts."""
        time.sleep(self._random.triangular(0, sessions, sessions) * SESSION_SECONDS)

    def _revive(self, server: Server) -> None:
        # The next fault may strike while a ZooKeeper server is still on its way back.
        server.launch()
        if isinstance(server, Broker):
            server.await_ready()

    def _kill(self, target: Target) -> None:
        server = target()
        server.kill()
        self._linger(0.4)
        self._revive(server)

    def _pause(self, target: Target) -> None:
        self._freeze([target()])

    def _pause_majority(self) -> None:
        self._freeze(self._random.sample(self._rig.zookeepers, 2))

    def _freeze(self, servers: Sequence[Server]) -> None:
        for server in servers:
            server.pause()
        self._linger(1.7)
        for server in servers:
            server.resume()

    def _restart(self, target: Target) -> None:
        self._restart_cleanly(target())

    def _restart_cleanly(self, server: Server) -> None:
        code = server.stop()
        if isinstance(server, Broker) and code != 0:
            raise RuntimeError(f"{server.directory.name} stopped with {code}:\n{server.stderr()}")
        self._revive(server)

    def _roll(self) -> None:
        for broker in self._random.sample(self._rig.brokers, len(self._rig.brokers)):
            self._restart_cleanly(broker)

    def _isolate(self, target: Target) -> None:
        self._partition([target()], list(self._rig.hosts))

    def _separate(self, others: Sequence[Server]) -> None:
        self._partition([self._broker()], others)

    def _split(self) -> None:
        brokers = self._random.sample(self._rig.brokers, 2)
        self._partition([*brokers, self._zookeeper()], list(self._rig.hosts))

    def _partition(self, side: Sequence[Server], others: Sequence[Server]) -> None:
        """Drop the packets between two sides, one time in three in one direction only."""
        near = [self._rig.hosts[server] for server in dict.fromkeys(side)]
        far = [self._rig.hosts[server] for server in others if server not in side]
        inward, outward = [(host, far) for host in near], [(host, near) for host in far]
        cuts = self._random.choice([inward, outward, *[inward + outward] * 4])
        for host, ignored in cuts:
            host.ignore(ignored)
        self._linger(1.7)
        for host, _ in cuts:
            host.hear_all()

    def _reject(self) -> None:
        """To the other brokers, this looks like a process that has died."""
        victim = self._broker()
        others = [self._rig.hosts[broker] for broker in self._rig.brokers if broker is not victim]
        self._rig.hosts[victim].ignore(others, reject=True)
        self._linger(1)
        self._rig.hosts[victim].hear_all()

    def _wipe(self) -> None:
        self._rig.await_whole()
        broker = self._broker()
        broker.kill()
        shutil.rmtree(broker.log_dir)
        broker.start()

    def _cut_tails(self) -> None:
        for number in self._random.choice(self._cluster.states(self._topic)).replicas:
            self._rig.await_whole()
            broker = self._cluster.brokers[number]
            self._cut_power(broker)
            broker.start()

    def _black_out(self) -> None:
        """The last in-sync replica loses records, and may be the first to return."""
        self._rig.await_whole()
        *others, last = brokers = self._random.sample(self._rig.brokers, len(self._rig.brokers))
        for broker in others:
            broker.kill()
            self._linger(0.1)
        self._cut_power(last)
        self._random.shuffle(brokers)
        self._rig.start_in_turn(brokers)

    def _kill_all(self) -> None:
        servers = self._random.sample(list(self._rig.hosts), len(self._rig.hosts))
        # Frozen first, so that none sees another die.
        for server in servers:
            server.pause()
        for server in servers:
            server.kill()
        for server in servers:
            server.launch()
        for server in servers:
            server.await_ready()

    def _cut_power(self, broker: Broker) -> None:
        broker.kill()
        self._rig.hosts[broker].reboot()
        # Its own generator, since the number of replicas depends on timing.
        random = Random(self._random.random())
        for replica in broker.log_dir.iterdir():
            if segment := max(replica.glob("*.log"), default=None):
                os.truncate(segment, max(0, segment.stat().st_size - random.randrange(10_000)))

    def _reassign(self, victim: Target | None = None) -> None:
        """The moves go on under the next fault. One in four is cancelled, if it is not done."""
        count = len(self._cluster.states(self._topic))
        for partition in self._random.sample(range(count), 3):
            replicas = self._random.sample(list(self._cluster.brokers), 3)
            self._cluster.reassign(self._topic, replicas, partition)
            if self._random.random() < 0.25:
                self._cluster.reassign(self._topic, None, partition)
        if victim:
            self._kill(victim)
