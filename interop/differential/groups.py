"""Groups and their offsets. A group has one member at most, so that no request has to wait."""

from differential.story import Story, step
from harness.codes import Code


class Groups(Story):
    def begin(self):
        super().begin()
        self.group = f"{self.name}-group"
        self.member, self.instance, self.generation = "", None, -1

    def group_id(self):
        return self.usually(self.group, f"{self.name}-other", f"{self.name}-other", "")

    def sender(self):
        return {
            "group_id": self.group_id(),
            "member_id": self.usually(self.member, "", "stranger"),
            "group_instance_id": self.usually(self.instance, None, "unknown"),
        }

    def generation_id(self):
        return self.usually(self.generation, -1, 0, self.generation + 1)

    def subscription(self):
        topic = self.pick(self.topic, "elsewhere").encode()
        return b"\0\0\0\0\0\1" + len(topic).to_bytes(2) + topic + b"\xff" * 4

    @step(5)
    def join(self):
        version = self.version("JoinGroup")
        member = self.usually(self.member, "", "stranger")
        instance = self.instance if self.member else self.pick(None, None, "static")
        instance = instance if version >= 5 else None
        if self.member and not member and not instance:
            member = "stranger"
        names = self.usually(["range"], ["sticky", "range"], ["sticky"], [])
        fields = {
            "group_id": self.usually(self.group, self.group, ""),
            "session_timeout_ms": self.usually(600_000, 1, 1 << 30),
            "rebalance_timeout_ms": 600_000,
            "group_instance_id": instance,
            "protocol_type": self.usually("consumer", "connect", ""),
            "protocols": [{"name": name, "metadata": self.subscription()} for name in names],
        }
        answer = self.ask("JoinGroup", version, member_id=member, **fields)
        if answer.error_code == Code.MEMBER_ID_REQUIRED:
            answer = self.ask("JoinGroup", version, member_id=answer.member_id, **fields)
        if answer.error_code == Code.NONE:
            self.instance = self.instance if self.member else instance
            self.member, self.generation = answer.member_id, answer.generation_id

    @step(5)
    def sync(self):
        given = [{"member_id": self.usually(self.member, "stranger"), "assignment": b"share"}]
        self.ask(
            "SyncGroup",
            **self.sender(),
            generation_id=self.generation_id(),
            protocol_type=self.usually("consumer", None, "connect"),
            protocol_name=self.usually("range", None, "sticky"),
            assignments=self.usually(given, []),
        )

    @step(2)
    def heartbeat(self):
        self.ask("Heartbeat", **self.sender(), generation_id=self.generation_id())

    @step(2)
    def leave(self):
        sender = self.sender()
        group_id = sender.pop("group_id")
        members = self.usually([sender], [], [sender, {"member_id": "stranger"}])
        self.ask("LeaveGroup", group_id=group_id, member_id=sender["member_id"], members=members)
        if not self.client.call("DescribeGroups", 5, groups=[self.group]).groups[0].members:
            self.member, self.instance, self.generation = "", None, -1

    @step(5)
    def commit(self):
        def offset(index):
            return {
                "partition_index": index,
                "committed_offset": self.pick(0, 7, 8, 1 << 40, -1, -7),
                "committed_leader_epoch": self.pick(-1, 0, 4, -3),
                "committed_metadata": self.usually("note", "", None, "x" * 4096, "x" * 4097),
            }

        topics = [
            {"name": topic, "partitions": list(map(offset, indexes))}
            for topic, indexes in self.partitions()
        ]
        generation = {"generation_id_or_member_epoch": self.generation_id()}
        self.ask("OffsetCommit", **self.own_sender(), **generation, topics=topics)

    def own_sender(self):
        """The group with the empty name is shared by all stories, so it gets no offsets."""
        sender = self.sender()
        return {**sender, "group_id": sender["group_id"] or self.group}

    @step(4)
    def fetch_offsets(self):
        version = self.version("OffsetFetch")
        named = [{"name": topic, "partition_indexes": each} for topic, each in self.partitions()]
        topics = self.pick(named, named, named, [], None if version >= 2 else named)
        groups = [{"group_id": self.group_id(), "topics": topics}]
        groups += [{"group_id": f"{self.name}-second", "topics": topics}] * self.usually(0, 1)
        stable = self.pick(True, False)
        self.ask("OffsetFetch", version, **groups[0], groups=groups, require_stable=stable)

    @step()
    def delete_offsets(self):
        topics = [
            {"name": topic, "partitions": [{"partition_index": index} for index in indexes]}
            for topic, indexes in self.partitions()
        ]
        self.ask("OffsetDelete", group_id=self.group_id(), topics=topics)

    @step(2)
    def describe(self):
        operations = {"include_authorized_operations": self.pick(True, False)}
        self.ask("DescribeGroups", groups=self.usually([self.group_id()], []), **operations)

    @step()
    def list_groups(self):
        def keep(answer):
            answer.groups = [g for g in answer.groups if g.group_id.startswith(f"{self.name}-")]

        states = self.some("Stable", "stable", "Empty", " EMPTY ", "CompletingRebalance", "odd")
        types = self.pick([], [], ["classic"], ["Classic"], ["consumer"], ["odd"])
        self.ask("ListGroups", states_filter=self.pick([], states), types_filter=types, keep=keep)

    @step()
    def delete(self):
        self.ask("DeleteGroups", groups_names=self.some(self.group, f"{self.name}-other", ""))

    @step()
    def find_coordinator(self):
        keys = self.some(self.group, "", "other")
        kind = self.usually(self.pick(0, 1), 2, 9)
        self.ask("FindCoordinator", key=self.group_id(), key_type=kind, coordinator_keys=keys)
