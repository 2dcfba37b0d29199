"""Print the functions that a broker runs up to its first record, for crates/zooka/build.rs.

It needs Valgrind, and a release build that has its symbols.
"""

import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from starting import launch_and_write

from contender import Contender
from harness.process import run
from harness.programs import zooka

_CALLED = re.compile(r"^fn=([\w.$]+)", re.MULTILINE)
_SYMBOL = re.compile(r"^\w+ (\w+) [tT] (\S+)$", re.MULTILINE)
# What differs from build to build: a function's hash, with any number after it, and a crate's.
_HASHES = re.compile(r"17h[0-9a-f]{16}E.*|(?<=C)s[0-9A-Za-z]{8,12}_|\.\d+$")
_MAPPED_AT_ONCE_BYTES = 64 << 10


def _functions_run() -> set[str]:
    with ExitStack() as cleanup, Contender("zooka", 1, cleanup).unstarted() as deployment:
        broker = deployment.broker
        calls = Path(broker.directory, "calls")
        tracer = ["valgrind", "--tool=callgrind", "--demangle=no", "--compress-strings=no"]
        broker.command = [*tracer, f"--callgrind-out-file={calls}", *broker.command]
        launch_and_write(broker)
        broker.stop()
        return set(_CALLED.findall(calls.read_text()))


def main() -> None:
    symbols = _SYMBOL.findall(run(["nm", "--print-size", zooka("release")]).stdout)
    assert symbols, "the binary has no symbols: build it with CARGO_PROFILE_RELEASE_STRIP=false"
    were_run = _functions_run()
    # A pattern brings every instance of a generic function along, and so may cost more.
    gain = Counter[str]()
    for size, name in symbols:
        gain[_HASHES.sub("*", name)] += _MAPPED_AT_ONCE_BYTES * (name in were_run) - int(size, 16)
    wanted = {_HASHES.sub("*", name) for _, name in symbols if name in were_run}
    print(*sorted(each for each in wanted if gain[each] > -_MAPPED_AT_ONCE_BYTES), sep="\n")


if __name__ == "__main__":
    main()
