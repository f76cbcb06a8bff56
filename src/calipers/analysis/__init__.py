"""The sections that the report of every task has, and the pipeline that assembles a report."""
