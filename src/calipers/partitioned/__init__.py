"""Data whose rows are split into partitions, and the passes that run in-memory functions over them."""
