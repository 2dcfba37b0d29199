"""Where zooka differs from Apache Kafka on purpose, and why."""

from differential.compare import Difference
from harness.codes import Code

_UNKNOWN_SERVER_ERROR, _FENCED_LEADER_EPOCH = -1, 74
_UNSUPPORTED_CODEC = Code.UNSUPPORTED_COMPRESSION_TYPE
_STALE_EPOCH = Code.INVALID_PRODUCER_EPOCH
_GAP = Code.OUT_OF_ORDER_SEQUENCE_NUMBER
_RETRY = Code.NOT_ENOUGH_REPLICAS
_BASE_SEQUENCE = slice(53, 57)
_EITHER_FAULT = "The request has two faults, and each server names another."
# The codes that a request with two faults may get from Kafka, and from zooka.
_TWO_FAULTS = {
    "Produce": (
        {Code.INVALID_RECORD, Code.UNSUPPORTED_COMPRESSION_TYPE, Code.CORRUPT_MESSAGE},
        {Code.INVALID_REQUIRED_ACKS},
    ),
    "CreateTopics": (
        {Code.INVALID_PARTITIONS, Code.INVALID_REPLICATION_FACTOR, Code.INVALID_REQUEST}
        | {Code.INVALID_CONFIG},
        {Code.INVALID_TOPIC_EXCEPTION},
    ),
    "AlterConfigs": ({Code.INVALID_REQUEST}, {Code.UNKNOWN_TOPIC_OR_PARTITION}),
    "IncrementalAlterConfigs": (
        {Code.INVALID_REQUEST, Code.INVALID_CONFIG},
        {Code.UNKNOWN_TOPIC_OR_PARTITION},
    ),
    "AlterPartitionReassignments": (
        {Code.INVALID_REPLICA_ASSIGNMENT},
        {Code.UNKNOWN_TOPIC_OR_PARTITION},
    ),
}


def reason(found: Difference) -> str | None:
    asked, kafka, zooka = found.exchange, found.kafka, found.zooka
    field, version = found.path.rpartition(".")[2], asked.version
    code, state = found.beside.get("error_code"), found.beside.get("transaction_state")
    if field == "error_code":
        theirs, ours = _TWO_FAULTS.get(asked.api, ((), ()))
        if kafka in theirs and zooka in ours:
            return _EITHER_FAULT
        if kafka == _UNKNOWN_SERVER_ERROR and zooka != Code.NONE:
            return "Kafka trips over the request. zooka says what is wrong with it."

    def sent(name):
        return list(_values(asked.request, name))

    match asked.api, field:
        case _, "error_code" if kafka == _FENCED_LEADER_EPOCH and -2 in sent(
            "current_leader_epoch"
        ):
            return "Every negative epoch means none, not only -1."
        case "OffsetFetch", "committed_leader_epoch" if kafka < zooka == -1:
            return "Every negative epoch means none, not only -1."
        case "Produce", "error_code" if version < 3 and zooka == _UNSUPPORTED_CODEC:
            return "Kafka forgets to keep zstd out of these versions."
        case "Produce", "error_code" if version < 3 and (kafka, zooka) == (0, Code.INVALID_RECORD):
            return "Kafka acknowledges bytes that hold no whole message, and stores nothing."
        case "Produce", "error_code" if zooka == Code.UNKNOWN_PRODUCER_ID and kafka in (0, _GAP):
            return "A reused sequence number aborts the transaction. Kafka can drop the batch."
        case "Produce", "error_code" if (kafka, zooka) == (0, _RETRY) and any(
            records[_BASE_SEQUENCE] != bytes(4) for records in sent("records") if records
        ):
            return "A first batch above sequence number 0 must be retried, or batch 0 can be lost."
        case "Produce", "log_start_offset" if code in (Code.INVALID_RECORD, _STALE_EPOCH):
            return "Such a batch can be refused before its log is looked at."
        case "Produce", "log_append_time_ms" if zooka == -1:
            return "For a duplicate, Kafka gives the producer's time as if it were the broker's."
        case "Fetch", "aborted_transactions" if code and not kafka and not zooka:
            return "Beside an error, Kafka's list is null for some codes and empty for others."
        case "Fetch", "records" if version < 4 and _is_the_same_run(kafka, zooka, sent):
            return "An old consumer gets no records before its offset, and none is cut off."
        case "Fetch", "records" if version < 3 and (kafka, zooka) == (b"", ()):
            return "A message above the limit is cut short, so that the consumer can report it."
        case "Fetch", "error_code" if version < 3 and (kafka, zooka) == (0, _UNSUPPORTED_CODEC):
            return "Where a zstd batch is above the limit, Kafka sends nothing and no reason."
        case "DescribeTransactions", "transaction_start_time_ms" if state == "Empty":
            return "Kafka still gives the start of a transaction of the epoch before."
        case "Metadata", _ if None in sent("name") and version < 12:
            return "Kafka has the field for a topic's id from version 10, and uses it from 12."
        case "Metadata", "topics" if None in sent("name") and any(sent("name")):
            return "If one topic is asked for by its id, Kafka drops those that have names."
        case "DescribeConfigs", "is_default" if zooka:
            return "Kafka no longer fills in this field of version 0."
        case "DescribeConfigs", "results" if len(set(sent("resource_name"))) == len(zooka):
            return "Repeats would let a short request ask for an answer of any size."
        case "DescribeConfigs", "error_code" if {0, 9} & set(sent("resource_type")):
            return "A resource of an unknown type does not fail the others."
        case "AlterClientQuotas", "error_code" if min(sent("value")) <= 0 and zooka:
            return "A quota of nothing would stall a client for ever."
    return None


def _values(request, name):
    """Yield the fields of that name, at any depth."""
    if isinstance(request, list):
        for item in request:
            yield from _values(item, name)
    elif isinstance(request, dict):
        for key, value in request.items():
            yield from [value] if key == name else _values(value, name)


def _is_the_same_run(kafka, zooka, sent):
    """Both begin with the same record at the offset asked for, and one may go on for longer."""
    if not zooka:
        return False
    first = zooka[0][1]
    theirs = [record for record in kafka or () if record[1] >= first]
    skipped = [record[1] for record in kafka or () if record[1] < first]
    agree = all(one == other for one, other in zip(theirs, zooka, strict=False))
    return agree and any(max(skipped, default=-1) < each <= first for each in sent("fetch_offset"))
