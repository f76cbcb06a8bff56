"""The bare functions of generated text."""

from collections.abc import Callable, Mapping

from calipers.core.function_errors import restate_errors
from calipers.core.functional import compute_metric, encode_arguments, read_arguments, record_call
from calipers.core.metric import Metric
from calipers.runtime.fork import check_fork_safety
from calipers.settings import Settings
from calipers.tasks.text.metrics import CATALOG
from calipers.tasks.text.rows import TextRows


def _encode_texts(references: object, predictions: object, weight: object, options: Mapping[str, object]) -> TextRows:
    from calipers.tasks.text.encoding import convert_columns_to_text, encode_text  # imports Polars

    record_call()
    check_fork_safety()
    columns = read_arguments({"truth": references, "prediction": predictions, "weight": weight})
    convert_columns_to_text(columns)
    settings = Settings.from_options(options)
    return encode_arguments(lambda complete_columns: encode_text(complete_columns, settings), columns, settings)


def make_function(metric: Metric) -> Callable[..., float]:
    """Return the bare function of `metric`."""

    @restate_errors
    def score_texts(references: object, predictions: object, sample_weight: object = None, **options: object) -> float:
        return compute_metric(metric, _encode_texts(references, predictions, sample_weight, options))

    return score_texts


@restate_errors
def rouge(references: object, predictions: object, **options: object) -> dict[str, float]:
    """Compute ROUGE-1, ROUGE-2 and ROUGE-L with a single tokenization.

    Args:
        references: For each row, a reference text or a list of them.
        predictions: The generated text of each row.
        **options: Text options of `evaluate`, such as `stem` and `tokenizer`.

    Returns:
        The mean F-scores over rows, under the keys "rouge1", "rouge2" and "rougeL".

    Examples:
        >>> rouge(["the cat sat down"], ["the cat ran off"])["rouge1"]
        0.5
    """
    rows = _encode_texts(references, predictions, None, options)
    return {name: compute_metric(CATALOG.get(name), rows) for name in ("rouge1", "rouge2", "rougeL")}


FUNCTIONS = {"rouge": rouge}
