"""Writes a node's log, one line for each event, as JSON or as text. Control characters are escaped."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any, Literal

LogFormat = Literal["json", "text"]

_OURS = ("assay", "assay_verifier", "assay_node", "assay_protocol", "assay_engine")


def event(name: str, **fields: Any) -> dict[str, Any]:
    """Returns the `extra=` of a log call, which gives the line an event name and fields for programs to read."""
    return {"fields": {"event": name, **fields}}


class _Formatter(logging.Formatter):
    def __init__(self, style: LogFormat) -> None:
        super().__init__()
        self._is_json = style == "json"

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        if record.exc_info:
            message += f"\n{self.formatException(record.exc_info)}"
        if self._is_json:
            fields = getattr(record, "fields", {"event": "note"})
            return json.dumps({"time": time, "level": level, "message": message, **fields}, default=str)
        escaped = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in message)
        return f"{time[:19]}Z {level:7} {escaped}"


def configure(style: LogFormat) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(style))
    logging.basicConfig(handlers=[handler], force=True)
    # The log may be on the disk that has just filled.
    logging.raiseExceptions = False
    for name in _OURS:
        logging.getLogger(name).setLevel(logging.INFO)
