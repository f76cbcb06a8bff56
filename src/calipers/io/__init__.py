"""Read tables from files, URLs and iterators, and write output files."""
