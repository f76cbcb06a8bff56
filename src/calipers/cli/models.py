"""The commands that take several models, or a live one."""

import pickle
from pathlib import Path
from typing import TYPE_CHECKING

import click

from calipers.cli import completion
from calipers.cli.headings import Command
from calipers.cli.options import add_settings_options, import_object, to_keyword_arguments
from calipers.cli.output import add_output_options
from calipers.errors import InputError
from calipers.settings import CompareSettings, CrossValidationSettings

if TYPE_CHECKING:
    from calipers.report import Report


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, type=click.Path(readable=False))
@add_settings_options(CompareSettings)
@add_output_options
def compare(files: tuple[str, ...], **options: object) -> Report:
    """Compare two or more models on the same rows.

    Give a file for each model, a column for each, or one long table with --model. The last model is the
    candidate: requirements and the rest of the report are about it.

    \b
    Examples:
      calipers compare old.csv new.csv --id row_id
      calipers compare scores.csv --score old --score new
    """
    from calipers import api

    return api.compare(list(files), **to_keyword_arguments(options))


def _is_pickle_path(reference: str) -> bool:
    return Path(reference).suffix.lower() in (".pkl", ".pickle", ".joblib")


def _load_model(reference: str) -> object:
    """Return the model in a pickle file or at `module:name`. A class or a factory is called without arguments."""
    if _is_pickle_path(reference):
        import joblib

        try:
            return joblib.load(reference)
        except (
            OSError,
            pickle.UnpicklingError,
            ImportError,
            AttributeError,
            EOFError,
            LookupError,
            ValueError,
        ) as error:
            cause = f"Cannot load the model in {reference}: {error}."
            raise InputError(cause, code="unloadable_model", location=reference) from None
    model = import_object(reference)
    if callable(model) and (isinstance(model, type) or not hasattr(model, "fit")):
        return model()
    return model


@click.command(cls=Command)
@click.argument("models", nargs=-1, required=True, shell_complete=completion.complete_files)
@click.argument("data", type=click.Path(readable=False))
@add_settings_options(CrossValidationSettings, excluded_names=("prediction", "score", "fold", "labels", "truth_file"))
@click.option(
    "--predictions",
    metavar="FILE",
    shell_complete=completion.complete_files,
    help="Write the out-of-fold predictions: .parquet, .csv or .jsonl.",
)
@add_output_options
def cv(models: tuple[str, ...], data: str, predictions: str | None, **options: object) -> Report:
    """Cross-validate one or more models on a table.

    A model is module:object, or a .pkl or .joblib file. Loading either runs its code, so name only what you trust.

    \b
    Example:
      calipers cv sklearn.svm:SVC data.csv --truth label
    """
    from calipers import api
    from calipers.io.writers import get_table_writer

    if predictions:
        get_table_writer(predictions)  # reject an unknown format before fitting
    names = [
        Path(reference).stem if _is_pickle_path(reference) else reference.rpartition(":")[2] for reference in models
    ]
    models_by_name = dict(
        zip(names if len(set(names)) == len(names) else models, map(_load_model, models), strict=True)
    )
    report = api.cross_validate(
        models_by_name if len(models_by_name) > 1 else next(iter(models_by_name.values())),
        data,
        **to_keyword_arguments(options),
    )
    if predictions:
        report.save_predictions(predictions)
    return report


COMMANDS = [compare, cv]
