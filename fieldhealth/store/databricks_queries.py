"""Let queries that were written for Databricks' profile tables run on ours."""

import re

import polars as pl

_STRUCTS = {  # Each field of a struct is one of our flat columns.
    "window": {"start": "window_start", "end": "window_end"},
    "window_cmp": {"start": "window_cmp_start", "end": "window_cmp_end"},
    "non_null_columns_delta": {"added": "non_null_columns_added", "missing": "non_null_columns_missing"},
    "ks_test": {"statistic": "ks_statistic", "pvalue": "ks_pvalue"},
    "chi_squared_test": {"statistic": "chi_squared_statistic", "pvalue": "chi_squared_pvalue"},
}
_UNITS = {b"minute": b"m", b"hour": b"h", b"day": b"d", b"week": b"w", b"month": b"mo", b"year": b"y"}
_LENGTH = re.compile(rb"'(\d+) (%b)s?'" % b"|".join(_UNITS))
_GRANULARITY = rb'(?:\w+\.)?["`]?granularity\b["`]?'
_SPELLINGS = re.compile(
    rb"""(?ix)
      (?P<window> window (?! [\w$\x80-\xff] | \s+ (?: [^\s,]+ | "[^"]*" ) \s+ AS \s* \( ) )  # Not WINDOW w AS (...).
    | (?P<score> precision | recall | f1_score ) \. (?P<mean> macro | weighted )\b
    | roc_auc_score\.one_vs_one\. (?P<auc_mean> macro | weighted )\b
    | (?P<column> %b ) \s* (?P<operator> ==? | != | <> ) \s* (?P<length> '\d+\ \w+' )
    | (?P<first_length> '\d+\ \w+' ) \s* (?P<last_operator> ==? | != | <> ) \s* (?P<last_column> %b )
    | (?P<list> %b \s+ (?: NOT \s+ )? IN \s* \( [^()]* \) )"""
    % ((_GRANULARITY,) * 3)
)


def with_databricks_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Add Databricks' structs and its name for the mean. A custom metric that has one of those names keeps it."""
    added = {"avg": pl.col("mean")} if "mean" in frame and "log_type" in frame else {}
    for name, fields in _STRUCTS.items():
        if set(fields.values()) <= set(frame.columns):
            has_value = pl.any_horizontal(pl.col(*fields.values()).is_not_null())
            added[name] = pl.when(has_value).then(pl.struct(pl.col(flat).alias(key) for key, flat in fields.items()))
    taken = {name.lower() for name in frame.columns}
    return frame.with_columns(column.alias(name) for name, column in added.items() if name not in taken)


def in_duckdb_spelling(query: str) -> str:
    """Rewrite what no column can provide, in a query that names a profile table. Strings and comments stay."""
    import duckdb

    if not re.search(r"(?i)_(profile|drift)_metrics\b", query):
        return query
    text = query.encode(errors="replace")
    token_starts = {start for start, _ in duckdb.tokenize(text.decode())}  # They count bytes.
    return _SPELLINGS.sub(lambda match: _respelled(match) if match.start() in token_starts else match[0], text).decode()


def _respelled(match: re.Match[bytes]) -> bytes:
    if match["window"]:  # It is a reserved word in DuckDB.
        return b'"window"'
    if match["score"]:  # Those columns are numbers here, so they cannot be structs too.
        return b"%b_%b" % (match["score"], match["mean"])
    if match["auc_mean"]:
        return b"roc_auc_score" if match["auc_mean"].lower() == b"macro" else b"roc_auc_score_weighted"
    comparison = match["list"]
    if not comparison:
        operator = b"IN" if (match["operator"] or match["last_operator"]).startswith(b"=") else b"NOT IN"
        column, length = match["column"] or match["last_column"], match["length"] or match["first_length"]
        comparison = b"%b %b (%b)" % (column, operator, length)
    # Databricks' spelling stays in the list, since the column may be one of another table.
    return _LENGTH.sub(lambda length: b"%b, '%b%b'" % (length[0], length[1], _UNITS[length[2]]), comparison)
