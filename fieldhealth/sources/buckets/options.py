"""Work out one set of options for a bucket, so that obstore, Polars and delta-rs all reach it in the same way.

They read the provider's variables themselves. An option that is given wins over those.
"""

import os
import re
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator

from fieldhealth.core.errors import Code, ConfigError, SourceError, needs_extra
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.buckets.failures import remember_secrets
from fieldhealth.sources.buckets.urls import Provider, provider_of

# These are about the connection, and are the same for every provider.
CLIENT_OPTIONS = frozenset(
    {"allow_http", "allow_invalid_certificates", "connect_timeout", "read_timeout", "timeout", "user_agent"}
    | {"proxy_url", "proxy_ca_certificate", "proxy_excludes"}
)
RETRIES = 2
_PREFIXES: dict[Provider, str] = {"s3": "aws_", "gcs": "google_", "azure": "azure_"}
_ENDPOINTS = ("endpoint", "endpoint_url", "endpoint_url_s3", "storage_endpoint")
_ROLE_SECONDS = 300  # botocore's temporary credentials are used for this long before it is asked again.


def _as_texts(value: Any) -> Any:
    """The usual message about a wrong value would show it."""
    if isinstance(value, dict) and all(isinstance(item, str | int | float) for item in value.values()):
        return {str(key): str(item).lower() if isinstance(item, bool) else str(item) for key, item in value.items()}
    hint = "Write name: value for each."
    raise ConfigError.of(Code.VALUE, "these settings must be a mapping of names to single values", hint)


SecretSettings = Annotated[
    dict[str, str], BeforeValidator(_as_texts, json_schema_input_type=dict[str, str | float | bool])
]


def provider_variables(provider: Provider) -> dict[str, str]:
    """Return the provider's variables under the names of the options that they stand for."""
    prefix = _PREFIXES[provider]
    found = {name.lower(): value for name, value in os.environ.items() if name.startswith(prefix.upper()) and value}
    return {name.removeprefix(prefix): value for name, value in found.items()}


def resolved_options(bucket_url: str, given: Mapping[str, str]) -> dict[str, str]:
    """Return the options under their names without the provider's prefix."""
    provider = provider_of(bucket_url)
    variables = provider_variables(provider)
    options = {name.lower().removeprefix(_PREFIXES[provider]): value for name, value in given.items()}
    remember_secrets(variables)
    remember_secrets(options)
    only_for_s3 = variables.get("endpoint_url_s3")
    endpoints = [found.pop(name) for found in (options, variables) for name in _ENDPOINTS[::-1] if name in found]
    if endpoints:
        options["base_url" if provider == "gcs" else "endpoint"] = endpoints[0]
    if only_for_s3 and only_for_s3 != endpoints[0]:  # obstore would send these credentials to the variable's server.
        message = f"the endpoint of {bucket_url} is not that of AWS_ENDPOINT_URL_S3"
        raise SourceError.of(Code.CONNECTION, message, "Unset that variable, or use AWS_ENDPOINT_URL in its place.")
    if provider == "s3":
        options = _from_aws(bucket_url, options, variables) | options
        if "access_key_id" in options and "session_token" in variables and not {"token", "session_token"} & {*options}:
            options["token"] = ""  # The variable's token belongs to other keys, and perhaps to another server.
    elif provider == "azure" and (text := (variables | options).get("storage_connection_string")):
        options = _from_connection_string(text) | options
        options.pop("storage_connection_string", None)
    remember_secrets(options)
    defaults = {"read_timeout": f"{tuning.bucket_seconds}s", "timeout": "1h"}
    defaults["connect_timeout"] = options.get("read_timeout", defaults["read_timeout"])
    address = options.get("endpoint") or (variables | options).get("base_url", "")
    if address.startswith("http://"):
        defaults["allow_http"] = "true"
    return defaults | {name: variables[name] for name in CLIENT_OPTIONS & variables.keys()} | options


def _from_aws(bucket_url: str, options: dict[str, str], variables: dict[str, str]) -> dict[str, str]:
    """Without keys, botocore finds the credentials of a profile, a single sign-on or a role."""
    profile, settings = options.pop("profile", None), variables | options
    found = {"region": settings.get("region") or settings.get("default_region") or ""}
    has_keys = "access_key_id" in options or ("access_key_id" in variables and not profile)
    if not has_keys and settings.get("skip_signature", "").lower() != "true":
        period = int(time.time() // _ROLE_SECONDS)
        from_botocore = _from_botocore(bucket_url, profile, tuple(variables.items()), period)
        found = from_botocore | {name: value for name, value in found.items() if value}
    return found | {"region": found.get("region") or "us-east-1"}


@lru_cache(maxsize=16)
def _from_botocore(bucket_url: str, profile: str | None, *cache_key: object) -> dict[str, str]:
    with needs_extra("s3", "a bucket"):
        from botocore.exceptions import BotoCoreError, ClientError, ProfileNotFound
        from botocore.session import Session
    reason = "no credentials were found"
    try:
        session = Session(profile=profile)
        if credentials := session.get_credentials():
            keys, config = credentials.get_frozen_credentials(), session.get_scoped_config()
            found = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.token}
            found |= {"region": config.get("region"), "endpoint": config.get("endpoint_url")}
            return {name: value for name, value in found.items() if value}
    except ProfileNotFound:
        reason = "its AWS profile does not exist"
    except (BotoCoreError, ClientError) as error:  # Its message may hold the output of a credential process.
        reason = f"its credentials cannot be fetched ({type(error).__name__})"
    hint = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. A public bucket needs skip_signature: true"
    raise SourceError.of(Code.CONNECTION, f"cannot read {bucket_url}: {reason}", f"{hint} in storage_options.")


def _from_connection_string(text: str) -> dict[str, str]:
    parts = {name.lower(): value for name, value in re.findall(r"(\w+)=([^;]*)", text)}
    names = {"accountname": "account_name", "accountkey": "account_key", "sharedaccesssignature": "sas_key"}
    return {option: parts[name] for name, option in (names | {"blobendpoint": "endpoint"}).items() if name in parts}
