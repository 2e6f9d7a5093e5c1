"""What a section of the benchmarks yields, and the file that keeps it."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

Row = dict[str, str]
"""A line of the section's table, by column."""
MISSED = ": **missed**"


@dataclass(frozen=True)
class Point:
    series: str
    x: float
    y: float


Finding = Row | Point


def verdict(target: str, met: bool) -> str:
    return target if met else target + MISSED


def to_section(findings: Iterable[Finding], **facts: object) -> dict[str, Any]:
    found = list(findings)
    return {
        **facts,
        "rows": [row for row in found if isinstance(row, dict)],
        "points": [asdict(point) for point in found if isinstance(point, Point)],
    }


def to_table(rows: list[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [[row.get(column, "") for column in columns] for row in rows]
    head, *body = (f"| {' | '.join(cells)} |" for cells in (columns, *lines))
    return "\n".join([head, "|---" * len(columns) + "|", *body])


def save(file: Path, name: str, section: dict[str, Any]) -> None:
    """Replaces one section, so that a partial run keeps the others."""
    sections = json.loads(file.read_text()) if file.exists() else {}
    file.write_text(json.dumps(sections | {name: section}, indent=1) + "\n")
