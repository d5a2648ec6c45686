"""The record that a guest keeps of its progress: one JSON object a line."""

import json
from pathlib import Path
from typing import Any

# Where a guest sees the directory that it shares with the host.
EXCHANGE = Path("/exchange")
FILE = "events.jsonl"

Event = dict[str, Any]


def record(kind: str, **details: Any) -> None:
    with (EXCHANGE / FILE).open("a") as file:
        file.write(json.dumps({"kind": kind, **details}) + "\n")


def read(exchange: Path, kind: str) -> list[Event]:
    # A guest that died may have left its last line unfinished.
    lines = (exchange / FILE).read_text().split("\n")[:-1]
    return [event for event in map(json.loads, lines) if event["kind"] == kind]
