"""Finds where two transcripts part."""

from dataclasses import dataclass
from typing import Any

from differential.story import Exchange

# Kafka lists most things in the order of a hash table. These fields tell the items apart.
_NAMES = ("name", "topic", "topic_name", "group_id", "key", "resource_type", "resource_name")
_NAMES += ("partition", "partition_index", "partition_id", "index", "transactional_id")
_READS = ("Fetch", "List", "Describe", "Metadata", "OffsetFetch", "OffsetForLeaderEpoch")
_ORDERED = ("synonyms", "aborted_transactions")


@dataclass(frozen=True)
class Difference:
    exchange: Exchange
    # The fields that lead to it, such as `topics.partitions.error_code`.
    path: str
    kafka: Any
    zooka: Any
    # The fields around it in Kafka's answer.
    beside: dict[str, Any]

    @property
    def splits_the_servers(self):
        """One has made a change that the other has refused, so what follows cannot be compared."""
        is_outcome = self.path.endswith("error_code") and 0 in (self.kafka, self.zooka)
        return is_outcome and not self.exchange.api.startswith(_READS)

    def __str__(self):
        asked = self.exchange
        return (
            f"{asked.api} v{asked.version} {self.path}: Kafka has {self.kafka!r:.300} and zooka "
            f"{self.zooka!r:.300}, for {asked.request!r:.1200}"
        )


def differences(kafka: Exchange, zooka: Exchange):
    return [Difference(zooka, *found) for found in _walk("", kafka.answer, zooka.answer)]


def _walk(path, kafka, zooka, beside=None):
    if isinstance(kafka, dict) and isinstance(zooka, dict) and kafka.keys() == zooka.keys():
        # The rest of an item follows from its code.
        codes_differ = kafka.get("error_code") != zooka.get("error_code")
        for name in ["error_code"] if codes_differ else kafka:
            inner = f"{path}.{name}".lstrip(".")
            yield from _walk(inner, kafka[name], zooka[name], kafka)
    elif isinstance(kafka, list) and isinstance(zooka, list) and len(kafka) == len(zooka):
        if not path.endswith(_ORDERED):
            kafka, zooka = sorted(kafka, key=_identity), sorted(zooka, key=_identity)
        for pair in zip(kafka, zooka, strict=True):
            yield from _walk(path, *pair)
    elif kafka != zooka:
        yield path, kafka, zooka, beside or {}


def _identity(item):
    names = [item.get(name) for name in _NAMES] if isinstance(item, dict) else []
    return repr((names, item))
