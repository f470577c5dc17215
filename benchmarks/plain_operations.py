"""A collection and a report by hand. As a script, it takes the name of one and its paths."""

import html
import io
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path


def collect(lake: Path | str, store: Path | str) -> None:
    """Every action of every commit, as a row in SQLite. It learns no table's rhythm."""
    with closing(sqlite3.connect(store)) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS actions (path, version, kind, file, size, body)")
        for log in sorted(Path(lake).glob("*/_delta_log/*.json")):
            actions = (pair for line in log.read_text().splitlines() for pair in json.loads(line).items())
            place = (log.parent.parent.name, int(log.stem))
            rows = ((*place, kind, it.get("path"), it.get("size"), json.dumps(it)) for kind, it in actions)
            connection.executemany("INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?)", rows)


def report(store: Path | str) -> str:
    """The unresolved incidents, with a chart for the first 20, each monitor's newest status, and the score."""
    from matplotlib.figure import Figure

    def chart(rows: list) -> str:
        (figure := Figure((7, 2))).subplots().plot([row[0] for row in rows], [row[1:] for row in rows])
        figure.savefig(text := io.StringIO(), format="svg")
        return text.getvalue()

    def table(rows: list) -> str:
        return "".join(f"<tr>{''.join(f'<td>{html.escape(str(cell))}' for cell in row)}" for row in rows)

    course = """SELECT point, value, coalesce(upper, lower) FROM readings AS r CROSS JOIN results ON reading_id = r.id
                WHERE monitor_id = ? AND group_id = ? ORDER BY point DESC LIMIT 90"""
    newest = "SELECT name, status, max(point) FROM monitors AS m JOIN readings ON monitor_id = m.id GROUP BY m.id"
    with closing(sqlite3.connect(store)) as connection:
        ask = connection.execute
        incidents = ask("SELECT monitor_id, group_id, message FROM incidents WHERE status != 'resolved'").fetchall()
        charts = [chart(ask(course, incident[:2]).fetchall()) for incident in incidents[:20]]
        score = ask("SELECT julianday(day), 1 - 1.0 * sum(failing) / sum(row_count) FROM scores GROUP BY 1").fetchall()
        return "".join([chart(score[-30:]), *charts, table(incidents[:500]), table(ask(newest).fetchall()[:500])])


if __name__ == "__main__":
    print({"collect": collect, "report": report}[sys.argv[1]](*sys.argv[2:]))
