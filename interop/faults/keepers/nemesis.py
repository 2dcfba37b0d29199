"""Three keepers, each on a host of its own, and the faults that strike them."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from faults.network import Host
from harness.lab import Lab
from harness.servers import ZooKeeper, leader_of

# From shorter than an election to longer than an ephemeral node's session.
_SECONDS = (0.3, 2.0, 6.0)


class Nemesis:
    def __init__(self, lab: Lab, random: Random) -> None:
        settings = {"tickTime": 200, "maxSessionTimeout": 60_000, "maxClientCnxns": 0}
        self.servers = lab.ensemble(3, settings, start=False)
        self._random = random
        self._hosts = {server: Host(lab, n, server) for n, server in enumerate(self.servers, 1)}
        for number, server in enumerate(self.servers, 1):
            server.settings["clientPortAddress"] = server.host
            for member in self.servers:
                member.settings[f"server.{number}"] = f"{server.host}:2888:3888"
        for server in self.servers:
            server.launch()
        leader_of(self.servers)
        kinds: dict[str, Callable[[ZooKeeper], None]] = {
            "kill": lambda victim: self._kill([victim]),
            "wipe": self._wipe,
            "pause": self._pause,
            "isolate": partial(self._cut, both_ways=True),
            "deafen": self._cut,
            "refuse": partial(self._cut, reject=True),
            "half isolate": partial(self._cut, both_ways=True, others=1),
        }
        self.faults: dict[str, Callable[[], None]] = {
            "kill all": partial(self._kill, self.servers),
            "kill two": lambda: self._kill(random.sample(self.servers, 2)),
        }
        for name, fault in kinds.items():
            self.faults[f"{name} the leader"] = partial(self._strike, fault, leader=True)
            self.faults[f"{name} a follower"] = partial(self._strike, fault, leader=False)

    def _strike(self, fault: Callable[[ZooKeeper], None], *, leader: bool) -> None:
        leading = leader_of(self.servers)
        fault(leading if leader else self._others(leading)[0])

    def _others(self, victim: ZooKeeper) -> list[ZooKeeper]:
        return self._random.sample([server for server in self.servers if server is not victim], 2)

    def _last(self) -> None:
        time.sleep(self._random.choice(_SECONDS))

    def _kill(self, victims: Sequence[ZooKeeper]) -> None:
        for victim in victims:
            victim.kill()
        self._last()
        for victim in victims:
            victim.launch()

    def _wipe(self, victim: ZooKeeper) -> None:
        victim.kill()
        for file in victim.data_dir.glob("zooka-keeper.*"):
            file.unlink()
        victim.launch()

    def _pause(self, victim: ZooKeeper) -> None:
        victim.pause()
        self._last()
        victim.resume()

    def _cut(
        self, victim: ZooKeeper, *, both_ways: bool = False, reject: bool = False, others: int = 2
    ) -> None:
        host, far = self._hosts[victim], [self._hosts[s] for s in self._others(victim)[:others]]
        deaf = [(host, far), *((other, [host]) for other in far if both_ways)]
        for listener, speakers in deaf:
            listener.ignore(speakers, reject=reject)
        self._last()
        for listener, _ in deaf:
            listener.hear_all()
