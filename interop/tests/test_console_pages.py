"""The console's pages, in headless Chromium."""

import pytest
from confluent_kafka import Consumer

from harness.acls import Guarded, grant
from harness.browser import DOWN, ENTER, LEFT, RIGHT, Browser
from harness.client import fresh_name
from harness.cluster import Cluster
from harness.console import Console
from harness.wait import until

pytestmark = pytest.mark.zooka_only

MARKUP = "<script>window.struck=1</script><img src=x onerror=window.struck=1>"


@pytest.fixture(scope="module")
def shared_browser(shared_own_lab):
    browser = Browser(shared_own_lab)
    yield browser
    browser.close()


@pytest.fixture
def browser(shared_browser):
    """No test may leave an exception, or a breach of the content security policy."""
    yield shared_browser
    shared_browser.open("about:blank")
    shared_browser.emulate()
    assert shared_browser.faults() == []


@pytest.fixture
def home(broker):
    return Console.of(broker).url


def test_a_newcomer_creates_a_topic_writes_to_it_and_deletes_it(browser, own_lab):
    browser.open(Console.of(own_lab.broker()).url)
    browser.see(".figure", "Broker 1 is the controller")
    browser.see("[aria-label=Doctor]", "No faults found")
    browser.see("[aria-label=ZooKeeper]", "Standalone")
    browser.click("nav a", "Groups")
    browser.see(".empty", "No groups yet")
    browser.click("nav a", "Topics")
    browser.see(".empty", "No topics yet")

    browser.click("button", "New topic")
    browser.type("[name=name]", "orders")
    browser.type("[name=settings]", " retention.ms = 123456 \n\n")
    browser.type("[name=replicas]", "2" + ENTER)
    browser.see("dialog [role=alert]", "INVALID_REPLICATION_FACTOR")
    browser.clear("[name=replicas]")
    browser.type("[name=partitions]", "2" + ENTER)
    browser.see(".figure", "Partitions 2 All in sync")
    browser.click("button", "Add partitions")
    browser.type("[name=count]", "3" + ENTER)
    browser.see("tr", "2 Leader 0 0")
    browser.click(".tabs a", "Settings")
    browser.see("tr", "retention.ms 123456 This topic")

    browser.click(".tabs a", "Records")
    browser.see(".empty", "No records here yet")
    browser.click("button", "Send a record")
    browser.type("[name=value]", '{"id":9007199254740993,"tags":["a, b:"],"no":{}}')
    browser.type("[name=headers]", "trace=abc")
    browser.click("dialog button", "Send")
    browser.click("summary", "9007199254740993")
    assert browser.see("pre") == ['{ "id": 9007199254740993, "tags": [ "a, b:" ], "no": {} }']
    browser.see("dl", "trace abc")

    browser.click("button", "Delete")
    browser.type("[name=name]", "order" + ENTER)
    browser.see("dialog [role=alert]", "not the topic's name")
    browser.type("[name=name]", "s" + ENTER)
    browser.see(".empty", "No topics yet")


def test_records_names_and_znodes_stay_text(browser, home, client, tree, topic):
    client.write(topic, MARKUP.encode(), keys=[MARKUP.encode()])
    group, znode = f"{MARKUP}/../{topic}", f"/<img src=x onerror=window.struck=1>{topic}"
    client.await_coordinator(group)
    client.commit(group, topic, 0)
    tree.create(znode, MARKUP.encode(), ephemeral=True)

    def assert_inert():
        assert browser.run("return document.querySelectorAll('main :is(script, img)').length") == 0

    browser.open(f"{home}#/topics/{topic}/records")
    browser.click("summary", MARKUP)
    assert browser.see("pre") == [MARKUP, MARKUP]
    assert_inert()
    browser.click("nav a", "Groups")
    browser.type("[type=search]", topic)
    browser.click("td a", group)
    browser.see("h1", group)
    browser.see("tr", f"{topic} 0 none 0 1 1")
    assert_inert()
    browser.click("nav a", "Tree")
    browser.click("[role=treeitem]", znode[1:])
    browser.see("pre", MARKUP)
    assert_inert()
    assert browser.run("return window.struck") is None
    fetched = browser.run("return performance.getEntriesByType('resource').map((it) => it.name)")
    assert [url for url in fetched if not url.startswith(home)] == []


