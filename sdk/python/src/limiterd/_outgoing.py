"""What the wrappers for outgoing HTTP share."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz

from ._errors import Error, log

LONGEST_BACK_OFF = 3600.0


def retry_after(status: int, headers: Mapping[str, str]) -> float:
    """The seconds for which a response asks to be left alone, or 0."""
    text = headers.get("retry-after", "").strip() if status == 429 else ""
    date = parsedate_tz(text)
    seconds = mktime_tz(date) - time.time() if date else float(text) if text.isdecimal() else 0.0
    return min(max(seconds, 0.0), LONGEST_BACK_OFF)


@contextmanager
def reporting() -> Iterator[None]:
    """The caller gets its response even if the back-off fails."""
    try:
        yield
    except Error as error:
        log("not backing off", error)
