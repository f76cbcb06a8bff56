"""Slice analysis: the slices that the user named, and the weak slices that a search finds."""
