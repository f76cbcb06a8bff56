"""Intervals, tests and multiple-comparison corrections. They are independent of any metric or task."""
