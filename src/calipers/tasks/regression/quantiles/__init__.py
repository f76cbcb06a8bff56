"""Prediction intervals and quantiles. An interval is stored as the two quantiles at its bounds."""
