"""The outside programs that judge zooka. Each is fetched from its registry when first needed."""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

INTEROP = Path(__file__).resolve().parent.parent
HOME = Path(os.environ.get("ZOOKA_PEERS", "~/.cache/zooka-peers")).expanduser().absolute()
KAFKA = "kafka-3.9.2"
# With KAFKA, the releases that zooka is tried beside.
EARLIER_KAFKAS = ("kafka-2.8.2", "kafka-3.3.2", "kafka-3.6.2")
NEW_KAFKA = "kafka-4.4.0"
OLD_KAFKA = "kafka-2.2.1"
OLDEST_KAFKA = "kafka-0.8.2.2"
CONNECT = "kafka-connect-3.9.2"
STREAMS = "kafka-streams-3.9.2"
NEW_CLIENT = "kafka-clients-4.2.0"
ZOOKEEPER = "zookeeper-3.9.6"
CURATOR = "curator-5.7.1"
OLD_ZOOKEEPER = "zookeeper-3.4.10"

_INSTALL_SECONDS = 1200
_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_MAVEN = {
    KAFKA: (
        "org.apache.kafka:kafka_2.13:3.9.2",
        "org.apache.kafka:kafka-tools:3.9.2",
    ),
    NEW_KAFKA: (
        "org.apache.kafka:kafka_2.13:4.4.0",
        "org.apache.kafka:kafka-tools:4.4.0",
        "org.slf4j:slf4j-reload4j:1.7.36",
    ),
    **{
        name: (
            f"org.apache.kafka:kafka_2.13:{name.removeprefix('kafka-')}",
            "org.slf4j:slf4j-reload4j:1.7.36",
        )
        for name in EARLIER_KAFKAS
    },
    # Its own ZooKeeper client, 3.4, cannot resolve a name on Java 17.
    OLD_KAFKA: ("org.apache.kafka:kafka_2.12:2.2.1", "org.apache.zookeeper:zookeeper:3.5.10"),
    OLD_ZOOKEEPER: ("org.apache.zookeeper:zookeeper:3.4.10",),
    NEW_CLIENT: ("org.apache.kafka:kafka-clients:4.2.0", "org.slf4j:slf4j-reload4j:1.7.36"),
    OLDEST_KAFKA: ("org.apache.kafka:kafka_2.11:0.8.2.2",),
    CONNECT: (
        "org.apache.kafka:connect-runtime:3.9.2",
        "org.apache.kafka:connect-file:3.9.2",
        "org.apache.kafka:connect-mirror:3.9.2",
        "org.slf4j:slf4j-reload4j:1.7.36",
    ),
    STREAMS: (
        "org.apache.kafka:kafka-streams:3.9.2",
        "org.slf4j:slf4j-reload4j:1.7.36",
    ),
    CURATOR: (
        "org.apache.zookeeper:zookeeper:3.9.6",
        "org.apache.curator:curator-recipes:5.7.1",
        "org.slf4j:slf4j-reload4j:2.0.13",
    ),
    ZOOKEEPER: (
        "org.apache.zookeeper:zookeeper:3.9.6",
        "io.dropwizard.metrics:metrics-core:4.1.12.1",
        "org.xerial.snappy:snappy-java:1.1.10.5",
        "commons-cli:commons-cli:1.5.0",
        "org.slf4j:slf4j-reload4j:2.0.13",
    ),
}


def prepare(name: str, recipe: str, fill: Callable[[Path], None]) -> Path:
    """Return the folder `name`, calling `fill` on it unless it was made from this same recipe."""
    HOME.mkdir(parents=True, exist_ok=True)
    folder = HOME / name
    stamp = folder / ".recipe"
    with (HOME / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != recipe:
            print(f"Preparing {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            stamp.write_text(recipe)
    return folder


def install_step(*command: str | Path, cwd: Path) -> None:
    """Run one step of an installation, and show its output only if it fails."""
    done = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=_INSTALL_SECONDS, check=False
    )
    if done.returncode != 0:
        line = shlex.join(map(str, command))
        raise RuntimeError(f"{line} failed:\n{done.stdout}{done.stderr}")


def jars(name: str) -> Path:
    """Return the folder that holds a Java peer's jars."""
    artifacts = _MAVEN[name]

    def fill(folder: Path) -> None:
        (folder / "pom.xml").write_text(_pom(artifacts))
        install_step("mvn", "-q", "-B", _COPY_DEPENDENCIES, "-DoutputDirectory=.", cwd=folder)

    return prepare(name, " ".join(artifacts), fill)


def _pom(artifacts: tuple[str, ...]) -> str:
    coordinates = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    dependencies = "".join(
        f"<dependency>{coordinates.format(*artifact.split(':'))}</dependency>"
        for artifact in artifacts
    )
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{coordinates.format('zooka', 'peer', '1')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )


def kcat() -> list[str]:
    """Return the command that runs kcat: the one on the PATH, or else Debian's, unpacked."""
    if found := shutil.which("kcat"):
        return [found]
    folder = prepare("kcat", "kcat", lambda folder: _unpack_debian("kcat", folder))
    libraries = ":".join(str(path) for path in folder.glob("usr/lib/*-linux-*"))
    return ["env", f"LD_LIBRARY_PATH={libraries}", str(folder / "usr/bin/kcat")]


def prometheus(program: str = "prometheus") -> str:
    """Return `prometheus` or `promtool`: the one on the PATH, or else Debian's, unpacked."""
    if found := shutil.which(program):
        return found
    folder = prepare("prometheus", "prometheus", partial(_unpack_debian, "prometheus"))
    return str(folder / "usr/bin" / program)


def _unpack_debian(package: str, folder: Path) -> None:
    # With lists and a cache of its own, apt needs no root and changes nothing on the machine.
    state = folder / "apt"
    for part in ("lists/partial", "archives/partial"):
        (state / part).mkdir(parents=True)
    options = (f"Dir::State::Lists={state}/lists", f"Dir::Cache={state}", "Debug::NoLocking=1")
    apt = ["apt-get", *(f"--option={option}" for option in options)]
    install_step(*apt, "update", cwd=folder)
    install_step(*apt, "install", "-y", "-d", "--no-install-recommends", package, cwd=folder)
    for archive in state.glob("archives/*.deb"):
        install_step("dpkg-deb", "--extract", archive, folder, cwd=folder)
    shutil.rmtree(state)


def python() -> Path:
    """Return the virtual environment that holds the Python clients, pytest and the linters."""
    requirements = INTEROP / "requirements.txt"

    def fill(folder: Path) -> None:
        install_step(sys.executable, "-m", "venv", folder, cwd=folder)
        install_step(folder / "bin/pip", "install", "-r", requirements, cwd=folder)

    return prepare("python", requirements.read_text(), fill)


def _main(names: list[str]) -> None:
    installers: dict[str, Callable[[], object]] = {
        "python": python,
        "kcat": lambda: kcat()[-1],
        "prometheus": prometheus,
        **{name: partial(jars, name) for name in _MAVEN},
    }
    if unknown := names - installers.keys():
        sys.exit(f"error: no peer is called {min(unknown)!r}; choose from {', '.join(installers)}")
    for name in names or installers:
        print(installers[name]())


if __name__ == "__main__":
    _main(sys.argv[1:])
