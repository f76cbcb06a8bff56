"""The binary, multiclass and multilabel tasks."""
