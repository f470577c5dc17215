import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fieldhealth as fh


def matches(pattern, value, match="whole"):
    [result] = fh.scan(pl.DataFrame({"s": [value]}), fh.Regex("s", pattern, match=match))
    return {"passed": True, "failed": False}[result.status]


CASES = [
    ("red|blue", "blue", "bluebell"),
    ("^a$", "a", "a\n"),
    (r"o'clock \d", "o'clock 7", "o'clock ٧"),
    (r"[^\d]\D", "٧٧", "77"),
    (r"\w+", "señor_東京", "a-b"),
    (r"^\w{1,255}$", "é" * 255, "é" * 256),
    (r"(?i)é\w{30}\b.", "É" + "ß" * 30 + "€", "É" + "ß" * 31),
    (r"[\w.-]+", "a.b-ç", "a b"),
    (r"[^\W\d]+", "aé", "a1"),
    ("(?i)abc", "AbC", "abd"),
    ("a(?i:b)c", "aBc", "aBC"),
    ("a.b", "a b", "a\nb"),
    ("(?s)a.b", "a\nb", "ab"),
    ("[]&&~~[-]+", "]&~[-", "a"),
    ("a{,2}b{x}", "b{x}", "aaab{x}"),
    (r"\p{Lu}[[:digit:]]\x41\u00e9\Z", "Ü5Aé", "ü5Aé"),
    (r"(?P<n>a)+?\<", "aa<", "aa"),
    (r"\s[0-9]{300,600}", "\u00a0" + "1" * 450, " " + "1" * 299),
    (r"(?ms)a$.^b.*", "a\nb\n", "a\rb"),
    (r"é\B😀?\w\b-\B", "é1-", "é1-a"),
    (r"[^\s\S]|\${x}", "${x}", ""),
]


@pytest.mark.parametrize(("pattern", "yes", "no"), CASES)
def test_a_pattern_matches_the_whole_value(pattern, yes, no):
    assert matches(pattern, yes)
    assert not matches(pattern, no)


def test_anywhere_searches():
    assert matches("red|blue", "a bluebell", "anywhere")
    assert not matches("^bell", "bluebell", "anywhere")


def test_like():
    assert matches(r"a.%\%_", "a.\nxyz%é", "like")
    assert not matches("a.%", "ab", "like")


@pytest.mark.parametrize(
    ("pattern", "says"),
    [
        ("(?!tmp).*", "lookahead"),
        ("(?<=a)b", "lookbehind"),
        (r"(a)\1", "backreference"),
        ("(?>a)", "atomic"),
        ("a++", "possessive"),
        ("a)|(b", "closes nothing"),
        ("(a", "never closed"),
        ("[a", "never closed"),
        ("*.csv", "nothing to repeat"),
        ("[z-a]", "backwards"),
        (r"\q", "unknown escape"),
        (r"\p{Nope}", "cannot be compiled: Unicode property not found"),
        ("(?x)a", "the flag x"),
        ("a{1001}", "above 1,000"),
        ("(a{1000}){1000}", "more than 100,000"),
        ("(((){1000}){1000}){1000}", "more than 100,000"),
        (r"(\b{999}){999}", "more than 100,000"),
        pytest.param("a\ud800", "ud800, which is not a character", id="surrogate"),
        ("(" * 60 + ")" * 60, "50 deep"),
        pytest.param("a" * 100_001, "longer than", id="long"),
    ],
)
def test_a_pattern_that_cannot_run_is_refused_by_name(pattern, says):
    with pytest.raises(fh.ConfigError, match=says):
        fh.Regex("s", pattern)


_ATOMS = st.sampled_from(["a", "é", "1", ".", r"\d", r"\w", r"\W", r"\s", r"\.", "[a-c]", "[^a1]", r"[\w-]"])
PATTERNS = st.recursive(
    _ATOMS,
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=4).map("".join),
        st.builds("(?:{}|{})".format, inner, inner),
        st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{1,2}"])),
    ),
    max_leaves=5,
)


@pytest.mark.parametrize("unicode_sets", [0, 1_000], ids=["small alphabet", "as written"])
@given(PATTERNS, st.lists(st.text("abé京1٧ .-\n", max_size=4), min_size=1, max_size=30), st.booleans())
def test_patterns_agree_with_pythons(tiny_batches, tune, unicode_sets, pattern, values, search):
    tune(pattern_unicode_sets=unicode_sets)
    python = re.compile(pattern.replace(r"\d", "[0-9]"))
    [result] = fh.scan(pl.DataFrame({"s": values}), fh.Regex("s", pattern, match="anywhere" if search else "whole"))
    assert result.failing == sum(not (python.search if search else python.fullmatch)(value) for value in values)


@pytest.mark.not_on("lazy", "arrow", "pandas", "parquet")
def test_patterns_mean_the_same_on_every_engine(scan):
    drawn = []
    given(st.lists(PATTERNS | st.sampled_from([r"\b", r"\B", "^", "$"]), min_size=1, max_size=3))(
        lambda it: drawn.append(it)
    )()
    monitors = [fh.Regex("s", "".join(it), match="anywhere", name=str(at)) for at, it in enumerate(drawn[::2])]
    monitors += [fh.Regex("s", pattern, name=pattern) for pattern, *_ in CASES]
    if scan.door == "snowflake":
        monitors = [monitor for monitor in monitors if "(?m" not in monitor.pattern]
    texts = {text for _, *pair in CASES for text in pair} | {"é", "a é", "1٧", "京.a", "\n", None}
    data = pl.DataFrame({"s": list(texts)})
    monitors = [monitor.model_copy(update={"group_by": ["s"]}) for monitor in monitors]
    assert [it.message for it in scan(data, *monitors)] == [it.message for it in fh.scan(data, monitors)]


@given(st.text(r"\[](){}|*+?^$.-:,<=!PpuxdbiL12é", max_size=10))
def test_any_text_is_a_pattern_or_a_clear_error(pattern):
    try:
        assert matches(pattern, "é1") in (True, False)
    except fh.ConfigError as error:
        assert error.problems[0].code == "FH-CFG-009"