def test_a_broker_dies_while_its_pages_are_open(browser, own_lab):
    with Cluster(own_lab.cluster(3)) as cluster:
        victim = cluster.await_agreement()
        others = sorted(cluster.brokers.keys() - {victim})
        topic = cluster.create_topic([victim, *others])
        home = Console.of(cluster.brokers[others[0]]).url
        browser.open(f"{home}#/tree/brokers/topics/{topic}/partitions/0/state")
        browser.see(".timeline", "The cluster has brokers 1,2,3")
        browser.see(".znode dl", f"leader {victim} ")

        cluster.brokers[victim].kill()
        browser.see(".timeline", f"Broker {victim} left")
        browser.see(".timeline", "was elected controller")
        browser.see(".timeline", f"the leader moved from broker {victim} to {others[0]}")
        browser.see(".znode dl", f"leader {others[0]} ")
        browser.open(f"{home}#/topics/{topic}")
        browser.see(".replica", "Down")
        browser.click("nav a", "Overview")
        browser.see(".figure", "2 of 3")
        browser.see(".findings", f"Broker {victim} is gone")

        # The page says so when its own broker dies, and goes on when that is back.
        host = cluster.brokers[others[0]]
        host.settings["console.listener"] = home.split("/")[2]
        host.kill()
        browser.see("[role=alert]", "The console does not answer")
        cluster.revive()
        browser.see(".figure", "Brokers 3 Broker")
        until(lambda: not browser.texts("[role=alert]"), "the alert to go")


def test_a_visitor_logs_in_and_sees_only_what_that_user_may(browser, own_lab):
    guarded = Guarded(own_lab, ["alice"])
    with guarded.broker.connect() as admin:
        hers, other = admin.create_topic(), admin.create_topic()
        grant(admin, f"Allow alice Read Topic {hers}")
    browser.open(f"{Console.of(guarded.broker).url}#/topics")
    browser.type("[name=user]", "alice")
    browser.type("[name=password]", "wrong" + ENTER)
    browser.see("[role=alert]", "refuse that user name or password")
    browser.clear("[name=password]")
    browser.type("[name=password]", "secret" + ENTER)
    browser.see("td", hers)
    assert not browser.texts("td", other)
    browser.click("nav a", "Groups")
    browser.see(".empty", "No groups that you may see")
    browser.click("nav a", "Tree")
    browser.see("[role=alert]", "the right ALTER on the cluster")
    browser.click("button", "Log out")
    browser.see("h1", "Log in")


@pytest.mark.slow
def test_records_are_followed_paged_and_searched(browser, home, client):
    topic = client.create_topic(1, {"retention.ms": -1})
    texts = [f"record-{number}".encode() for number in range(120)]
    client.write(topic, *texts, timestamps=range(1000, 1120))
    browser.open(f"{home}#/topics/{topic}/records")
    browser.see("summary", "record-119")
    client.write(topic, b"\x00\x01binary")
    browser.click("summary", "00 01 62")
    browser.see("pre", "0000 00 01 62 69 6e 61 72 79 ..binary")
    browser.see("footer", "Paused while a record is open")

    browser.choose("[aria-label=Start]", "Oldest")
    browser.click("button", "Read on")
    browser.see("footer", "100 records")
    assert browser.texts(".value") == [text.decode() for text in texts[:100]]
    browser.type("[type=search]", "D-11")
    browser.see("footer", "11 found in 121 records")
    browser.open(f"{home}#/topics")
    browser.open(f"{home}#/topics/{topic}/records")
    browser.choose("[aria-label=Start]", "From a time")
    browser.see("footer", "1 record. That is all")


