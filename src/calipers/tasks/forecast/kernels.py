"""Compiled loops over series that are stored one after another."""

import numpy as np

from calipers.arrays import Array
from calipers.kernels.jit import compile_kernel


@compile_kernel
def count_steps_up_to(series: Array, limits: Array, offsets: Array, steps: Array) -> Array:
    """Return, for each entry of `series`, the index after its last step that is at most its entry of `limits`.

    Series `s` has the ascending `steps[offsets[s]:offsets[s + 1]]`.
    """
    ends = np.empty(len(series), np.int64)
    for index in range(len(series)):
        low, high = offsets[series[index]], offsets[series[index] + 1]
        while low < high:
            middle = (low + high) // 2
            if steps[middle] <= limits[index]:
                low = middle + 1
            else:
                high = middle
        ends[index] = low
    return ends


@compile_kernel
def average_seasonal_changes(values: Array, starts: Array, ends: Array, seasons: Array, scales: Array) -> None:
    """Write the mean absolute and mean squared change over `seasons[i]` in `values[starts[i]:ends[i]]` to `scales[i]`.

    Changes from or to NaN are skipped, and both means are NaN without a change. A range that extends the previous one
    continues its sums, so that rolling cutoffs take linear time.
    """
    absolute_sum, squared_sum, count, position = 0.0, 0.0, 0, 0
    for index in range(len(starts)):
        start, end, season = starts[index], ends[index], seasons[index]
        if index == 0 or start != starts[index - 1] or season != seasons[index - 1] or end < ends[index - 1]:
            absolute_sum, squared_sum, count, position = 0.0, 0.0, 0, start + season
        later, earlier = values[position:end], values[position - season : end]
        for offset in range(len(later)):
            change = later[offset] - earlier[offset]
            if change == change:
                absolute_sum += abs(change)
                squared_sum += change * change
                count += 1
        position = max(position, end)
        scales[index, 0] = absolute_sum / count if count else np.nan
        scales[index, 1] = squared_sum / count if count else np.nan
