"""Have PyIceberg read a bucket through our own client, with the same credentials, timeouts and errors."""

import json
from collections.abc import Mapping
from io import BytesIO
from typing import Any, cast

from pyiceberg.io import FileIO, InputFile, InputStream, OutputFile
from pyiceberg.io.pyarrow import PyArrowFileIO

from fieldhealth.sources.buckets.client import Bucket
from fieldhealth.sources.buckets.paths import ObjectPath
from fieldhealth.sources.buckets.urls import Provider, is_bucket_url, provider_of, split_url

_OWN_OPTIONS = "fieldhealth.storage-options"
_S3_KEYS = {"access-key-id": "access_key_id", "secret-access-key": "secret_access_key", "session-token": "token"}
_S3_KEYS |= {"region": "region", "profile-name": "profile"}
# Iceberg's properties, which a REST catalog may hand out, and the options that they stand for. A later one wins.
_OPTIONS: dict[Provider, dict[str, str]] = {
    "s3": {f"{prefix}.{name}": option for prefix in ("client", "s3") for name, option in _S3_KEYS.items()}
    | {"s3.endpoint": "endpoint", "s3.anonymous": "skip_signature", "s3.proxy-uri": "proxy_url"}
    | {"s3.force-virtual-addressing": "virtual_hosted_style_request"},
    "gcs": {"gcs.oauth2.token": "bearer_token", "gcs.service.host": "base_url"},
    "azure": {f"adls.{name}": name.replace("-", "_") for name in ("account-name", "account-key", "token")}
    | {f"adls.{name}": name.replace("-", "_") for name in ("tenant-id", "client-id", "client-secret")}
    | {"adls.sas-token": "sas_key", "adls.connection-string": "storage_connection_string"},
}
_CREDENTIALS = ("key", "token", "secret", "profile", "skip_signature", "service_account", "connection_string")


def io_properties(storage_options: Mapping[str, str]) -> dict[str, str]:
    """Return the properties under which PyIceberg uses `BucketIO`."""
    return {"py-io-impl": f"{__name__}.{BucketIO.__name__}", _OWN_OPTIONS: json.dumps(storage_options)}


class BucketIO(FileIO):
    """It only reads. It keeps the manifests that it has fetched, since each pass over the rows plans its scan anew."""

    def __init__(self, properties: dict[str, Any]) -> None:
        super().__init__(properties)
        self._others = PyArrowFileIO(properties)
        self._buckets: dict[str, Bucket] = {}
        self._metadata: dict[ObjectPath, bytes] = {}

    def path(self, url: str) -> ObjectPath:
        root, key = split_url(url)
        if root not in self._buckets:
            self._buckets[root] = Bucket(root, self._options(root))
        return ObjectPath(root, key, self._buckets[root])

    def new_input(self, location: str) -> InputFile:
        if not is_bucket_url(location):
            return self._others.new_input(location)
        return _Object(location, self.path(location), self._metadata)

    def new_output(self, location: str) -> OutputFile:
        raise PermissionError(f"fieldhealth does not write {location}")

    def delete(self, location: str | InputFile | OutputFile) -> None:
        raise PermissionError(f"fieldhealth does not delete {location}")

    def _options(self, root: str) -> dict[str, str]:
        """Credentials in storage_options take the place of all those of the catalog."""
        own: dict[str, str] = json.loads(self.properties[_OWN_OPTIONS])
        properties = {name: str(value) for name, value in self.properties.items() if value not in (None, "")}
        if token := properties.get(f"adls.sas-token.{root.partition('@')[2]}"):
            properties["adls.sas-token"] = token
        found = {option: properties[name] for name, option in _OPTIONS[provider_of(root)].items() if name in properties}
        if any(map(_is_credential, own)):
            found = {name: value for name, value in found.items() if not _is_credential(name)}
        return found | own


def _is_credential(name: str) -> bool:
    return any(word in name.lower() for word in _CREDENTIALS)


class _Object(InputFile):
    def __init__(self, location: str, path: ObjectPath, metadata: dict[ObjectPath, bytes]) -> None:
        super().__init__(location)
        self._path, self._metadata = path, metadata

    def __len__(self) -> int:
        return self._path.info.size

    def exists(self) -> bool:
        return self._path.is_file()

    def open(self, seekable: bool = True) -> InputStream:
        if self._path.suffix not in (".avro", ".json"):
            return cast(InputStream, self._path.open("rb"))
        if self._path not in self._metadata:
            self._metadata[self._path] = self._path.read_bytes()
        return cast(InputStream, BytesIO(self._metadata[self._path]))
