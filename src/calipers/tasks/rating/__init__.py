"""The task of ratings by people or by a model judge."""
