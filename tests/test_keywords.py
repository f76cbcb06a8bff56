"""Python users see options as keywords: in type checkers, in editors and in error messages."""

import pickle
import subprocess
import sys

import pytest
from conftest import import_or_skip

import calipers
from calipers.errors import convert_flags_to_keywords
from calipers.settings import CompareSettings, CrossValidationSettings, get_option_specs
from scripts.make_keywords import OUTPUT_PATH, generate_module

OPTION_SPECS = get_option_specs(CompareSettings) | get_option_specs(CrossValidationSettings)
USER_PROGRAM = """import calipers
report = calipers.evaluate("predictions.csv", threshold=0.4, search=False, confidence=0.9)
row_count: int = report.weak_slices[0].rows
calipers.evaluate("predictions.csv", treshold=0.4)
calipers.cross_validate(None, None, repeats="2")
"""


def test_generated_keywords_are_current():
    assert OUTPUT_PATH.read_text(encoding="utf-8") == generate_module(), "run scripts/make_keywords.py"


def test_type_checker_rejects_a_misspelled_keyword_and_a_wrong_type(tmp_path):
    import_or_skip("mypy")
    (tmp_path / "program.py").write_text(USER_PROGRAM)
    cache_directory = OUTPUT_PATH.parents[2] / ".mypy_cache"
    command = [sys.executable, "-m", "mypy", "--cache-dir", cache_directory, tmp_path / "program.py"]
    output = subprocess.run(command, capture_output=True, text=True, check=False, cwd=cache_directory.parent).stdout
    misspelling, wrong_type = (line for line in output.splitlines() if "program.py" in line and "error:" in line)
    assert ":4:" in misspelling and 'did you mean "threshold"' in misspelling
    assert ":5:" in wrong_type and '"repeats"' in wrong_type


@pytest.mark.parametrize(("name", "spec"), OPTION_SPECS.items(), ids=list(OPTION_SPECS))
def test_every_flag_converts_to_its_keyword(name, spec):
    value = not spec["default"] if spec["kind"] is bool else ""
    assert convert_flags_to_keywords(f"Give {spec['flag']}.") == f"Give {name}={value}."


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give --task regression or --ignore-label -100.", "Give task='regression' or ignore_label=-100."),
        ("Each row's class (--label) or --slice 'a --b'.", "Each row's class (labels=) or slices='a --b'."),
        ("Give --id a column, or --truth COLUMN.", "Give id= a column, or truth=COLUMN."),
        ("""'x --y', "it's --z" and `calipers compare a --id b`""", None),
    ],
)
def test_flags_are_converted_and_quoted_text_is_kept(message, expected):
    assert convert_flags_to_keywords(message) == (expected or message)


def test_error_names_keywords_in_python_and_flags_on_the_command_line(cli, tmp_path):
    (path := tmp_path / "data.csv").write_text("truth,prediction\na,a\nb,\na,b\n")
    with pytest.raises(calipers.InputError, match="drop_missing=True") as caught:
        calipers.evaluate(path)
    assert "--" not in str(caught.value).replace(str(path), "")
    restored = pickle.loads(pickle.dumps(caught.value))
    assert (str(restored), vars(restored)) == (str(caught.value), vars(caught.value))
    stderr = cli("evaluate", path, status=2).stderr
    assert "--drop-missing" in stderr and "drop_missing" not in stderr
