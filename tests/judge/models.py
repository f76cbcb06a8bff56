"""Pretrained models for the tests."""

import os

import pytest
from conftest import import_or_skip


def downloaded(name):
    """Download the model `name` and return its directory. A failed download raises in CI and skips elsewhere."""
    import_or_skip("torch"), import_or_skip("transformers")
    import_or_skip("calipers.tasks.text.bertscore.encoder").limit_hub_timeouts()
    try:
        return import_or_skip("huggingface_hub").snapshot_download(
            name, allow_patterns=["*.json", "*.txt", "model.safetensors"], ignore_patterns=["*/*"]
        )
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{name} cannot be downloaded")
