"""Statistics of weighted rows, and their replicates with each block left out."""
