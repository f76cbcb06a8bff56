"""The annotations (verdicts) of a review, and their store beside the data."""
