"""Confidence intervals for the meters."""

import math
import statistics
from collections.abc import Sequence

# Student's t for 95%, by degrees of freedom. Between two rows, the larger value is taken.
STUDENT = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 10: 2.23, 15: 2.13, 30: 2.04}


def margin(values: Sequence[float]) -> float:
    """Half the width of the 95% interval of their mean, if they are independent."""
    if len(values) < 2:
        return math.inf
    t = STUDENT[max(degrees for degrees in STUDENT if degrees < len(values))]
    return t * statistics.stdev(values) / math.sqrt(len(values))
