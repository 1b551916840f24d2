"""A build's `stages` column: the attempts that were cut short, then the stages of the latest."""

import time
from datetime import UTC, datetime
from typing import Any

from hlo2trt.builds import Interruption

Entries = list[dict[str, Any]]


def stages(history: Entries | None) -> Entries:
    return [entry for entry in history or () if "name" in entry]


def interruptions(history: Entries | None) -> Entries:
    return [entry for entry in history or () if "reason" in entry]


def interrupted(history: Entries | None, started_at: float, reason: str) -> Entries:
    """What is left once the latest attempt has been cut short too."""
    start, end = (datetime.fromtimestamp(at, UTC) for at in (started_at, time.time()))
    latest = Interruption(started_at=start, requeued_at=end, reason=reason)
    return [*interruptions(history), latest.model_dump(mode="json")]
