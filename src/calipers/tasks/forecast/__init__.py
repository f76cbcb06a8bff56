"""The forecast task: many series, cutoffs and horizons."""
