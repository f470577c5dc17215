"""A SQL catalog of Iceberg tables, a REST catalog in front of it, and the deletes that PyIceberg cannot write."""

import json
import struct
import time
import uuid
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.io.pyarrow import PyArrowFileIO, schema_to_pyarrow
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record
from pyroaring import BitMap

from tests.buckets import KEY_ID, SECRET_KEY

TOKEN = "dummy-catalog-token"
_PATH_ID, _POSITION_ID = 2147483546, 2147483545


class Warehouse:
    """`settings` is the catalog as a project file has it."""

    def __init__(self, bucket=None):
        self.bucket, self.settings = bucket, {"uri": "sqlite:///catalog.db"}
        self.storage = {}
        if bucket:
            self.storage = {"s3.endpoint": bucket.server.endpoint, "s3.region": "us-east-1"}
            self.storage |= {"s3.access-key-id": KEY_ID, "s3.secret-access-key": SECRET_KEY}
        folder, uri = (
            f"{bucket.url}/lake" if bucket else Path("lake").absolute().as_uri(),
            Path("catalog.db").absolute(),
        )
        self.catalog = SqlCatalog("default", uri=f"sqlite:///{uri}", warehouse=folder, **self.storage)

    def create(self, name, *frames, by=None, **properties):
        self.catalog.create_namespace_if_not_exists(name.rpartition(".")[0])
        table = self.catalog.create_table(name, frames[0].to_arrow().schema, properties=properties)
        if by:
            table.update_spec().add_field(*by).commit()
        for frame in frames:
            if frame.height:
                table.append(frame.to_arrow())
        return table

    def source(self, name="shop.orders"):
        return {"catalog": self.settings, "table": name}


class _DeletesWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def delete_positions(table, positions, vector=False):
    """`positions` has the rows to delete for each data file, as `table.scan().plan_files()` gives them."""
    first = next(iter(positions))
    details = {"content": DataFileContent.POSITION_DELETES, "partition": first.partition}
    rows = sorted((file.file_path, position) for file in positions for position in positions[file])
    if vector:
        data = _puffin(first.file_path, positions[first])
        _commit_deletes(table, data, FileFormat.PUFFIN, len(rows), "added-position-deletes", details)
        return
    details |= {"lower_bounds": {_PATH_ID: rows[0][0].encode()}, "upper_bounds": {_PATH_ID: rows[-1][0].encode()}}
    fields = [("file_path", pa.string(), _PATH_ID), ("pos", pa.int64(), _POSITION_ID)]
    schema = pa.schema(pa.field(name, kind, False, {"PARQUET:field_id": str(id)}) for name, kind, id in fields)
    data = _parquet(pa.table([list(column) for column in zip(*rows, strict=True)], schema))
    _commit_deletes(table, data, FileFormat.PARQUET, len(rows), "added-position-deletes", details)


def delete_equal(table, keys, partition=()):
    schema = table.schema().select(*keys)
    details = {"content": DataFileContent.EQUALITY_DELETES, "partition": Record(*partition)}
    rows = pa.table(keys, schema_to_pyarrow(schema))
    details["equality_ids"] = sorted(schema.field_ids)
    _commit_deletes(table, _parquet(rows), FileFormat.PARQUET, len(rows), "added-equality-deletes", details)


def _parquet(rows):
    pq.write_table(rows, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def _puffin(data_file, positions):
    vector = b"\xd1\xd3\x39\x64" + struct.pack("<QI", 1, 0) + BitMap(positions).serialize()
    blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    described = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1, "offset": 4}
    properties = {"referenced-data-file": data_file, "cardinality": str(len(positions))}
    footer = json.dumps({"blobs": [described | {"length": len(blob), "properties": properties}]}).encode()
    return b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"


def _commit_deletes(table, data, format, rows, count_name, details):
    def new_file(folder, ending):
        return table.io.new_output(f"{table.location()}/{folder}/{uuid.uuid4()}.{ending}")

    with (output := new_file("data", format.value.lower())).create() as stream:
        stream.write(data)
    size = {"record_count": rows, "file_size_in_bytes": len(data)}
    file = DataFile.from_args(file_path=output.location, file_format=format, **size, **details)
    parent, id, sequence = table.current_snapshot(), table.metadata.new_snapshot_id(), table.last_sequence_number + 1
    with _DeletesWriter(table.spec(), table.schema(), new_file("metadata", "avro"), id, "null") as writer:
        writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, snapshot_id=id, data_file=file))
    with write_manifest_list(
        2, listing := new_file("metadata", "avro"), id, parent.snapshot_id, sequence, "null"
    ) as it:
        it.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    totals = {name: value for name, value in parent.summary.additional_properties.items() if name.startswith("total-")}
    summary = Summary(Operation.DELETE, **totals, **{count_name: str(rows), "added-delete-files": "1"})
    ids = {"snapshot_id": id, "parent_snapshot_id": parent.snapshot_id, "schema_id": table.schema().schema_id}
    snapshot = Snapshot(**ids, sequence_number=sequence, manifest_list=listing.location, summary=summary)
    move_main = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), move_main))
    table.refresh()


class RestCatalog(ThreadingHTTPServer):
    """The reading calls of Iceberg's REST protocol. It wants a token, and hands out the bucket's credentials."""

    def __init__(self, warehouse):
        super().__init__(("127.0.0.1", 0), _RestHandler)
        self.warehouse, self.is_silent = warehouse, False
        self.settings = {"uri": f"http://127.0.0.1:{self.server_port}", "token": TOKEN}

    def answer(self, path, query):
        catalog = self.warehouse.catalog
        match [unquote(part).replace("\x1f", ".") for part in path.split("/")[2:]]:
            case ["config"]:
                return {"defaults": {}, "overrides": {}}
            case ["namespaces"]:
                return {"namespaces": catalog.list_namespaces(query.get("parent", [""])[0].replace("\x1f", ".") or ())}
            case ["namespaces", namespace, "tables"]:
                return {
                    "identifiers": [{"namespace": it[:-1], "name": it[-1]} for it in catalog.list_tables(namespace)]
                }
            case ["namespaces", namespace, "tables", name]:
                table = catalog.load_table(f"{namespace}.{name}")
                metadata = json.loads(table.metadata.model_dump_json())
                return {
                    "metadata-location": table.metadata_location,
                    "metadata": metadata,
                    "config": self.warehouse.storage,
                }


class _RestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        while self.server.is_silent:
            time.sleep(0.02)
        url, given = urlsplit(self.path), self.headers["Authorization"]
        try:
            status, body = 200, self.server.answer(url.path, parse_qs(url.query))
        except NoSuchTableError:
            status = 404
        if given != f"Bearer {TOKEN}":
            status = 401
        if status != 200:
            body = {"error": {"message": f"refused {given}", "type": "Refused", "code": status}}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class DiskInPlaceOfBucket(PyArrowFileIO):
    """Takes gs://bucket/key for the local file of that key."""

    @staticmethod
    def parse_location(location, properties=None):
        return "file", "", str(Path(urlsplit(location).path[1:]).absolute())
