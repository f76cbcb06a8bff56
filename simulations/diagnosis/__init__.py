"""Measure the diagnosis on ideal models and on planted faults. Run: python -m simulations.diagnosis --help"""
