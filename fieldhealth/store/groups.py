"""The groups of a table. Results, history and incidents refer to a group by its id."""

from typing import Any

from fieldhealth.core.groups import Groups
from fieldhealth.core.text import digest, from_json
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.tables import StoredTable

WHOLE_TABLE = 0  # The group id of a result that is not grouped.


class GroupRepository:
    """A group whose label is masked is stored under a digest of its identity, so its values are not stored at all."""

    def __init__(self, db: Connection, table: StoredTable, writes: bool) -> None:
        self._db, self._table, self._writes = db, table.id, writes
        # Many monitors share one Groups object. It is kept here, so that its id() is not reused.
        self._known: dict[int, tuple[Groups, list[int]]] = {}
        self._unsaved: dict[str, Row] = {}  # The new groups of a transaction that only reads, by their identity.

    def ids(self, groups: Groups) -> list[int]:
        """The id of each group. Those that the store lacks are added."""
        if not groups.columns:
            return [WHOLE_TABLE]
        if id(groups) not in self._known:
            stored = self._all_stored(len(groups))
            look_up = self._look_up if stored is None else lambda identities: list(map(stored.get, identities))
            ids: list[Any] = look_up(groups.identities)
            self._store_as_masked_now(groups, {at: ids[at] for at in groups.masked if ids[at]})
            if None in ids:
                lacking = [at for at, found in enumerate(ids) if found is None]
                found = {}
                if stored is None or not all(identity.startswith("{") for identity in stored):
                    ids_of_digests = look_up([_digest(groups.identities[at]) for at in lacking])
                    found = {at: it for at, it in zip(lacking, ids_of_digests, strict=True) if it}
                self._store_as_masked_now(groups, {at: it for at, it in found.items() if at not in groups.masked})
                new = [at for at in lacking if at not in found]
                found.update(zip(new, self._add(groups, new), strict=True))
                ids = [found.get(at, it) for at, it in enumerate(ids)]
            self._known[id(groups)] = groups, ids
        return self._known[id(groups)][1]

    def by_ids(self, columns: tuple[str, ...], ids: list[int]) -> Groups:
        rows = self._db.rows("SELECT id, identity, label FROM groups WHERE id IN :ids ORDER BY id", ids=ids)
        wanted = set(ids)
        rows += [row for row in self._unsaved.values() if row["id"] in wanted]
        groups = Groups(columns, [tuple(from_json(row["label"]).values()) for row in rows])
        groups.identities = [row["identity"] for row in rows]
        self._known[id(groups)] = groups, [row["id"] for row in rows]
        return groups

    def _all_stored(self, wanted: int) -> dict[str, int] | None:
        """Where the table has few groups besides the wanted ones, reading all is quicker than looking each up."""
        query = "SELECT identity, id FROM groups WHERE table_id = :table LIMIT :limit"
        rows = self._db.tuples(query, table=self._table, limit=(limit := wanted * 3 // 2 + 10))
        return dict(rows) if len(rows) < limit else None

    def _look_up(self, identities: list[str]) -> list[Any]:
        query = "SELECT identity, id FROM groups WHERE table_id = :table AND identity IN :identities"
        return list(map(dict(self._db.tuples(query, identities=identities, table=self._table)).get, identities))

    def _add(self, groups: Groups, positions: list[int]) -> list[int]:
        identities, labels = [_stored_identity(groups, at) for at in positions], [groups.json[at] for at in positions]
        if self._writes and positions:
            self._db.insert_columns("groups", {"table_id": [self._table], "identity": identities, "label": labels})
            return self._look_up(identities)
        first_free = self._db.value("SELECT max(id) + 1 FROM groups")
        for identity, label in zip(identities, labels, strict=True):
            row = {"id": first_free + len(self._unsaved), "identity": identity, "label": label}
            self._unsaved.setdefault(identity, row)
        return [self._unsaved[identity]["id"] for identity in identities]

    def _store_as_masked_now(self, groups: Groups, ids: dict[int, int]) -> None:
        """A group keeps its id when its value becomes a ${NAME}, or stops being one."""
        if ids and self._writes:
            self._db.overwrite_deleted_data()
            for at, id in ids.items():
                self._db.update("groups", id, {"identity": _stored_identity(groups, at), "label": groups.json[at]})


def _stored_identity(groups: Groups, position: int) -> str:
    identity = groups.identities[position]
    return _digest(identity) if position in groups.masked else identity


def _digest(identity: str) -> str:
    """An identity is a JSON object. That of a vanished group comes from the store, and may be a digest already."""
    return digest(identity) if identity.startswith("{") else identity
