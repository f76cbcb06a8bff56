"""What Python's own tools make of the public objects."""

import copy
import doctest
import inspect
import math
import pickle
from typing import TYPE_CHECKING

import pytest

import calipers
from calipers.judge import judge
from calipers.review.session import Review

if TYPE_CHECKING:
    from numpy.typing import NDArray

NAMES = [name for name in calipers.__all__ if name != "metrics" and not name.endswith("Error")]
PUBLIC = [*(getattr(calipers, name) for name in NAMES), judge, Review]
PUBLIC += [
    method
    for kind in filter(inspect.isclass, PUBLIC)
    for name, method in inspect.getmembers(kind, inspect.isfunction)
    if not name.startswith("_")
]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda p: p.__qualname__)
def test_a_signature_can_be_read(public):
    """Editors and notebooks evaluate annotations, which fails on a bare name imported only for type checking."""
    assert str(inspect.signature(public)).startswith("(")


@pytest.mark.parametrize("public", PUBLIC, ids=lambda p: p.__qualname__)
def test_docstring_examples_run(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert public.__doc__
    namespace = {"calipers": calipers, **vars(inspect.getmodule(public))}
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(public), namespace, public.__qualname__, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples).failed == 0


def test_a_metric_may_have_annotations_that_exist_only_for_type_checking():
    def worst(y_true: NDArray, y_pred: NDArray) -> float:
        return abs(y_true - y_pred).max()

    report = calipers.evaluate(truth=[1.5, 2.5, 3.25], prediction=[1.0, 2.5, 5.25], metrics=[worst])
    assert report.metrics["worst"].value == 2


def test_estimates_that_lack_the_same_parts_are_equal():
    estimate = calipers.Estimate(0.5, note="no interval")
    again = pickle.loads(pickle.dumps(estimate))
    assert estimate == again
    assert len({estimate, again, calipers.Estimate(0.5, None, None, note="no interval")}) == 1
    for change in ({"value": math.nan}, {"low": 0.1}, {"high": math.inf}, {"method": "Wilson"}, {"note": None}):
        assert estimate != copy.replace(estimate, **change)
