"""The quality of a model, from the counts of its predictions and labels. The definitions are scikit-learn's."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from fieldhealth import metrics as m
from fieldhealth.checks import Profile
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.groups import spelling
from fieldhealth.core.profile_columns import FAIRNESS
from fieldhealth.core.sketches import Sketch
from fieldhealth.profiling.columns import Get
from fieldhealth.store.profiles import Numbers

MAX_CLASSES = 1_000
EXACT = 2**62  # Runs, so that each score is its own.
_LEAST = 2.0**-52  # What stands for a probability or a label of 0.
_RESIDUALS = {
    "size": "COUNT(_0 - _1)",
    "squared": "AVG((_0 - _1) * (_0 - _1))",
    "absolute": "AVG(ABS(_0 - _1))",
    "relative": f"AVG(ABS(_0 - _1) / CASE WHEN ABS(_1) < {_LEAST} THEN {_LEAST} ELSE ABS(_1) END)",
    "variance": "VAR_POP(CASE WHEN _0 IS NOT NULL AND ABS(_1) < 1e140 THEN _1 END)",
}
_LOG = f"SUM(LN(CASE WHEN {{0}} < {_LEAST} THEN {_LEAST} ELSE {{0}} END))"

Confusion = Counter[tuple[str, str]]  # By prediction and label.


def residuals(profile: Profile) -> dict[str, m.Metric]:
    return {name: m.Formula(it, (str(profile.prediction), str(profile.label))) for name, it in _RESIDUALS.items()}


def regression(get: Get, profile: Profile) -> Numbers:
    size, squared, absolute, relative, variance = map(get, residuals(profile).values())
    if not size > 0:
        return {}
    numbers = {"mean_squared_error": squared, "root_mean_squared_error": math.sqrt(squared)}
    numbers |= {"mean_absolute_error": absolute, "mean_average_error": absolute}
    explained = 1 - squared / variance if variance else float(not squared)
    return numbers | {"mean_absolute_percentage_error": relative, "r2_score": explained if size > 1 else None}


def class_name(value: Any) -> str | None:
    """A prediction of true is a label of 1."""
    text = spelling(value)
    return {"true": "1", "false": "0"}.get(text.lower(), text) if text is not None else None


def positive_class(profile: Profile, classes: Collection[str]) -> str | None:
    if len(classes) > MAX_CLASSES:
        message = f"{profile.prediction} and {profile.label} have more than {MAX_CLASSES:,} classes"
        raise ConfigError.of(Code.LIMIT, message, "For a model of numbers, write problem: regression.")
    positive = class_name(profile.positive) or ("1" if {*classes} <= {"0", "1"} or {*classes} <= {"-1", "1"} else None)
    if isinstance(profile.probability, str) and (positive is None or len({*classes, positive}) > 2):
        hint = "With two classes, name the one that it is of in positive. With more, map each class to its column."
        raise ConfigError.of(Code.CONFLICT, f"it is not clear which class {profile.probability} is of", hint)
    return positive


def classification(confusion: Confusion, positive: str | None) -> Numbers:
    if not confusion:
        return {}
    rates, size = _rates(confusion), confusion.total()
    numbers: Numbers = {"accuracy_score": sum(confusion[name, name] for name in rates) / size}
    pairs = sorted(confusion.items())
    numbers["confusion_matrix"] = [{"prediction": it[0], "label": it[1], "count": count} for it, count in pairs]
    for rate in ("precision", "recall", "f1_score"):
        each = {name: own[rate] or 0.0 for name, own in rates.items()}
        numbers[f"{rate}_macro"] = sum(each.values()) / len(each)
        numbers[f"{rate}_weighted"] = sum(value * (rates[name]["support"] or 0) for name, value in each.items())
        numbers[rate] = numbers[f"{rate}_macro"] if positive is None else each.get(positive, 0.0)
        numbers[f"{rate}_one_vs_all"] = _by_class(each)
    return numbers


def fairness(protected: Confusion, others: Confusion, positive: str | None) -> Numbers:
    """A rate that one side has no rows for is null."""
    classes = {name for pair in (*protected, *others) for name in pair}
    ours, theirs = _rates(protected, classes), _rates(others, classes)
    numbers: Numbers = {}
    for name, rate in FAIRNESS.items() if classes else ():
        pairs = {each: (ours[each][rate], theirs[each][rate]) for each in ours}
        gaps = {each: None if one is None or other is None else one - other for each, (one, other) in pairs.items()}
        numbers |= {name: gaps.get(positive or ""), f"{name}_one_vs_all": _by_class(gaps)}
    return numbers


def scores(profile: Profile) -> list[m.Metric]:
    """To be measured for each label."""
    return [
        metric
        for column in profile.probabilities
        for metric in (m.Distribution(column, EXACT), _log(column), _log(column, "1 - "))
    ]


def ranking(by_label: Mapping[str, Get], profile: Profile, positive: str | None) -> Numbers:
    """Log loss and AUC."""
    single = profile.probability if isinstance(profile.probability, str) else None
    mapped = profile.probability if isinstance(profile.probability, dict) else {}
    columns = {name: single or {class_name(key): it for key, it in mapped.items()}.get(name) for name in by_label}
    if missing := [name for name, column in columns.items() if column is None]:
        hint = f"Add the class {missing[0]}."
        raise ConfigError.of(Code.MISSING_KEY, f"{profile.label} has a class that probability lacks", hint)

    def sketch(label: str, of: str) -> Sketch:
        found: Sketch = by_label[label](m.Distribution(str(columns[of]), EXACT))
        return found

    sizes = {name: own.size for name in by_label if (own := sketch(name, name))}
    numbers: Numbers = {}
    if sizes and all(0 <= sketch(name, name).values[0] <= sketch(name, name).values[-1] <= 1 for name in sizes):
        logs = (by_label[name](_log(str(columns[name]), "1 - " * bool(single and name != positive))) for name in sizes)
        numbers["log_loss"] = -sum(logs) / sum(sizes.values())
    areas, weights = [], []
    for pair in combinations(sizes, 2):
        ways = [(one, other) for one, other in (pair, pair[::-1]) if not single or one == positive]
        if all(sketch(other, one) for one, other in ways):
            areas.append(np.mean([_above(sketch(one, one), sketch(other, one)) for one, other in ways]))
            weights.append(sizes[pair[0]] + sizes[pair[1]])
    if areas:
        numbers |= {"roc_auc_score": np.mean(areas), "roc_auc_score_weighted": np.average(areas, weights=weights)}
    return numbers


def _log(column: str, of: str = "") -> m.Formula:
    return m.Formula(_LOG.format(f"{of}_0"), (column,))


def _above(one: Sketch, other: Sketch) -> float:
    """The chance that a value of one is above a value of the other. A tie counts half."""
    below = np.concatenate([[0], np.abs(other.weights).cumsum()]) / other.size
    shares = (
        below[np.searchsorted(other.values, one.values)] + below[np.searchsorted(other.values, one.values, "right")]
    )
    return float(np.abs(one.weights) @ shares) / 2 / one.size


def _rates(confusion: Confusion, more: Collection[str] = ()) -> dict[str, dict[str, float | None]]:
    predicted, labelled, size = Counter[str](), Counter[str](), confusion.total()
    for (prediction, label), count in confusion.items():
        predicted[prediction] += count
        labelled[label] += count

    def of(name: str) -> dict[str, float | None]:
        hits, said, are = confusion[name, name], predicted[name], labelled[name]
        fractions = {"precision": (hits, said), "recall": (hits, are), "f1_score": (2 * hits, said + are)}
        fractions |= {"false-positive rate": (said - hits, size - are), "share of the predictions": (said, size)}
        return {
            rate: part / whole if whole else None
            for rate, (part, whole) in (fractions | {"support": (are, size)}).items()
        }

    return {name: of(name) for name in sorted({*predicted, *labelled, *more})}


def _by_class(values: Mapping[str, float | None]) -> list[Numbers]:
    return [{"label": name, "value": value} for name, value in values.items()]
