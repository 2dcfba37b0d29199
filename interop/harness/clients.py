"""Our own small programs on outside client libraries, each built when first needed."""

import sys
from functools import cache
from pathlib import Path

from harness import peers, programs

SOURCES = peers.INTEROP / "clients"
LIBRARIES = ("java", "librdkafka", "kafka_python", "franz")


@cache
def command(library: str) -> list[str]:
    """Return the command that runs the test client written on this library."""
    if library == "java":
        return java("JavaClient")
    if library == "franz":
        return [str(go_program("franz-client", SOURCES / "franz", "build"))]
    return [sys.executable, "-u", str(SOURCES / f"{library}.py")]


@cache
def java(main_class: str, peer: str = peers.KAFKA) -> list[str]:
    """Return the command that runs one of our classes on a peer's jars."""
    source = SOURCES / f"{main_class}.java"

    def fill(folder: Path) -> None:
        peers.install_step("javac", "-cp", peers.jars(peer) / "*", "-d", folder, source, cwd=folder)

    classes = peers.prepare(f"java-{main_class}", source.read_text(), fill)
    return programs.java(peer, main_class, classes=[classes])


def go_program(name: str, module: Path, verb: str, *arguments: str) -> Path:
    """Return the program that `go VERB ARGUMENTS` makes in a module of ours."""

    def fill(folder: Path) -> None:
        output = ("-buildvcs=false", "-o", folder / name)
        peers.install_step("go", verb, *output, *arguments, cwd=module)

    sources = "".join(path.read_text() for path in sorted(module.iterdir()))
    return peers.prepare(name, sources, fill) / name
