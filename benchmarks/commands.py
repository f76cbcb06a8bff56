"""Benchmarks of whole processes, including start-up time."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import text
from benchmarks.functions import REDUCED_SIZES, make_ten_class_labels
from benchmarks.harness import MILLION, SIZES, Benchmark, wrap_process
from benchmarks.inputs import (
    bind_size,
    convert_to_text_labels,
    make_group_columns,
    make_regression,
    make_scores,
    transform_input,
)
from benchmarks.reports import CHECKED_METRICS
from benchmarks.slices import SLICE_CARDINALITIES

HTML_METRICS = ["accuracy", "precision", "recall", "f1", "roc_auc"]
SLICE_ARGUMENTS = [argument for name in SLICE_CARDINALITIES for argument in ("--slice", name)]
EVIDENTLY_SCRIPT = """
import json, pandas
from evidently import BinaryClassification, DataDefinition, Dataset, Report
from evidently.presets import ClassificationPreset
roles = DataDefinition(classification=[BinaryClassification(target="label", prediction_probas="score")])
result = Report([ClassificationPreset()]).run(Dataset.from_pandas(pandas.read_csv("data.csv"), roles))
result.save_html("evidently.html")
print(json.dumps([metric["value"] for metric in result.dict()["metrics"][:5]]))
"""


def write_frames(**frames):
    """Write `frames` to a temporary directory, and return it in a 1-tuple. `data_csv=frame` writes data.csv."""
    directory = tempfile.TemporaryDirectory()
    for name, frame in frames.items():
        getattr(frame, "write_" + name.split("_")[1])(Path(directory.name, name.replace("_", ".")))
    return (directory,)


def make_empty_directory(rng):
    return write_frames()


def create_file_writer(make_input, *column_names, file="data_csv", group_cardinalities=None):
    def write_file(rng, size):
        import polars as pl

        frame = pl.DataFrame(dict(zip(column_names, make_input(rng, size), strict=True)))
        return write_frames(
            **{file: frame.hstack(make_group_columns(rng, size, group_cardinalities)) if group_cardinalities else frame}
        )

    return write_file


def write_two_models(rng, size):
    import polars as pl

    truth, score = make_scores(rng, size)
    old = pl.DataFrame({"label": truth, "score": score}).with_row_index("id")
    return write_frames(
        old_csv=old, new_csv=old.with_columns(score=score**1.1).sample(fraction=1, shuffle=True, seed=0)
    )


def write_text_files(rng, size):
    (directory,) = write_frames()
    for name, lines in zip(("reference.txt", "output.txt"), text.make_sentence_pairs(rng, size), strict=True):
        Path(directory.name, name).write_text("\n".join(lines) + "\n", "utf-8")
    return (directory,)


def wrap_calipers(metric_names, *arguments):
    def parse_output(output):
        return [json.loads(output)["metrics"][name]["value"] for name in metric_names]

    return wrap_process("-m", "calipers", *arguments, "--json", parse_output=parse_output)


def wrap_reference_script(metric_names, *arguments):
    def parse_output(output):
        return list(map(json.loads(output).get, metric_names))

    return {"script": wrap_process("-m", "benchmarks.usual", *arguments, parse_output=parse_output)}


def prepare_evidently(directory):
    """Run Evidently, which requires pandas<3, in its own virtual environment.

    That is `$BENCHMARK_EVIDENTLY_VENV`, or else a temporary one. It is created if it does not exist.
    """
    environment = Path(os.environ.get("BENCHMARK_EVIDENTLY_VENV") or Path(directory.name, "env"))
    if not environment.exists():
        uv = [sys.executable, "-m", "uv", "-q"]
        subprocess.run([*uv, "venv", "--python", sys.executable, environment], check=True)
        subprocess.run([*uv, "pip", "install", "--compile", "-p", environment, "evidently", "pandas<3"], check=True)
    python = environment / "bin" / "python"
    return wrap_process("-c", EVIDENTLY_SCRIPT, parse_output=json.loads, python=python)(directory)


def prepare_cold_demo(directory):
    """Return a function that runs the demo with empty Numba and Matplotlib caches."""

    def run():
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory, "MPLCONFIGDIR": cache_directory}
            subprocess.run(
                [sys.executable, *DEMO_ARGUMENTS], cwd=directory.name, env=environment, check=True, capture_output=True
            )

    return run


def create_command_benchmark(title, make_input, kind, file="data.csv", sizes=SIZES):
    metric_names = CHECKED_METRICS[kind]
    return Benchmark(
        f"Command: {title}",
        make_input,
        wrap_calipers(metric_names, "evaluate", file),
        wrap_reference_script(metric_names, kind, file),
        1,
        1e-8,
        sizes,
        group="interfaces",
    )


DEMO_ARGUMENTS = "-m", "calipers", "demo", "-o", "report.html"
BINARY_METRICS = CHECKED_METRICS["binary"]
write_sliced_csv = bind_size(
    create_file_writer(make_scores, "label", "score", group_cardinalities=SLICE_CARDINALITIES), MILLION
)
prepare_html_report = wrap_calipers(HTML_METRICS, "evaluate", "data.csv", *SLICE_ARGUMENTS, "-o", "report.html")
SACREBLEU_ARGUMENTS = "-m", "sacrebleu", "reference.txt", "-i", "output.txt", "-m", "bleu", "chrf", "-b", "-w", "10"
BENCHMARKS = [
    Benchmark(
        "Whole process: 1,000-row CSV to the terminal",
        bind_size(
            create_file_writer(make_scores, "label", "score", group_cardinalities={"region": 3, "age": 70}), 1000
        ),
        wrap_process("-m", "calipers", "evaluate", "data.csv"),
        {"importing sklearn.metrics": wrap_process("-c", "import sklearn.metrics")},
        2,
    ),
    Benchmark(
        "Whole process: 1M-row CSV, 97 slices, to HTML",
        write_sliced_csv,
        prepare_html_report,
        wrap_reference_script(HTML_METRICS, "page", "data.csv"),
        4,
        group="reports",
    ),
    Benchmark(
        "Whole process: the same, beside a report with no slices",
        write_sliced_csv,
        prepare_html_report,
        {"evidently": prepare_evidently},
        8,
        group="reports",
    ),
    Benchmark(
        "Whole process: the first demo to HTML",
        make_empty_directory,
        prepare_cold_demo,
        {"later ones": wrap_process(*DEMO_ARGUMENTS)},
    ),
    Benchmark("Whole process: `--help`", make_empty_directory, wrap_process("-m", "calipers", "--help"), {}),
    create_command_benchmark("binary scores in CSV", create_file_writer(make_scores, "label", "score"), "binary"),
    create_command_benchmark(
        "10 text labels in CSV",
        create_file_writer(transform_input(make_ten_class_labels, convert_to_text_labels), "label", "pred"),
        "classes",
        sizes=SIZES[:2],
    ),
    create_command_benchmark(
        "regression in Parquet",
        create_file_writer(make_regression, "target", "pred", file="data_parquet"),
        "regression",
        "data.parquet",
    ),
    Benchmark(
        "Command: comparing two files by id",
        write_two_models,
        wrap_calipers(BINARY_METRICS, "compare", "old.csv", "new.csv", "--id", "id"),
        wrap_reference_script(BINARY_METRICS, "compare", "old.csv", "new.csv"),
        1,
        sizes=REDUCED_SIZES,
        group="interfaces",
    ),
    Benchmark(
        "Command: translations",
        write_text_files,
        wrap_calipers(["bleu", "chrf"], "evaluate", "output.txt", "--reference", "reference.txt"),
        {"sacrebleu": wrap_process(*SACREBLEU_ARGUMENTS, parse_output=json.loads)},
        1.5,
        sizes=(1000, 50_000),
        group="reports",
    ),
]
