"""Profiles as TOML and as JSON."""

from napictl.core.changes import grouped
from napictl.core.cpuset import format_list
from napictl.engine.export import Export
from napictl.kinds.base import ExportedSection
from napictl.profile.write import Keys, toml_table
from napictl.render.documents import Document
from napictl.render.output import printable


def profile_document(export: Export) -> Document:
    """Return an export as JSON."""
    devices = [
        {"match": match, **section.keys, "queue": _queue_blocks(section)}
        for match, section in export.devices
    ]
    return {"device": devices, "app": export.apps}


def profile_text(export: Export) -> str:
    """Return an export as TOML."""
    tables = []
    for match, section in export.devices:
        tables.append(
            left_out(section.omissions) + toml_table("device", {"match": match, **section.keys})
        )
        tables += [toml_table("device.queue", block) for block in _queue_blocks(section)]
    tables += [toml_table("app", keys) for keys in export.apps]
    return "\n".join(filter(None, [*tables, left_out(export.omissions)]))


def left_out(omissions: list[str]) -> str:
    """Return a TOML comment for each thing that a profile cannot say."""
    return "".join(f"# Left out: {printable(omission)}.\n" for omission in omissions)


def _queue_blocks(section: ExportedSection) -> list[Keys]:
    """List a section's queue blocks, one for all queues that have the same keys."""
    alike = grouped(sorted(section.queues), lambda number: tuple(section.queues[number].items()))
    return [{"ids": format_list(numbers), **dict(keys)} for keys, numbers in alike.items()]
