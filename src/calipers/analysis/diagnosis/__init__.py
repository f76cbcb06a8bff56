"""Diagnosis: the defects of a model, their causes, and what correcting them would gain."""
