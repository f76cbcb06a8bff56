"""The clustering task."""
