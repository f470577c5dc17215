"""Slow work says here what it is doing. The command line shows that on a terminal, and otherwise nobody listens."""

from collections.abc import Callable

listeners: list[Callable[[str, int], None]] = []


def report_step(step: str, rows: int = 0) -> None:
    """`step` is such as "copying results", and `rows` are those that it has done since its last report."""
    for listener in listeners:
        listener(step, rows)


def report_scan(table: str, rows: int) -> None:
    report_step(f"scanning {table}", rows)
