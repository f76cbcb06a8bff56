"""Kernels on token IDs, which count from 0. `bounds[text, row]` holds a text's start and end index in the tokens.

Text 0 of a row is its prediction, and the others are its references.
"""
