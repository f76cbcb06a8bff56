"""Error analysis: the wrong rows, their causes and the labels that may be wrong."""
