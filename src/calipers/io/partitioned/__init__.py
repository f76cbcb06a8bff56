"""Input in fragments: several files, a large file, or batches. A table too large for memory stays partitioned."""
