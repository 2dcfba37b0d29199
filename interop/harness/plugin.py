"""The pytest side of the harness: its options, markers and fixtures."""

import signal
from collections.abc import Generator, Iterator

import pytest
from kazoo.client import KazooClient

from harness import programs
from harness.client import Client, fresh_name
from harness.cluster import Cluster
from harness.lab import Lab
from harness.servers import Broker, BrokerKind, ZooKeeper, ZooKeeperKind, kazoo


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("zooka")
    group.addoption("--short", action="store_true", help="leave out the slow tests")
    group.addoption("--server", choices=["zooka", "kafka"], default="zooka", help="what to test")
    group.addoption(
        "--zookeeper",
        choices=["embedded", "apache"],
        help="where zooka's brokers keep their metadata (default: both, or embedded with --short)",
    )


def pytest_configure(config: pytest.Config) -> None:
    # A shell's background job ignores SIGINT, and the servers would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.option.server == "kafka" and config.option.zookeeper == "embedded":
        raise pytest.UsageError("Apache Kafka has no embedded keeper; leave out --zookeeper")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "metadata_store" not in metafunc.fixturenames:
        return
    option = metafunc.config.option
    if option.server == "kafka":
        stores = ["apache"]
    elif option.zookeeper:
        stores = [option.zookeeper]
    else:
        stores = ["embedded"] if option.short else ["embedded", "apache"]
    metafunc.parametrize("metadata_store", stores, scope="session")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.short:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    for item in items:
        if config.option.server == "kafka" and item.get_closest_marker("zooka_only"):
            item.add_marker(pytest.mark.skip(reason="zooka's own behaviour"))


def pytest_collection_finish(session: pytest.Session) -> None:
    # Built here, so that the build does not count against the first test's deadline.
    option = session.config.option
    if session.items and option.server == "zooka" and not option.collectonly:
        programs.zooka()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and isinstance(item, pytest.Function):
        labs = [value for value in item.funcargs.values() if isinstance(value, Lab)]
        report.sections.append(("Server logs", "".join(lab.logs() for lab in labs)))
    return report


@pytest.fixture(scope="session")
def server(pytestconfig: pytest.Config) -> BrokerKind:
    kind: BrokerKind = pytestconfig.option.server
    return kind


@pytest.fixture(scope="session")
def zookeeper_kind(metadata_store: str) -> ZooKeeperKind:
    return "keeper" if metadata_store == "embedded" else "apache"


@pytest.fixture
def lab(
    tmp_path_factory: pytest.TempPathFactory, server: BrokerKind, zookeeper_kind: ZooKeeperKind
) -> Iterator[Lab]:
    """Servers for one test, which runs once on each kind of ZooKeeper."""
    with Lab(tmp_path_factory.mktemp("lab"), server, zookeeper_kind) as opened:
        yield opened


@pytest.fixture
def own_lab(tmp_path_factory: pytest.TempPathFactory, server: BrokerKind) -> Iterator[Lab]:
    """Servers for one test, which runs once: on the keeper, or with Kafka on Apache ZooKeeper."""
    with _own_lab(tmp_path_factory, server) as opened:
        yield opened


@pytest.fixture(scope="session")
def shared_lab(
    tmp_path_factory: pytest.TempPathFactory, server: BrokerKind, zookeeper_kind: ZooKeeperKind
) -> Iterator[Lab]:
    with Lab(tmp_path_factory.mktemp("shared"), server, zookeeper_kind) as opened:
        yield opened


@pytest.fixture(scope="session")
def shared_own_lab(tmp_path_factory: pytest.TempPathFactory, server: BrokerKind) -> Iterator[Lab]:
    with _own_lab(tmp_path_factory, server) as opened:
        yield opened


def _own_lab(folders: pytest.TempPathFactory, server: BrokerKind) -> Lab:
    return Lab(folders.mktemp("own"), server, "keeper" if server == "zooka" else "apache")


@pytest.fixture(scope="session")
def broker(shared_lab: Lab) -> Broker:
    """One broker that tests share. Use fresh names on it, and do not stop it."""
    return shared_lab.broker(
        {
            "num.partitions": 2,
            "log.retention.check.interval.ms": 200,
            "log.initial.task.delay.ms": 0,
            "log.segment.delete.delay.ms": 100,
            "log.cleaner.backoff.ms": 200,
            "group.min.session.timeout.ms": 100,
        }
    )


@pytest.fixture(scope="session")
def zookeeper(shared_own_lab: Lab) -> ZooKeeper:
    """One `zooka keeper` that tests share, or Apache ZooKeeper with `--server kafka`."""
    return shared_own_lab.zookeeper()


@pytest.fixture
def client(broker: Broker) -> Iterator[Client]:
    with broker.connect() as connection:
        yield connection


@pytest.fixture
def tree(broker: Broker) -> Iterator[KazooClient]:
    """A session with the shared broker's ZooKeeper."""
    with kazoo(broker.zookeeper) as session:
        yield session


@pytest.fixture
def topic(client: Client) -> str:
    """A new topic of one partition on the shared broker."""
    return client.create_topic()


@pytest.fixture
def group(client: Client) -> str:
    """A new group id, with its coordinator ready on the shared broker."""
    name = fresh_name("group")
    client.await_coordinator(name)
    return name


@pytest.fixture(scope="session")
def shared_cluster(shared_lab: Lab) -> Iterator[Cluster]:
    settings = {
        "zookeeper.session.timeout.ms": 6000,
        "zookeeper.connection.timeout.ms": 60_000,
        "replica.lag.time.max.ms": 2000,
        "auto.leader.rebalance.enable": "false",
        "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
        "log.segment.delete.delay.ms": 100,
    }
    with Cluster(shared_lab.cluster(4, settings, racks=("east", "west"))) as opened:
        yield opened


@pytest.fixture
def cluster(shared_cluster: Cluster) -> Iterator[Cluster]:
    """Brokers 1 and 3 in rack east, and 2 and 4 in west. A test may leave any stopped or paused."""
    shared_cluster.await_agreement()
    yield shared_cluster
    shared_cluster.revive()
