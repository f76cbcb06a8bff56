"""Select the encoder and its layer."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from calipers.errors import InputError, quote_value
from calipers.partitioned.operations import sum_over_partitions
from calipers.tasks.text.texts import Texts

if TYPE_CHECKING:
    import polars as pl
_MULTILINGUAL_MODEL = "google-bert/bert-base-multilingual-cased"
_MODEL_BY_LANGUAGE = {
    "en": "FacebookAI/roberta-large",
    "en-sci": "allenai/scibert_scivocab_uncased",
    "tr": "dbmdz/bert-base-turkish-cased",
    "zh": "google-bert/bert-base-chinese",
}

# The layers that bert-score 0.3.13 uses, which its authors chose for agreement with people's ratings.
_DEFAULT_LAYERS = {
    "FacebookAI": {
        "roberta-base": 10,
        "roberta-large": 17,
        "roberta-large-mnli": 19,
        "xlm-roberta-base": 9,
        "xlm-roberta-large": 17,
    },
    "allenai": {
        "longformer-base-4096": 7,
        "longformer-large-4096": 14,
        "scibert_scivocab_cased": 9,
        "scibert_scivocab_uncased": 8,
    },
    "dbmdz": {"bert-base-turkish-cased": 10},
    "distilbert": {"distilbert-base-multilingual-cased": 5, "distilbert-base-uncased": 5, "distilroberta-base": 5},
    "facebook": {"bart-base": 6, "bart-large": 10, "bart-large-cnn": 10, "bart-large-mnli": 11},
    "google-bert": {
        "bert-base-chinese": 8,
        "bert-base-multilingual-cased": 9,
        "bert-base-uncased": 9,
        "bert-large-uncased": 18,
    },
    "google-t5": {"t5-base": 11, "t5-large": 23, "t5-small": 6},
    "microsoft": {
        "deberta-base-mnli": 9,
        "deberta-large-mnli": 18,
        "deberta-v3-base": 9,
        "deberta-v3-large": 12,
        "deberta-xlarge-mnli": 40,
        "mdeberta-v3-base": 10,
    },
}
_KNOWN_MODELS = {
    alias: (f"{owner}/{name}", layer)
    for owner, models in _DEFAULT_LAYERS.items()
    for name, layer in models.items()
    for alias in (name, f"{owner}/{name}")
}


@dataclass(frozen=True)
class ModelSelection:
    model: str
    layer: int
    inferred_language: str | None  # the language, if it was inferred from the script

    @property
    def display_name(self) -> str:
        """The model's name for reports. An absolute path is shortened, because it can contain a user name."""
        path = Path(self.model)
        return path.name if path.is_absolute() else self.model


def select_model(texts: Texts) -> ModelSelection:
    name, inferred_language = str(texts.bertscore_model or ""), None
    if not name:
        name, inferred_language = (
            (_select_model_for_language(texts.language), None) if texts.language else _select_model_for_script(texts)
        )
    model, default_layer = _KNOWN_MODELS.get(name, (name, None))
    layer = default_layer if texts.bertscore_layer is None else texts.bertscore_layer
    if layer is None:
        raise InputError(
            f"BERTScore has no usual layer for {quote_value(name)}.",
            "Give one with --bertscore-layer; about three quarters of the way up suits most encoders.",
            code="missing_option",
            option="bertscore_layer",
        )
    directory = Path(name).expanduser()
    return ModelSelection(str(directory) if directory.is_dir() else model, layer, inferred_language)


def _select_model_for_language(language: str) -> str:
    code = language.lower().replace("_", "-")
    # "English" would otherwise silently select the multilingual model.
    if not re.fullmatch(r"[a-z]{2}(-\w+)*", code):
        raise InputError(
            f"The language {quote_value(language)} is not a two-letter code.",
            "Write it like en, de or zh.",
            code="invalid_option",
            option="language",
        )
    return _MODEL_BY_LANGUAGE.get(code) or _MODEL_BY_LANGUAGE.get(code[:2], _MULTILINGUAL_MODEL)


@sum_over_partitions
def _count_letters(*columns: pl.Series) -> list[int]:
    """Return the counts of all letters, and of Latin, Han and kana characters, in `columns`."""
    patterns = r"\p{L}", r"\p{Latin}", r"\p{Han}", r"[\p{Hiragana}\p{Katakana}]"
    return [sum(int(column.str.count_matches(pattern).sum()) for column in columns) for pattern in patterns]


def _select_model_for_script(texts: Texts) -> tuple[str, str]:
    """Return the model for the main script of the references, and the language that it implies."""
    letter_count, latin_count, han_count, kana_count = _count_letters(*texts.references)
    if 2 * latin_count >= letter_count:
        return _MODEL_BY_LANGUAGE["en"], "English"
    if 2 * han_count > letter_count - latin_count and 20 * kana_count < han_count:
        return _MODEL_BY_LANGUAGE["zh"], "Chinese"
    return _MULTILINGUAL_MODEL, "other languages than English and Chinese"
