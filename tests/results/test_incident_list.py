import pytest

from fieldhealth.results.incident_list import folded
from fieldhealth.results.pages import linked


def incident(id, parent=None, level="warning", status="open"):
    return {"id": id, "parent": parent, "level": level, "status": status}


@pytest.mark.parametrize(
    ("incidents", "shown"),
    [
        ([incident(1, 3), incident(2, 3, "info"), incident(3)], [3]),
        ([incident(2, 1)], [2]),
        ([incident(2, 1, "critical"), incident(1), incident(3, 1)], [1, 2]),
        ([incident(1, status="stopped"), incident(2, 1)], [2, 1]),
        ([incident(1, status="resolved"), incident(2, 1, status="stopped")], [2, 1]),
    ],
)
def test_a_parent_stands_for_the_children_that_are_no_more_urgent(incidents, shown):
    assert [row["id"] for row in folded(incidents)] == shown


def test_only_web_addresses_in_a_runbook_become_links():
    address = "https://wiki.example/a?b=1&amp;c=2"
    assert linked("<b>See</b> (https://wiki.example/a?b=1&c=2). javascript:x ada@mail.example") == (
        f'&lt;b&gt;See&lt;/b&gt; (<a href="{address}" rel="noopener noreferrer">{address}</a>).'
        " javascript:x ada@mail.example"
    )
