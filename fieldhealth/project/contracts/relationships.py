"""Monitors for a contract's foreign keys."""

from fieldhealth.core.models import listed
from fieldhealth.core.text import quoted
from fieldhealth.project.contracts.reading import Part
from fieldhealth.project.contracts.subject import Settings, Subject
from fieldhealth.project.translating import Untranslatable, quote_name


def add_relationships(subject: Subject, owner: Part, column: str | None) -> None:
    """On a property, the key is that property, and each entry of `to` is a relationship of its own."""
    for part in owner.parts("relationships"):
        with part.clause("to", f"a relationship of {column or subject.key}"):
            if part.text("type") not in ("", "foreignKey"):
                raise Untranslatable("it is no foreignKey")
            targets = [_resolved(subject, reference) for reference in listed(part.value.get("to"))]
            if column:
                keys = [([column], [target]) for target in targets]
            else:
                sources = [_resolved(subject, reference) for reference in listed(part.value.get("from"))]
                if any(table != subject.key for table, _ in sources):
                    raise Untranslatable("it starts at another object")
                keys = [([name for _, name in sources], targets)]
            for columns, parents in keys:
                subject.add(part, "to", f"relationship:{','.join(columns)}", _foreign_key(subject, columns, parents))


def _resolved(subject: Subject, reference: object) -> tuple[str, str]:
    """The table and the column of orders.id, or of schema/orders_id/properties/id_id."""
    if "#" in str(reference):
        raise Untranslatable("it leads into another contract")
    path = str(reference).strip("/").split("/")[1::2] if "/" in str(reference) else str(reference).split(".")
    if len(path) < 2:
        raise Untranslatable(f"{quoted(reference)} names no object and property")
    table, other = subject.table_called(path[0]), subject.object_called(path[0])
    return table, ".".join([subject.column(path[1], other) if other else path[1], *path[2:]])


def _foreign_key(subject: Subject, columns: list[str], parents: list[tuple[str, str]]) -> Settings:
    if len(columns) != len(parents) or len({table for table, _ in parents}) != 1:
        raise Untranslatable("from and to must list as many properties, each of one object")
    if len(columns) == 1:
        return {"test": "reference", "column": columns[0], "to": ".".join(parents[0])}
    ours = [f"child.{subject.quoted(column)}" for column in columns]
    theirs = [f"parent.{subject.quoted(column)}" for _, column in parents]
    child, parent = (quote_name(table, subject.dialect) for table in (subject.key, parents[0][0]))
    complete = " AND ".join(f"{column} IS NOT NULL" for column in ours)
    equal = " AND ".join(map("{} = {}".format, ours, theirs))
    has_parent = f"EXISTS (SELECT 1 FROM {parent} AS parent WHERE {equal})"
    sql = f"SELECT * FROM {child} AS child WHERE {complete} AND NOT {has_parent}"
    return {"test": "custom_sql", "sql": sql, "dimension": "consistency"}
