"""fakesnow's server, which runs Snowflake's SQL on DuckDB, with the few functions that it lacks.

Run as `python tests/snowflake_server.py PORT FILE` in fakesnow's own environment. Each request is logged to the file.
"""

import gzip
import json
import os
import sys
from importlib import import_module

os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"

import duckdb
import uvicorn
from sqlglot import exp

PORT, LOG = sys.argv[1:]
OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
connect = duckdb.connect
duckdb.connect = lambda *given, config=None, **more: connect(*given, config=(config or {}) | OFFLINE, **more)

cursor, server = map(import_module, ["fakesnow.cursor", "fakesnow.server"])

server.logger.setLevel("ERROR")
cursor.transforms.numeric_agg_implicit_cast = lambda node: node  # It would add up exact numbers as floats.
cursor.transforms.trim_cast_varchar = lambda node: node  # It would drop the characters that RTRIM is given.
transform = cursor.FakeSnowflakeCursor._transform


def lacking(node):
    if isinstance(node, exp.Collate) and node.expression.name == "":
        return exp.Collate(this=node.this.transform(lacking), expression=exp.to_identifier("binary", quoted=True))
    if isinstance(node, exp.Collation):
        return exp.cast(exp.Nullif(this=node.this, expression=node.this.copy()), "TEXT")
    if isinstance(node, exp.ToNumber) and (format := node.args.get("format")) and set(format.name) == {"X"}:
        digits = exp.DPipe(this=exp.Literal.string("0x"), expression=node.this.transform(lacking))
        return exp.cast(digits, "BIGINT")
    if isinstance(node, exp.ByteLength) or (isinstance(node, exp.Anonymous) and node.name.upper() == "OCTET_LENGTH"):
        return exp.Anonymous(this="strlen", expressions=[next(node.iter_expressions()).transform(lacking)])
    if isinstance(node, exp.Rand):  # Its own would overflow.
        return exp.Anonymous(this="random")
    return node


cursor.FakeSnowflakeCursor._transform = lambda self, tree, params: transform(self, tree.transform(lacking), params)


async def app(scope, receive, send):
    """fakesnow's answer to a login lacks what newer connectors need, and the session's parameter for telemetry."""
    parts = [await receive()]
    while parts[-1].get("more_body"):
        parts.append(await receive())
    body = b"".join(part.get("body", b"") for part in parts)
    sent = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body or "{}")
    with open(LOG, "a") as log:  # noqa: PTH123
        print(json.dumps({"path": scope["path"], "body": sent}), file=log)

    async def again():
        return {"type": "http.request", "body": body}

    if "login" not in scope["path"]:
        return await server.app(scope, again, send)
    answer = json.loads((await server.login_request(server.Request(scope, again))).body)
    answer["data"] |= {"masterToken": "dummy", "sessionId": 1, "validityInSeconds": 3600}
    answer["data"]["masterValidityInSeconds"] = 3600
    wanted = str(sent["data"]["SESSION_PARAMETERS"].get("CLIENT_TELEMETRY_ENABLED", True)).lower() == "true"
    answer["data"]["parameters"].append({"name": "CLIENT_TELEMETRY_ENABLED", "value": wanted})
    return await server.JSONResponse(answer)(scope, again, send)


uvicorn.run(app, host="127.0.0.1", port=int(PORT), log_level="error", lifespan="off")
