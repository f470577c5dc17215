"""Compare two tables, in one engine or in two.

`values.py` and `pairing.py` decide what differs. The other modules only find the few rows that those need to see.
"""

from fieldhealth.comparing.by_key import compare_by_key
from fieldhealth.comparing.columns import Comparison, comparison_of
from fieldhealth.comparing.pairing import DIFFERENCE, Counts, shown_names
from fieldhealth.comparing.patterns import describe_changes
from fieldhealth.comparing.sums import Sums, compare_sums
