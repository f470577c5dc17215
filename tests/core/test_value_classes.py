import pickle
from dataclasses import dataclass, field, replace

from fieldhealth.core.value_classes import value_class
from fieldhealth.metrics import Failing, IsNull, Mean, Rows, Sum


def test_values_are_equal_if_their_class_and_their_fields_are():
    metrics = [Rows(), Mean("a"), Mean("b"), Sum("a"), Failing(IsNull("a")), Failing(IsNull("b"))]
    copies = pickle.loads(pickle.dumps(metrics))
    assert [[it == copy for copy in copies] for it in metrics] == [[it is other for other in metrics] for it in metrics]
    assert len({*metrics, *copies}) == len(metrics)
    assert replace(Mean("a"), column="b") == Mean("b") != ("b",)


def test_a_value_class_behaves_like_a_frozen_dataclass():
    """The store keeps digests of some of these texts."""

    def behaviour(decorator):
        @decorator
        class Limit:
            column: str
            edges: tuple = (1, 2.5)
            notes: list = field(default_factory=list, compare=False, repr=False)

        one, other = Limit("a"), Limit("a", notes=["x"])
        return repr(one), one == other, hash(one) == hash(other), one == Limit("b"), Limit.__match_args__

    assert behaviour(value_class) == behaviour(dataclass(frozen=True))
