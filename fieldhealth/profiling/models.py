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
EXACT = 2**62  # A sketch with this many runs keeps every score exactly.
_LEAST = 2.0**-52  # This stands in for 0 in a logarithm or a divisor.
_RESIDUALS = {
    "size": "COUNT(_0 - _1)",
    "squared": "AVG((_0 - _1) * (_0 - _1))",
    "absolute": "AVG(ABS(_0 - _1))",
    "relative": f"AVG(ABS(_0 - _1) / CASE WHEN ABS(_1) < {_LEAST} THEN {_LEAST} ELSE ABS(_1) END)",
    "variance": "VAR_POP(CASE WHEN _0 IS NOT NULL AND ABS(_1) < 1e140 THEN _1 END)",
}
_LOG = f"SUM(LN(CASE WHEN {{0}} < {_LEAST} THEN {_LEAST} ELSE {{0}} END))"

Confusion = Counter[tuple[str, str]]  # The rows with each prediction and label.


def residuals(profile: Profile) -> dict[str, m.Metric]:
    return {name: m.Formula(sql, (str(profile.prediction), str(profile.label))) for name, sql in _RESIDUALS.items()}


def regression(get: Get, profile: Profile) -> Numbers:
    size, squared, absolute, relative, variance = map(get, residuals(profile).values())
    if not size > 0:
        return {}
    numbers = {"mean_squared_error": squared, "root_mean_squared_error": math.sqrt(squared)}
    numbers |= {"mean_absolute_error": absolute, "mean_average_error": absolute}
    explained = 1 - squared / variance if variance else float(not squared)
    return numbers | {"mean_absolute_percentage_error": relative, "r2_score": explained if size > 1 else None}


def class_name(value: Any) -> str | None:
    """Return a class as text, so that a prediction of true matches a label of 1."""
    text = spelling(value)
    return {"true": "1", "false": "0"}.get(text.lower(), text) if text is not None else None


def positive_class(profile: Profile, classes: Collection[str]) -> str | None:
    if len(classes) > MAX_CLASSES:
        message = f"{profile.prediction} and {profile.label} have more than {MAX_CLASSES:,} classes"
        raise ConfigError.of(Code.LIMIT, message, "For a model of numbers, write problem: regression.")
    positive = class_name(profile.positive) or None
    if positive is None and (set(classes) <= {"0", "1"} or set(classes) <= {"-1", "1"}):
        positive = "1"
    if isinstance(profile.probability, str) and (positive is None or len({*classes, positive}) > 2):
        hint = "With two classes, set positive to the one whose probability it is. With more, map each to its column."
        raise ConfigError.of(Code.CONFLICT, f"it is not clear which class {profile.probability} is of", hint)
    return positive


def classification(confusion: Confusion, positive: str | None) -> Numbers:
    rates, size = _rates(confusion), confusion.total()
    numbers: Numbers = {"accuracy_score": sum(confusion[name, name] for name in rates) / size}
    numbers["confusion_matrix"] = [
        {"prediction": prediction, "label": label, "count": count}
        for (prediction, label), count in sorted(confusion.items())
    ]
    for rate in ("precision", "recall", "f1_score"):
        each = {name: own[rate] or 0.0 for name, own in rates.items()}
        numbers[f"{rate}_macro"] = sum(each.values()) / len(each)
        numbers[f"{rate}_weighted"] = sum(value * (rates[name]["support"] or 0) for name, value in each.items())
        numbers[rate] = numbers[f"{rate}_macro"] if positive is None else each.get(positive, 0.0)
        numbers[f"{rate}_one_vs_all"] = _by_class(each)
    return numbers


def fairness(protected: Confusion, others: Confusion, positive: str | None) -> Numbers:
    """Compare the rates of two slices. A difference is null if either slice has no rows for its rate."""
    classes = {name for pair in (*protected, *others) for name in pair}
    ours, theirs = _rates(protected, classes), _rates(others, classes)
    numbers: Numbers = {}
    for name, rate in FAIRNESS.items():
        pairs = {each: (ours[each][rate], theirs[each][rate]) for each in ours}
        gaps = {each: None if one is None or other is None else one - other for each, (one, other) in pairs.items()}
        numbers |= {name: gaps.get(positive or ""), f"{name}_one_vs_all": _by_class(gaps)}
    return numbers


