"""Parse cells of text as numbers, dates or missing values."""
