"""The command line that tests/test_clients.py describes, for the clients written in Python."""

import sys
from collections.abc import Callable


def dispatch(produce: Callable[[str, str, int, str], None], consume: Callable[..., None]) -> None:
    action, address, topic, count, *rest = sys.argv[1:]
    if action == "produce":
        for mode in rest:
            produce(address, topic, int(count), mode)
    else:
        consume(address, topic, int(count), *rest)
