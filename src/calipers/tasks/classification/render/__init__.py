"""Render the report sections of classification."""