@pytest.mark.slow
def test_a_group_shows_its_members_and_its_lag_over_time(browser, home, broker, client, topic):
    group = fresh_name("group")
    settings = {"group.id": group, "client.id": "reader", "enable.auto.commit": False}
    consumer = Consumer(
        {"bootstrap.servers": broker.address, **settings, "auto.offset.reset": "earliest"}
    )
    client.write(topic, b"a")
    consumer.subscribe([topic])
    consumer.commit(until(lambda: consumer.poll(0.1), "a record"), asynchronous=False)
    browser.open(f"{home}#/groups/{group}")
    browser.see("[aria-label=Members] tr", "reader")
    browser.see(".figure", "Lag 0")
    client.write(topic, b"b", b"c", b"d")
    browser.see("[aria-label=Lag] header", "3 records")
    line = browser.run("return document.querySelector('polyline').getAttribute('points')").split()
    assert (line[0].split(",")[1], line[-1]) == ("100.0", "600.0,0.0")
    consumer.close()


@pytest.mark.slow
def test_the_overview_charts_traffic(browser, home, client, topic):
    browser.open(home)

    def is_charted():
        client.write(topic, *[b"x" * 100] * 100)
        readings = browser.texts(".reading")
        return len(readings) == 2 and not any(text.startswith("0") for text in readings)

    until(is_charted, "both charts to rise", pause=0.2)
    browser.see("[aria-label='Busiest topics'] tbody tr:first-child", topic)


@pytest.mark.slow
def test_the_tree_is_walked_by_keyboard(browser, home):
    browser.open(f"{home}#/tree/cluster")
    browser.see(".znode", "What identifies the cluster")
    browser.type("[aria-selected=true]", RIGHT)
    browser.see("[data-path='/cluster/id']")
    browser.type(":focus", DOWN)
    browser.see(".znode", "The cluster's name for life")
    browser.type(":focus", LEFT + LEFT)
    until(lambda: not browser.texts("[data-path='/cluster/id']"), "the branch to fold")
    browser.type(":focus", "/")
    browser.type(":focus", "/brokers/ids/1" + ENTER)
    browser.see(".znode", "Ephemeral")


@pytest.mark.slow
def test_every_page_fits_a_narrow_dark_window(browser, home, client, topic, group):
    client.write(topic, b"x" * 500)
    client.commit(group, topic, 0)
    browser.emulate(360, 700, "dark")
    for page, loaded in [
        ("", "td"),
        ("topics", "td"),
        (f"topics/{topic}", ".replica"),
        (f"topics/{topic}/records", "summary"),
        (f"topics/{topic}/settings", "td.mono"),
        ("groups", "td"),
        (f"groups/{group}", "td"),
        ("tree", ".timeline li"),
    ]:
        browser.open(f"{home}#/{page}")
        browser.see(loaded)
        assert browser.run("return document.documentElement.scrollWidth") <= 360, page
    background = "return getComputedStyle(document.body).backgroundColor"
    dark = browser.run(background)
    browser.click("#theme")
    assert (dark, browser.run(background)) == ("rgb(17, 20, 19)", "rgb(246, 246, 243)")
    browser.click("#theme")


@pytest.mark.slow
def test_ten_thousand_topics_are_listed_a_page_at_a_time(browser, own_lab):
    broker = own_lab.broker()
    with broker.connect() as client:
        for first in range(0, 10_000, 1000):
            names = [f"topic-{number:04}" for number in range(first, first + 1000)]
            topics = [{"name": n, "num_partitions": 1, "replication_factor": 1} for n in names]
            client.call("CreateTopics", 7, topics=topics, timeout_ms=100_000)
        client.await_topic("topic-9999")
    console = Console.of(broker)
    browser.open(f"{console.url}#/topics")
    browser.see(".toolbar", "10,000 topics")
    assert len(browser.texts("tbody tr")) == 100
    browser.type("[type=search]", "c-999")
    browser.see(".toolbar", "10 of 10,000")
    browser.open(f"{console.url}#/tree/brokers/topics/topic-9999")
    browser.see("[aria-selected=true]", "topic-9999")
    browser.see(".tree", "9,800 more")

    metrics = console.metrics()
    assert sum(name.startswith("zooka_topic_size_bytes") for name in metrics) == 1000
    assert metrics["zooka_topics_omitted"] == 9000
