"""Render a `ReportData` as text, HTML, plots or a table. Nothing in this package computes a result."""
