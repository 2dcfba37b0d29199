"""The fixtures that pytest finds once this package is installed."""

from collections.abc import Iterator, Mapping

import pytest

from zooka import Broker


@pytest.fixture
def zooka_settings() -> Mapping[str, object]:
    """Kafka's settings for `zooka_broker`. Define a fixture of this name to give some."""
    return {}


@pytest.fixture
def zooka_broker(zooka_settings: Mapping[str, object]) -> Iterator[Broker]:
    """A new, empty Kafka broker for one test."""
    with Broker(zooka_settings) as broker:
        yield broker
