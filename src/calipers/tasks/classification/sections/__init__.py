"""Compute the report sections of classification."""
