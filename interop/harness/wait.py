"""Waiting for a condition, always with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

DEADLINE_SECONDS = 120.0


def until(
    probe: Callable[[], T | None],
    what: str,
    *,
    seconds: float = DEADLINE_SECONDS,
    pause: float = 0.02,
) -> T:
    """Call `probe` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(pause)
    return found
