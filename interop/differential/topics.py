"""Topics, their settings, and the requests that describe a cluster."""

from functools import partial

from differential.story import TIMEOUT_MS, UNKNOWN_ID, Story, step
from harness.codes import Code
from harness.servers import kazoo

_SETTINGS = (
    ("retention.ms", "86400000"),
    ("retention.ms", " 86400001 "),
    ("cleanup.policy", "compact"),
    ("cleanup.policy", "compact, delete"),
    ("compression.type", "zstd"),
    ("min.cleanable.dirty.ratio", "0.25"),
    ("preallocate", "FALSE"),
    ("message.format.version", "2.8"),
    ("leader.replication.throttled.replicas", "0:1"),
)
_BAD_SETTINGS = (
    ("retention.ms", "soon"),
    ("retention.ms", None),
    ("segment.bytes", "1"),
    ("cleanup.policy", "tidy"),
    ("compression.type", "zip"),
    ("no.such.key", "1"),
    ("message.format.version", "nine"),
    ("leader.replication.throttled.replicas", "all"),
)
_TOPIC, _BROKER = 2, 4


class Topics(Story):
    def begin(self):
        super().begin()
        self.names = [self.topic, f"{self.name}-a.b", f"{self.name}-c"]

    def topic_name(self):
        colliding = f"{self.name}-a_b"
        return self.usually(
            self.pick(self.topic, *self.names), "", "..", "a b", "x" * 250, colliding
        )

    def topic_names(self):
        return [self.topic_name() for _ in range(self.usually(1, 0, 2, 2))]

    def topic_id(self, name):
        found = self.client.metadata(name)
        return UNKNOWN_ID if found.error_code else found.topic_id

    def settings(self):
        count = self.pick(0, 1, 1, 2)
        chosen = [self.usually(self.pick(*_SETTINGS), *_BAD_SETTINGS) for _ in range(count)]
        return [{"name": name, "value": value} for name, value in chosen]

    def resources(self):
        odd = ((0, "odd"), (9, "odd"), (_BROKER, "7"), (_BROKER, "odd"))
        chosen = [self.usually((_TOPIC, name), *odd) for name in self.topic_names()]
        return [{"resource_type": kind, "resource_name": name} for kind, name in chosen]

    def await_partitions(self, name):
        def listed():
            return len(self.client.metadata(name).partitions)

        self.settle(listed)
        self.client.await_topic(name, listed())

    @step(4)
    def create_topics(self):
        def new(name):
            # Kafka would wait for a leader from an empty list, or for a broker that is not there.
            placed = [{"partition_index": 0, "broker_ids": self.usually([1], [1, 1])}]
            placed += [{"partition_index": self.pick(1, 1, 2), "broker_ids": [1]}] * self.pick(0, 1)
            counted = (self.usually(2, -1, 0, -2), self.usually(1, -1, 0, 2), [])
            count, factor, assignments = self.usually(
                self.pick(counted, counted, (-1, -1, placed)), (1, 1, placed)
            )
            return {
                "name": name,
                "num_partitions": count,
                "replication_factor": factor,
                "assignments": assignments,
                "configs": self.settings(),
            }

        version, trial = self.version("CreateTopics"), self.usually(False, True)
        topics = [new(name) for name in self.topic_names()]
        fields = {"topics": topics, "timeout_ms": TIMEOUT_MS, "validate_only": trial}
        for result in self.ask("CreateTopics", version, **fields).topics:
            if result.error_code == Code.NONE and not (trial and version):
                self.await_partitions(result.name)

    @step(2)
    def delete_topics(self):
        def named(name):
            by_id = {"name": None, "topic_id": self.topic_id(name)}
            return self.usually(self.pick({"name": name}, by_id), {**by_id, "name": name})

        def gone(name):
            # Kafka stops listing a topic before it has deleted it.
            with kazoo(self.broker.zookeeper) as tree:
                paths = (f"/brokers/topics/{name}", f"/admin/delete_topics/{name}")
                return not any(map(tree.exists, paths)) and name not in self.client.topic_names()

        names = self.topic_names()
        topics = list(map(named, names))
        answer = self.ask("DeleteTopics", topics=topics, topic_names=names, timeout_ms=TIMEOUT_MS)
        for result in answer.responses:
            if result.error_code == Code.NONE:
                self.settle(partial(gone, result.name))

    @step(2)
    def create_partitions(self):
        def grown(name):
            placed = [{"broker_ids": self.usually([1], [], [1, 1], [2])}] * self.pick(0, 1, 1, 2)
            count = self.pick(-1, 0, 2, 3, 3, 4)
            return {"name": name, "count": count, "assignments": self.pick(None, None, placed)}

        topics, trial = [grown(name) for name in self.topic_names()], self.usually(False, True)
        answer = self.ask(
            "CreatePartitions", topics=topics, timeout_ms=TIMEOUT_MS, validate_only=trial
        )
        counts = {topic["name"]: topic["count"] for topic in topics}
        for result in answer.results:
            if result.error_code == Code.NONE and not trial:
                self.client.await_topic(result.name, counts[result.name])

    @step(4)
    def metadata(self):
        def keep(answer):
            if everything:
                answer.topics = [t for t in answer.topics if t.name.startswith(f"{self.name}-")]

        def named(name):
            by_id = {"name": None, "topic_id": self.topic_id(name)}
            return self.pick({"name": name}, by_id) if version >= 10 and by_ids else {"name": name}

        version, by_ids = self.version("Metadata"), self.pick(True, False)
        topics = self.usually(list(map(named, self.topic_names())), None if version else [])
        everything = not topics
        self.ask(
            "Metadata",
            version,
            topics=topics,
            include_cluster_authorized_operations=self.pick(True, False),
            include_topic_authorized_operations=self.pick(True, False),
            keep=keep,
        )

    @step(3)
    def describe_configs(self):
        keys = self.pick(None, [], ["retention.ms", "cleanup.policy", "no.such.key"])
        self.ask(
            "DescribeConfigs",
            resources=[{**each, "configuration_keys": keys} for each in self.resources()],
            include_synonyms=self.pick(True, False),
            include_documentation=self.pick(True, False),
        )

    @step(2)
    def alter_configs(self):
        # Kafka never answers a request that names a resource twice.
        resources = [{**each, "configs": self.settings()} for each in self.resources()[:1]]
        self.ask("AlterConfigs", resources=resources, validate_only=self.usually(False, True))

    @step(3)
    def alter_configs_incrementally(self):
        def edits():
            return [
                {**each, "config_operation": self.usually(self.pick(0, 0, 1), 2, 2, 3, 3, 9)}
                for each in self.settings()
            ]

        resources = [{**each, "configs": edits()} for each in self.resources()[:1]]
        trial = self.usually(False, True)
        self.ask("IncrementalAlterConfigs", resources=resources, validate_only=trial)

    @step()
    def log_dirs(self):
        chosen = self.partitions()
        topics = [{"topic": topic, "partitions": indexes} for topic, indexes in chosen]
        self.ask("DescribeLogDirs", topics=self.usually(topics, []))
        path = self.pick(str(self.broker.log_dir), f"{self.broker.log_dir}-other", "data")
        moved = [{"name": topic, "partitions": indexes} for topic, indexes in chosen]
        self.ask("AlterReplicaLogDirs", dirs=[{"path": path, "topics": moved}])

    @step()
    def elect(self):
        topics = [{"topic": topic, "partitions": each} for topic, each in self.partitions()]
        kind = self.pick(0, 1)
        self.ask("ElectLeaders", election_type=kind, topic_partitions=topics, timeout_ms=TIMEOUT_MS)

    @step()
    def reassign(self):
        chosen, replicas = self.partitions(), self.pick(None, [], [1, 1], [2], [-1])
        topics = [
            {"name": name, "partitions": [{"partition_index": i, "replicas": replicas} for i in at]}
            for name, at in chosen
        ]
        self.ask("AlterPartitionReassignments", topics=topics)
        named = [{"name": name, "partition_indexes": at} for name, at in chosen]
        self.ask("ListPartitionReassignments", topics=self.pick(None, named))

    @step()
    def quotas(self):
        kind = self.usually(self.pick("user", "client-id"), "odd", "")
        change = {
            "key": self.usually("producer_byte_rate", "request_percentage", "odd", ""),
            "value": self.usually(1e9, 0.0, -1.0, 1e9 + 0.5),
            "remove": self.usually(False, True),
        }
        entity = self.usually([{"entity_type": kind, "entity_name": self.name}], [])
        entries = [{"entity": entity, "ops": [change]}]
        self.ask("AlterClientQuotas", entries=entries, validate_only=self.usually(False, True))
        components = [{"entity_type": kind, "match": self.name}] * self.usually(1, 2)
        self.ask("DescribeClientQuotas", components=components, strict=self.pick(True, False))

    @step()
    def describe_cluster(self):
        def keep(answer):
            answer.api_keys = [each for each in answer.api_keys if each.api_key < 4]

        operations = {"include_cluster_authorized_operations": self.pick(True, False)}
        self.ask("DescribeCluster", endpoint_type=self.usually(1, 0, 2, 9), **operations)
        software = {"client_software_name": self.usually("client", "", "a b", "-a")}
        self.ask("ApiVersions", **software, client_software_version="1.0", keep=keep)
        update = {"feature": self.pick("metadata.version", ""), "max_version_level": 1}
        self.ask("UpdateFeatures", feature_updates=self.usually([update], []))
