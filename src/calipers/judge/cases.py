"""Read the judge's inputs: the rubric, and the texts of each row."""

from dataclasses import dataclass
from pathlib import Path

from calipers.data.names import tokenize_name
from calipers.data.roles import resolve_column_name
from calipers.data.table import Table
from calipers.errors import InputError, format_list, format_plural
from calipers.io.readers import source
from calipers.io.writers import format_cell_text
from calipers.judge.settings import JudgeSettings
from calipers.settings import to_list

# In order of precedence: beside a "prediction" or a "response", an "answer" is usually the reference.
_OUTPUT_NAME_SETS = (
    {"prediction", "pred", "response", "output", "completion", "generation", "hypothesis", "candidate"},
    {"answer", "summary", "translation"},
)
_QUESTION_NAMES = {"question", "prompt", "instruction", "input", "query", "source"}


@dataclass(frozen=True)
class Case:
    """One row's texts, or the names of the columns that contain them."""

    questions: list[str]
    references: list[str]
    answers: list[str]  # one to rate, or two to compare


def find_columns(table: Table, settings: JudgeSettings) -> Case:
    """Return the columns that `settings` name. The answer and the questions are otherwise inferred from the names."""
    predictions, versus_names, references, questions = (
        [resolve_column_name(table, str(name), f"--{role}") for name in to_list(getattr(settings, role))]
        for role in ("prediction", "versus", "reference", "question")
    )
    assigned_names = {*predictions, *versus_names, *references, *questions}
    unassigned_names = [name for name in table.frame.columns if name not in assigned_names]
    for output_names in _OUTPUT_NAME_SETS:
        predictions = predictions or [name for name in unassigned_names if _normalize_name(name) in output_names]
    if len(predictions) != 1 or len(versus_names) > 1 or predictions == versus_names:
        raise InputError(
            "It is not clear which text to grade.",
            "Name one column with --prediction, and to compare two, the other with --versus. "
            f"The columns are {format_list(table.frame.columns, 30)}.",
            code="missing_role",
            option="prediction",
        )
    if settings.question is None:
        questions = [name for name in unassigned_names if _normalize_name(name) in _QUESTION_NAMES]
    return Case(questions, references, predictions + versus_names)


def _normalize_name(name: str) -> str:
    return " ".join(token for token in tokenize_name(name) if token not in ("model", "generated"))


def read_cases(table: Table, columns: Case) -> list[Case]:
    """Return the texts of each row of `table`. Empty questions and references are omitted; empty answers are graded."""
    cases = [
        Case(
            [format_cell_text(row[name]) for name in columns.questions if row[name] not in (None, "")],
            [format_cell_text(row[name]) for name in columns.references if row[name] not in (None, "")],
            [format_cell_text(row[name]) for name in columns.answers],
        )
        for row in table.frame.iter_rows(named=True)
    ]
    if not cases:
        raise InputError("There are no rows to judge.", "Give a table with a row for each text.", code="no_rows")
    if columns.references and (missing_indices := [index for index, case in enumerate(cases) if not case.references]):
        location = table.format_row_location(missing_indices[0])
        raise InputError(
            f"There is no reference in {format_plural(len(missing_indices), 'row')}, first at {location}.",
            "Fill them in, or remove those rows.",
            code="missing_value",
            location=location,
        )
    return cases


def read_rubric(settings: JudgeSettings) -> str | None:
    """Return the text of the file `settings.rubric`, or else `settings.criterion`."""
    if not settings.rubric:
        return settings.criterion
    try:
        text = source.decode_text(source.read_bytes(Path(settings.rubric).expanduser()))[0].strip()
    except InputError as error:
        raise InputError(
            f"The rubric {settings.rubric}: {error.cause}",
            error.remedy,
            code=error.code,
            location=str(settings.rubric),
            option="rubric",
        ) from None
    if not text:
        raise InputError(
            f"The rubric {settings.rubric} is empty.",
            "Write the grading instructions in it.",
            code="invalid_option",
            location=str(settings.rubric),
            option="rubric",
        )
    return text
