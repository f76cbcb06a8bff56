"""The trend of several saved reports: their metrics, slices and findings in date order."""
