"""Statistics of predicted labels and scores."""
