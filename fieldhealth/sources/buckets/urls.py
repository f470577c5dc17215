"""The URLs of objects, such as s3://bucket/orders/*.parquet. A key stands in them as it is, with no escapes."""

import re
from collections.abc import Collection
from typing import Literal

from fieldhealth.core.errors import Code, ConfigError

Provider = Literal["s3", "gcs", "azure"]  # Each is also the name of the extra that it needs.

PROVIDERS: dict[str, Provider] = {"s3": "s3", "gs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}
_OTHER_SPELLINGS = {"s3a": "s3", "gcs": "gs", "azure": "az"}
_URL = re.compile(rf"(?is)({'|'.join([*PROVIDERS, *_OTHER_SPELLINGS])})://([^/]*)/?(.*)")
_NAME = re.compile(r"[\w.-]+")
_AZURE_NAME = re.compile(r"[\w$-]+(@[\w.-]+\.(windows\.net|microsoft\.com))?")
_SIGNED = re.compile(r"(?i)[?&][\w-]*(sig|signature|token|credential|key|key_id|secret)=")


def is_bucket_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


def split_url(url: str) -> tuple[str, str]:
    """Return the bucket's own URL and the key. Messages show URLs, so one that holds credentials is refused."""
    found = _URL.fullmatch(url)
    assert found
    scheme, bucket, key = _OTHER_SPELLINGS.get(found[1].lower(), found[1].lower()), found[2], found[3]
    if not (_AZURE_NAME if PROVIDERS[scheme] == "azure" else _NAME).fullmatch(bucket) or _SIGNED.search(key):
        hint = f"Write {scheme}://bucket/key. Credentials go in the provider's variables, or in storage_options."
        raise ConfigError.of(Code.VALUE, "a bucket's URL needs a plain bucket name, and cannot hold credentials", hint)
    key = key.rstrip("/")
    if key and {"", ".", ".."}.intersection(key.split("/")):
        raise ConfigError.of(Code.VALUE, "a bucket's URL cannot have //, . or .. in its key", "Write the key in full.")
    return f"{scheme}://{bucket}", key


def common_folder(keys: Collection[str]) -> str:
    """Return the deepest folder above all of these keys, or paths with /."""
    folder, last = min(keys).rpartition("/")[0], max(keys)
    while folder and not last.startswith(f"{folder}/"):
        folder = folder.rpartition("/")[0]
    return folder


def provider_of(url: str) -> Provider:
    return PROVIDERS[url.partition(":")[0]]
