"""The errors of bare functions name only keywords that those functions take."""

import inspect
import pickle
import re

import pytest

from calipers import InputError, metrics
from calipers.core.function_errors import restate_error

NAN = float("nan")
BAD_INPUTS = [
    ([0, 1, NAN], [0, 1, 1]),
    ([0, 1, 1], [0, None, 1]),
    (["cat", "dog", "cat"], ["cat", "dog", "dog"]),
    (["cat", "dog", "cat"], [0.2, 0.7, 0.4]),
    ([0, 1, 1], [-1, 1, 1]),
    ([0.5, 1.5, 2.25], [0.1, 0.2, 0.3]),
    ([0, 1, -100, 2], [0, 1, 1, 2]),
    ([0, 1, 2], [[0.5, 0.5]] * 3),
    ([0, 1, 2], [0.1, 0.2, 0.3]),
    ([1.0, 2.0], ["1", "x"]),
    (["a", "b"], ["c", "d"]),
    ([["B-X", "O"], ["I-X"]], [["O", "O"], ["I-X"]]),
    ([0, 1], None),
]
BAD_RATINGS = [(None, None), ([1, 2, 3], [1, 2]), ([1, 2], None, [1, NAN]), ([NAN, NAN], None)]


@pytest.mark.parametrize(
    "name",
    ["f1", "f1_macro", "kappa_quadratic", "roc_auc", "average_precision", "log_loss", "mae", "ari", "mean_rating"],
)
def test_an_error_suggests_only_the_parameters_of_the_function(name):
    function, error_count = getattr(metrics, name), 0
    parameters = inspect.signature(function).parameters
    for arguments in BAD_RATINGS if name == "mean_rating" else BAD_INPUTS:
        try:
            function(*arguments)
        except InputError as error:
            error_count += 1
            assert set(re.findall(r"(\w+)=", str(error).partition("calipers.evaluate")[0])) <= parameters.keys()
            assert error.option in (None, *parameters)
    assert error_count


def test_a_missing_value_keeps_its_code_location_and_usable_remedy():
    with pytest.raises(InputError) as caught:
        metrics.fbeta([0, 1, 1], [0, NAN, 1], beta=2)
    assert str(caught.value) == "Prediction is missing in 1 row, first at row 1 (counting from 0). Fill those in."
    assert (caught.value.code, caught.value.location) == ("missing_value", "row 1 (counting from 0)")


def test_the_suggested_keyword_resolves_the_error():
    with pytest.raises(InputError, match=r"pos_label=-1 if .* or pos_label=1 if") as caught:
        metrics.f1([0, 1, 1], [-1, 1, 1])
    assert metrics.f1([0, 1, 1], [-1, 1, 1], **{caught.value.option: 1}) == 1


def test_a_text_function_keeps_the_options_that_it_takes():
    with pytest.raises(InputError, match="drop_missing=True"):
        metrics.chrf(["a b", None], ["a b", "c"])
    assert metrics.chrf(["a b", None], ["a b", "c"], drop_missing=True) == 100


def test_quoted_data_is_not_rewritten():
    error = InputError("It has 'A. B, or --task'.", "Remove '--positive', or give --task text.")
    assert str(restate_error(error, metrics.f1)) == "It has 'A. B, or --task'. Remove '--positive'."


@pytest.mark.parametrize("name", ["mae", "rouge", "fbeta"])
def test_a_function_can_be_pickled(name):
    assert pickle.loads(pickle.dumps(getattr(metrics, name))) is getattr(metrics, name)
