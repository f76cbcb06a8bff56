"""Add a judge's ratings to a table of texts."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from calipers.data.table import Table
from calipers.errors import InputError, format_list
from calipers.io.partitioned.opening import load_table_in_memory
from calipers.judge.cache import Reply
from calipers.judge.cases import find_columns, read_cases, read_rubric
from calipers.judge.fetching import fetch_replies
from calipers.judge.prompts import build_prompt, get_criterion, parse_preference, parse_rating
from calipers.judge.settings import JudgeSettings
from calipers.settings import Settings

PREFERENCE_LABELS = {0.0: "first", 0.5: "tie", 1.0: "second"}
_RATING_COLUMNS = ("rating", "rating_min", "rating_max", "judge_status", "judge_reply")
_PAIRWISE_COLUMNS = ("judge_verdict", "judge_reply_swapped", "judge_verdict_swapped")
# The question that the judge was asked, so that `calipers review --rate` can ask the same one.
_QUESTION_COLUMNS = ("judge_criterion", "judge_column", "judge_column_versus")
_RESERVED_COLUMNS = _RATING_COLUMNS + _PAIRWISE_COLUMNS + _QUESTION_COLUMNS


def read_table(data: object, settings: JudgeSettings) -> Table:
    """Load `data` in memory. Text such as "N/A" is kept as an answer, and not read as a missing value."""
    return load_table_in_memory(data, Settings(sheet=settings.sheet, keep_na=True))


def grade_rows(data: object, settings: JudgeSettings) -> pl.DataFrame:
    """Return the rows of `data` with the judge's columns. With `settings.versus`, pairs are judged in both orders."""
    table, rubric, scale = read_table(data, settings), read_rubric(settings), (settings.lowest, settings.highest)
    if reserved_names := [name for name in table.frame.columns if name in _RESERVED_COLUMNS]:
        raise InputError(
            f"The judge's columns would replace {format_list(reserved_names)}.",
            "Rename or remove those.",
            code="duplicate_column",
        )
    columns = find_columns(table, settings)
    cases_by_order = [read_cases(table, columns)]
    if settings.versus:
        cases_by_order.append([replace(case, answers=case.answers[::-1]) for case in cases_by_order[0]])
    prompts_by_order = [[build_prompt(case, rubric, scale) for case in cases] for cases in cases_by_order]
    # The two orders of a row are requested together, so that an interrupted run has complete pairs.
    interleaved_prompts = (prompt for row_prompts in zip(*prompts_by_order, strict=True) for prompt in row_prompts)
    reply_by_prompt = fetch_replies(interleaved_prompts, settings)
    replies_by_order = [[reply_by_prompt[prompt] for prompt in prompts] for prompts in prompts_by_order]
    if settings.versus:
        results = _build_pairwise_results(*replies_by_order)
    else:
        ratings = _parse_replies(replies_by_order[0], lambda text: parse_rating(text, scale))
        results = _build_rating_results(ratings, scale, *replies_by_order)
    question_values = zip(_QUESTION_COLUMNS, [get_criterion(columns, rubric), *columns.answers], strict=False)
    return table.frame.hstack(results).with_columns(pl.lit(value).alias(name) for name, value in question_values)


def _parse_replies(replies: list[Reply], parse_text: Callable[[str], float | None]) -> pl.Series:
    """Return the value in each of `replies`, or null for one that failed, was truncated or is unparsable."""
    values = [None if reply.failed or reply.cut_short else parse_text(reply.text) for reply in replies]
    return pl.Series(values, dtype=pl.Float64)


def _build_rating_results(ratings: pl.Series, scale: tuple[int, int], *replies_by_order: list[Reply]) -> pl.DataFrame:
    """Return the `_RATING_COLUMNS`. A row has failed if its request in any order did."""
    statuses = [
        "failed" if any(reply.failed for reply in replies) else "unparsable" if rating is None else "scored"
        for rating, *replies in zip(ratings, *replies_by_order, strict=True)
    ]
    columns = ratings, float(scale[0]), float(scale[1]), statuses, [reply.text for reply in replies_by_order[0]]
    return pl.DataFrame(dict(zip(_RATING_COLUMNS, columns, strict=True)))


def _build_pairwise_results(replies: list[Reply], swapped_replies: list[Reply]) -> pl.DataFrame:
    """Return the `_RATING_COLUMNS` and the `_PAIRWISE_COLUMNS`. A rating is the mean preference of both orders."""
    preferences = _parse_replies(replies, parse_preference)
    swapped_preferences = 1 - _parse_replies(swapped_replies, parse_preference)
    # A single order has the judge's position bias, so a rating is null unless both were parsed.
    ratings = (preferences + swapped_preferences) / 2
    return _build_rating_results(ratings, (0, 1), replies, swapped_replies).with_columns(
        judge_verdict=preferences.replace_strict(PREFERENCE_LABELS, return_dtype=pl.String),
        judge_reply_swapped=pl.Series([reply.text for reply in swapped_replies]),
        judge_verdict_swapped=swapped_preferences.replace_strict(PREFERENCE_LABELS, return_dtype=pl.String),
    )
