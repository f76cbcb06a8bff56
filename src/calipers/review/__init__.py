"""Review rows on a local page or in a spreadsheet."""