def scores(profile: Profile) -> list[m.Metric]:
    """Return the metrics that `ranking` needs for each label."""
    metrics: list[m.Metric] = []
    for column in profile.probabilities:
        metrics += [m.Distribution(column, EXACT), _log_sum(column, False), _log_sum(column, True)]
    return metrics


def ranking(by_label: Mapping[str, Get], profile: Profile, positive: str | None) -> Numbers:
    """Compute the log loss and the AUC from the predicted probabilities."""
    single = isinstance(profile.probability, str)  # One column has the probability of the positive class.
    if isinstance(profile.probability, dict):
        columns = {class_name(name): column for name, column in profile.probability.items()}
    else:
        columns = dict.fromkeys(by_label, str(profile.probability))
    if missing := [name for name in by_label if name not in columns]:
        hint = f"Add the class {missing[0]}."
        raise ConfigError.of(Code.MISSING_KEY, f"{profile.label} has a class that probability lacks", hint)

    def sketch(label: str, of_class: str) -> Sketch:
        """The probabilities of one class, in the rows with this label."""
        found: Sketch = by_label[label](m.Distribution(columns[of_class], EXACT))
        return found

    sizes = {name: own.size for name in by_label if (own := sketch(name, name))}
    numbers: Numbers = {}
    if sizes and all(0 <= sketch(name, name).values[0] <= sketch(name, name).values[-1] <= 1 for name in sizes):
        logs = (by_label[name](_log_sum(columns[name], complement=single and name != positive)) for name in sizes)
        numbers["log_loss"] = -sum(logs) / sum(sizes.values())
    areas, weights = [], []
    for pair in combinations(sizes, 2):
        orders = [(one, other) for one, other in (pair, pair[::-1]) if not single or one == positive]
        if all(sketch(other, one) for one, other in orders):
            areas.append(np.mean([_above(sketch(one, one), sketch(other, one)) for one, other in orders]))
            weights.append(sum(sizes[name] for name in pair))
    if areas:
        numbers |= {"roc_auc_score": np.mean(areas), "roc_auc_score_weighted": np.average(areas, weights=weights)}
    return numbers


def _log_sum(column: str, complement: bool) -> m.Formula:
    return m.Formula(_LOG.format("1 - _0" if complement else "_0"), (column,))


def _above(one: Sketch, other: Sketch) -> float:
    """The chance that a value of one is above a value of the other. A tie counts half."""
    below = np.concatenate([[0], np.abs(other.weights).cumsum()]) / other.size
    lower, upper = (below[np.searchsorted(other.values, one.values, side)] for side in ("left", "right"))
    return float(np.abs(one.weights) @ (lower + upper)) / 2 / one.size


def _rates(confusion: Confusion, more: Collection[str] = ()) -> dict[str, dict[str, float | None]]:
    """Return the rates of each class that occurs, and of `more`. A rate that would divide by zero is None."""
    predicted, labelled = Counter[str](), Counter[str]()
    for (prediction, label), count in confusion.items():
        predicted[prediction] += count
        labelled[label] += count
    size = confusion.total()

    def of(name: str) -> dict[str, float | None]:
        correct, predictions, labels = confusion[name, name], predicted[name], labelled[name]
        fractions = {
            "precision": (correct, predictions),
            "recall": (correct, labels),
            "f1_score": (2 * correct, predictions + labels),
            "false-positive rate": (predictions - correct, size - labels),
            "share of the predictions": (predictions, size),
            "support": (labels, size),
        }
        return {rate: part / total if total else None for rate, (part, total) in fractions.items()}

    return {name: of(name) for name in sorted({*predicted, *labelled, *more})}


def _by_class(values: Mapping[str, float | None]) -> list[Numbers]:
    return [{"label": name, "value": value} for name, value in values.items()]
