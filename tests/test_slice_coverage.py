"""Short, seeded runs of `simulations.slice_coverage`. docs/methods.md has the long runs."""

import numpy as np
import pytest

from simulations.slice_coverage import compute_coverage


@pytest.mark.parametrize(
    ("name", "run_count"),
    [
        ("binary, 20 slices of 30", 20),
        ("binary, 12 slices of 50 units of 20", 30),
        ("regression, 10 slices of 1,000", 30),
    ],
)
def test_values_and_differences_of_slices_have_near_nominal_coverage(name, run_count):
    for coverage in compute_coverage(name, run_count, population_size=500_000):
        assert min(coverage.values()) >= 0.89
        assert 0.92 <= np.median(list(coverage.values())) <= 0.985
