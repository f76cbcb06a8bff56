"""The task of generated text with references."""
