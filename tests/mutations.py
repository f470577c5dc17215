"""Small random changes to valid inputs. None of the values that they put in is an address."""

import copy
import json

NUMBERS = [0, 1, -1, 2, 7, 1_000, 2**31, 2**63 - 1, 2**63, -(2**63) - 1, 10**13, 10**40, 0.5, -0.0, 1e308, 1e-320]
TEXTS = [
    *("", " ", ".", "..", "a.b.c.d", "#", "*", "%", "%ff", "\\", "'", '"', "`", "(", "{", "{}", "{0}", "[", "--", ";"),
    *("${A}", "${", "{{ ref('t') }}", "{date", "\0", "a\0b", "\n", "\ud800", "é😀", "İ", "²", "٣", "~nobody/x"),
    *("0", "-1", "1e99", "1e-99", "9" * 60, "9" * 5_000, "nan", "inf", "1d", "99999999999d", "0s", "101%"),
    *("0001-01-01", "9999-12-31T23:59:59-23:59", "2026-02-30", "auto", "true", "null", "x" * 300),
    *("select", "select 1", "(" * 300 + "1" + ")" * 300, "ref(" * 2_000, "{{ config(" * 2_000),
]
ODD_VALUES = [None, True, False, [], {}, [[]], [None], [{}], {"": None}, [1, "a"], float("nan"), *NUMBERS, *TEXTS]


def _places(value):
    """Each list or mapping in the value, with each of its keys."""
    keys = range(len(value)) if isinstance(value, list) else list(value) if isinstance(value, dict) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def mutated(value, chance):
    """A copy with a few values removed, replaced, wrapped, misspelled or taken from elsewhere in it."""
    value = json.loads(json.dumps(value, default=str))
    for _ in range(chance.choice([1, 1, 2, 3])):
        if not (places := list(_places(value))):
            break
        (parent, key), (other, other_key) = chance.choices(places, k=2)
        match chance.randrange(10):
            case 0:
                del parent[key]
            case 1:
                parent[key] = chance.choice([[parent[key]], {str(other_key): parent[key]}])
            case 2:
                parent[key] = copy.deepcopy(other[other_key])
            case 3 if isinstance(parent, dict):
                parent[str(other_key)] = copy.deepcopy(other[other_key])
            case 4 if isinstance(parent, dict):
                parent[chance.choice(TEXTS)] = parent.pop(key)
            case 3 | 4:
                parent.append(copy.deepcopy(parent[key]))
            case 5 | 6 if isinstance(parent[key], str):
                parent[key] = misspelled(parent[key], chance)
            case 5 | 6 if isinstance(parent[key], int | float):
                parent[key] = chance.choice(NUMBERS)
            case _:
                parent[key] = copy.deepcopy(chance.choice(ODD_VALUES))
    return value


def misspelled(text, chance, pieces=TEXTS):
    """The text with a short stretch removed, repeated or replaced by one of the pieces."""
    start = chance.randint(0, len(text))
    end = start + chance.choice([0, 0, 1, 1, 2, 5, 20])
    middle = chance.choice(["", text[start:end] * chance.choice([2, 2, 60]), *chance.choices(pieces, k=3)])
    return text[:start] + middle + text[end:]


def damaged(data, chance):
    """The bytes cut short, or with a few of them changed."""
    at = chance.randrange(len(data))
    return data[:at] + chance.choice([b"", *(chance.randbytes(size) + data[at + size :] for size in (1, 1, 1, 8))])
