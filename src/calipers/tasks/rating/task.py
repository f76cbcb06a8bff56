"""The record of the rating task."""

from calipers.core.capabilities import OutputProfile
from calipers.core.section import FindingSpec, SectionSpec
from calipers.core.task import Task
from calipers.core.task_input import TaskInput
from calipers.data.names import TEXT_SCORE_TOKENS
from calipers.data.role_columns import get_rater_columns
from calipers.errors import InputError
from calipers.tasks.rating import render
from calipers.tasks.rating.agreement import compute_agreement_section
from calipers.tasks.rating.encoding import encode_ratings
from calipers.tasks.rating.losses import compute_primary_losses, compute_row_losses
from calipers.tasks.rating.matching import RATING_ROLES, has_ratings
from calipers.tasks.rating.rows import RatingRows, compute_rating_range
from calipers.tasks.rating.schema import RatingReport
from calipers.tasks.rating.selection import select_primary_metric
from calipers.tasks.rating.unscored import compute_unscored_section


def _read_columns(task_input: TaskInput) -> None:
    columns = task_input.columns
    if not has_ratings(task_input):
        raise InputError("Give the column of ratings as --rating.", code="missing_role", option="rating")
    if columns.keys() & {"truth", "prediction", "score", "fold"}:
        raise InputError(
            "Ratings are evaluated on their own.",
            "Leave out the truth, prediction, score and fold.",
            code="unexpected_role",
        )
    if "rating" in columns and columns["rating"].is_matrix:
        raise InputError(
            "Give one column of ratings.",
            "To compare several, use `calipers compare`.",
            code="invalid_option",
            option="rating",
        )


def _encode_rows(task_input: TaskInput) -> RatingRows:
    columns = task_input.columns
    return encode_ratings(columns.get("rating"), get_rater_columns(columns), task_input.diagnostics)


def _describe_outputs(rows: RatingRows) -> OutputProfile:
    return OutputProfile(
        codes=[] if rows.judge_ratings is None else [rows.judge_ratings], result_words=TEXT_SCORE_TOKENS
    )


def _get_rating_range(rows: RatingRows) -> tuple[float, float] | None:
    ratings = rows.rater_ratings if rows.judge_ratings is None else rows.judge_ratings
    return None if rows.is_nominal else compute_rating_range(ratings)


RATING_TASK = Task[RatingRows](
    name="rating",
    roles=RATING_ROLES,
    read_columns=_read_columns,
    encode_rows=_encode_rows,
    decode_rows=lambda rows, indices: {},
    hash_truth=lambda rows: None,  # people rate each model's own outputs
    describe_outputs=_describe_outputs,
    headline_metrics=("corrected_rating", "mean_rating", "win_rate", "human_rating", "alpha_interval", "alpha_nominal"),
    select_primary_metric=select_primary_metric,
    compute_row_losses=compute_row_losses,
    compute_primary_losses=compute_primary_losses,
    report_type=RatingReport,
    sections=[
        SectionSpec(
            compute_agreement_section,
            [render.render_agreement],
            [FindingSpec("judge_biased", "The judge's mean rating differs from the human raters'", 95)],
        ),
        SectionSpec(
            compute_unscored_section,
            [],
            [FindingSpec("unscored_rows", "Some rows have no rating", 90)],
        ),
    ],
    get_rating_range=_get_rating_range,
)
TASKS = (RATING_TASK,)
