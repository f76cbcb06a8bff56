"""Evaluate model objects: predict with them, analyze their training data, and cross-validate them."""
