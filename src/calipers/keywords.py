"""The keyword options of the entry points, for type checkers. scripts/make_keywords.py generates this file."""

from typing import Literal, SupportsFloat, SupportsIndex, TypedDict


class Keywords(TypedDict, total=False):
    truth: object
    prediction: object
    score: object
    reference: object
    rating: object
    rater: object
    weight: object
    unit: object
    id: object
    truth_file: object
    fold: object
    split: object
    features: object
    task: str | None
    positive: object
    labels: object
    score_of: Literal["positive", "negative", "predicted", "true"] | None
    ignore_label: object
    order: object
    threshold: object
    metrics: object
    priority: Literal["recall", "precision"] | None
    quantile: SupportsFloat | None
    confidence: SupportsFloat | None
    seed: SupportsIndex | None
    slices: object
    edges: object
    search: bool | None
    depth: SupportsIndex | None
    protected: object
    reference_group: object
    tokenizer: Literal["13a", "intl", "zh", "char", "none", "ascii"] | None
    stem: bool | None
    language: object
    bertscore_model: object
    bertscore_layer: SupportsIndex | None
    bertscore_baseline: object
    idf: bool | None
    fast: bool | None
    require: object
    config: object
    reviews: object
    examples: SupportsIndex | None
    model_name: object
    model_version: object
    data_name: object
    data_version: object
    evaluator: object
    date: object
    mute: object
    scheduler: object
    sheet: object
    drop_missing: bool | None
    missing_as_wrong: bool | None
    keep_na: bool | None


class CompareKeywords(Keywords, total=False):
    model: object


class CrossValidationKeywords(Keywords, total=False):
    cv: object
    repeats: SupportsIndex | None
    time: object
    jobs: SupportsIndex | None
    learning_curve: bool | None
