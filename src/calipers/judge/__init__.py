"""Grade texts with a language model."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

__all__ = ["judge"]


def judge(data: object, **options: object) -> "pl.DataFrame":  # noqa: UP037
    """Have a language model rate the text in each row of `data`, or compare two texts.

    Replies are cached on disk, so a repeated call sends only the requests that have no reply yet.

    Args:
        data: A file path or a table.
        **options: The options of `calipers judge`, as keywords. `endpoint`, the URL of an OpenAI-compatible API, and
            `model` are required, as is at least one of `rubric`, `criterion`, `reference` and `versus`.

    Returns:
        The rows of `data` with the judge's columns, which include `rating`, `judge_reply` and `judge_status`
        ("scored", "unparsable" or "failed"). `calipers.evaluate` accepts this table.

    Raises:
        InputError: If an option or the data is invalid, or the endpoint is unreachable or rejects the key.

    Examples:
        >>> options = {"endpoint": "http://localhost:8000/v1", "model": "my-model", "rubric": "rubric.md"}
        >>> calipers.evaluate(judge("answers.jsonl", **options))  # doctest: +SKIP
    """
    # The command line imports this package at every start, so the heavy imports are deferred.
    from calipers.judge.grading import grade_rows
    from calipers.judge.settings import JudgeSettings
    from calipers.runtime.fork import check_fork_safety

    check_fork_safety()
    return grade_rows(data, JudgeSettings.from_options(options))
