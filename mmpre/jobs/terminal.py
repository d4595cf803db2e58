"""Helpers for what commands print."""

import contextlib
import logging
import re
from collections.abc import Iterator

# Control characters, marks that reorder or break a line, and the surrogates that stand for undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Returns text as one line that cannot steer a terminal: such characters are written as Python's escapes."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


@contextlib.contextmanager
def each_message_once() -> Iterator[None]:
    """Makes mmpre's log leave out repeats, for a job that reads the same rows again, and write them `visible`."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        record.msg, record.args = visible(record.getMessage()), ()
        count = len(seen)
        seen.add(record.msg)
        return len(seen) > count

    logger = logging.getLogger("mmpre")
    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
