import pickle

import fieldhealth as fh
from fieldhealth.scanning import series_of


def test_what_is_kept_on_a_monitor_does_not_pass_to_its_copies():
    monitor = fh.Null("x", max=1)
    before = series_of("t", monitor), monitor.kept_measures()
    changed = monitor.model_copy(update={"column": "y"})
    assert changed.kept_measures() == changed.measures() != before[1]
    assert len({before[0], series_of("t", changed), series_of("u", monitor)}) == 3
    assert monitor == fh.Null("x", max=1) == pickle.loads(pickle.dumps(monitor))
    assert dict(monitor) == dict(fh.Null("x", max=1))
