"""Mutate small inputs at random, and report each case that ends in neither a result nor an InputError.

    python scripts/fuzz.py SECONDS [--seed N] [--out DIRECTORY]

The seed and the case index determine a case. Cases run in a child process, so crashes and hangs are detected too.
Each distinct failure is saved once, as its input and its traceback. The exit status is 1 if any case failed.
"""

import argparse
import copy
import faulthandler
import gzip
import io
import itertools
import json
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy as np
import polars as pl

import calipers
from calipers.settings import Settings, get_option_specs

CASE_TIMEOUT_SECONDS = 60
MAX_MEMORY_BYTES = 4 * 2**30
TOKENS = [
    *",;\t|\"'\n\r\0 []{}():=<>.-%é猫\ufeff",
    *("", "NA", "nan", "inf", "-inf", "1e308", "1e-320", "-1", "0", "1", "2", "007", "1,5", "9" * 25, "true", "null"),
    *("#DIV/0!", "Total", "01/02/2024", "[]", "[1, 2]", "{}", "[[0.5]]", "truth", "score", "prediction", "id"),
]
VALUES = [None, True, 0, -1, 2, 0.5, 1e308, 10**30, "", "x", "truth", "score", "region", "f1", [], [1], ["x"], {}, [[]]]
RULES = [
    "accuracy>=0.5",
    "recall[class=1]>0.1",
    "f1[region]>=0.2",
    "f1-baseline>0",
    "f0.5.value<1e-1",
    "mcc[region=n]>0",
]
FuzzCase = tuple[str, bytes]


@cache
def make_tables() -> list[pl.DataFrame]:
    rng = np.random.default_rng(0)
    row_count, class_names = 24, np.array(["cat", "dog", "émeu"])
    truth, probabilities = np.arange(row_count) % 3, rng.dirichlet([1, 1, 1], row_count)
    probabilities = (probabilities + np.eye(3)[truth] / 2) / 1.5
    extra_columns = {
        "id": np.arange(row_count),
        "region": rng.choice(["n", "s"], row_count),
        "day": [f"2024-03-{d + 1:02}" for d in truth],
    }
    sentences = [f"the {class_names[k]} sat on mat {row}" for row, k in enumerate(truth)]
    vectors = [str(row.tolist()) for row in probabilities]
    records = [
        [{"label": str(label), "score": float(p)} for label, p in zip(class_names, row, strict=True)]
        for row in probabilities
    ]
    return [
        pl.DataFrame(columns | extra_columns)
        for columns in (
            {"truth": (truth == 0).astype(int), "score": probabilities[:, 0].round(3)},
            {"truth": class_names[truth], "prediction": class_names[probabilities.argmax(1)]}
            | dict(zip(class_names, probabilities.T, strict=True)),
            {"truth": probabilities[:, 0] * 90, "prediction": probabilities[:, 0] * 90 + rng.normal(size=row_count)},
            {"reference": sentences, "prediction": [text.replace("sat", "lay") for text in sentences]},
            {
                "truth": [str(class_names[: k + 1].tolist()) for k in truth],
                "prediction": ["['cat']", "['dog']"] * (row_count // 2),
            },
            {"label": truth, "probability": vectors, "prediction": probabilities.argmax(1)},
            {"truth": class_names[truth], "output": [json.dumps(row) for row in records]},
            {
                "truth": class_names[truth],
                "sequence": sentences,
                "labels": [str(class_names.tolist())] * row_count,
                "scores": vectors,
            },
            {"reference": sentences, "output": [str([{"generated_text": text}]) for text in sentences]},
        )
    ]


def write_to_bytes(write: Callable[..., object], *arguments: object, **options: object) -> bytes:
    write(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def convert_to_arrays(frame: pl.DataFrame) -> dict[str, np.ndarray]:
    return {column.name: np.array(column.to_list()) for column in frame}


WRITERS: dict[str, Callable[[pl.DataFrame], bytes]] = {
    "csv": lambda frame: frame.write_csv().encode(),
    "txt": lambda frame: ("Results\n\n" + frame.write_csv(separator=";", decimal_comma=True)).encode(),
    "tsv": lambda frame: frame.write_csv(separator="\t").encode("utf-16"),
    "csv.gz": lambda frame: gzip.compress(frame.write_csv().encode(), mtime=0),
    "jsonl": lambda frame: frame.write_ndjson().encode(),
    "json": lambda frame: frame.write_json().encode(),
    "columns.json": lambda frame: json.dumps(frame.to_dict(as_series=False)).encode(),
    "parquet": lambda frame: write_to_bytes(frame.write_parquet),
    "arrow": lambda frame: write_to_bytes(frame.write_ipc),
    "arrows": lambda frame: write_to_bytes(frame.write_ipc_stream),
    "xlsx": lambda frame: write_to_bytes(frame.write_excel),
    "npz": lambda frame: write_to_bytes(np.savez, **convert_to_arrays(frame)),
    "npy": lambda frame: write_to_bytes(
        np.save, np.rec.fromarrays(list(convert_to_arrays(frame).values()), names=frame.columns)
    ),
}


def mutate_bytes(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.choice([1, 1, 2, 5])):
        start, token = rng.randrange(len(data) + 1), rng.choice(TOKENS).encode()
        end = start + rng.randrange(30)
        word = re.compile(rb"[\w.]+").search(data, start)
        head, tail = (data[: word.start()], data[word.end() :]) if word else (data, b"")
        data = rng.choice(
            [
                data[:start] + rng.randbytes(1) + data[start + 1 :],
                data[:start] + token + data[start:],
                data[:start] + data[end:],
                data[:end] + data[start:],
                data[:start],
                *[head + token + tail] * 3,
            ]
        )
    return data


def mutate_archive_member(data: bytes, rng: random.Random) -> bytes:
    """Mutate one member of the ZIP archive `data`, and rewrite the archive so that its checksums stay valid."""
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(buffer := io.BytesIO(), "w") as target:
        mutated_name = rng.choice(source.namelist())
        for name in source.namelist():
            target.writestr(name, mutate_bytes(source.read(name), rng) if name == mutated_name else source.read(name))
    return buffer.getvalue()


def mutate_column(frame: pl.DataFrame, rng: random.Random) -> pl.DataFrame:
    """Mutate one column of `frame`. The file stays well-formed, so the readers pass the invalid values on."""
    name, row = rng.choice(frame.columns), rng.randrange(len(frame))
    texts = frame[name].cast(pl.String)
    mutated = texts.scatter(
        row, rng.choice([rng.choice(TOKENS), mutate_bytes(texts[row].encode(), rng).decode(errors="ignore")])
    )
    mutated = rng.choice([mutated, mutated.cast(frame[name].dtype, strict=False), mutated.gather([row] * len(mutated))])
    return frame.with_columns(mutated).head(rng.choice([1, 2, 3, *[len(frame)] * 6]))


def make_table_case(rng: random.Random) -> FuzzCase:
    suffix, frame = rng.choice(list(WRITERS)), rng.choice(make_tables())
    if rng.random() < 0.4 and not suffix.startswith("np"):
        mutated = mutate_column(frame, rng)
        return f"table.{suffix}", WRITERS[suffix](
            mutated.fill_nan(None).cast(pl.String) if suffix == "xlsx" else mutated
        )
    if suffix.startswith(("parquet", "arrow")):
        frame = frame.with_columns(pl.col("day").str.to_date())
    data = WRITERS[suffix](frame)
    return f"table.{suffix}", (
        mutate_archive_member if data.startswith(b"PK") and rng.random() < 0.7 else mutate_bytes
    )(data, rng)


def make_rule_case(rng: random.Random) -> FuzzCase:
    return "rule.txt", mutate_bytes(rng.choice(RULES).encode(), rng)


def make_config_case(rng: random.Random) -> FuzzCase:
    # These would load a model, name a file to write, or connect to a host.
    names = [name for name in get_option_specs(Settings) if not name.startswith(("bertscore", "reviews", "scheduler"))]
    values = [
        *VALUES[1:],
        *TOKENS,
        *RULES,
        "recall=0.9",
        "cost:fp=1,fn=5",
        "id=3,9",
        "regression",
        "multiclass",
        "text",
    ]
    text = "".join(f"{name} = {json.dumps(rng.choice(values))}\n" for name in rng.sample(names, rng.randint(1, 2)))
    return "config.toml", mutate_bytes(text.encode(), rng) if rng.random() < 0.2 else text.encode()


@cache
def make_report(table_index: int) -> Any:
    if table_index == 5:
        return calipers.compare(
            {"a": make_tables()[0], "b": make_tables()[0].with_columns(pl.col("score") ** 2)}
        ).to_dict()
    return calipers.evaluate(make_tables()[table_index], slices="region", protected="day", examples=2).to_dict()


def make_report_case(rng: random.Random) -> FuzzCase:
    data = parent = copy.deepcopy(make_report(rng.randrange(6)))
    if rng.random() < 0.2:
        return "report.json", mutate_bytes(json.dumps(data).encode(), rng)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not isinstance(parent[key], dict | list) or not parent[key] or rng.random() < 0.15:
            break
        parent = parent[key]
    parent[key] = rng.choice(VALUES)
    if rng.random() < 0.2:
        del parent[key]
    return "report.json", json.dumps(data).encode()


def run_case(path: Path, with_plots: bool) -> None:
    if path.stem == "report":
        result = calipers.load(path)
    elif path.stem == "rule":
        result = calipers.evaluate(make_tables()[0], require=path.read_bytes().decode(errors="replace"))
    elif path.stem == "config":
        result = calipers.evaluate(make_tables()[0], config=path)
    else:
        result = calipers.evaluate(path)
    for render in (result.__str__, result.to_json, result.to_markdown, result.frame):
        render()
    if with_plots:
        result.to_html()


def run_cases(seed: int, first_index: int, deadline: float, work_directory: Path) -> None:
    """Run cases until `deadline`. A failure terminates the process, and leaves its input in `work_directory`."""
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for case_index in itertools.count(first_index):
        if time.time() > deadline:
            return
        faulthandler.dump_traceback_later(CASE_TIMEOUT_SECONDS, exit=True)
        (work_directory / "case").write_text(f"{case_index} case")
        rng = random.Random(f"{seed} {case_index}")
        name, data = rng.choice(
            [*[make_table_case] * 6, make_rule_case, make_config_case, make_report_case, make_report_case]
        )(rng)
        (work_directory / name).write_bytes(data)
        (work_directory / "case").write_text(f"{case_index} {name}")
        with suppress(calipers.InputError):
            run_case(
                work_directory / name, name == "report.json" or case_index % 10 == 0
            )  # plots take most of the time


def print_failure_location(error_type: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Print the traceback of `error`, then its type and source location, by which failures are deduplicated."""
    traceback.print_exception(error)
    project_frames = [
        frame for frame in traceback.extract_tb(trace) if "calipers" in frame.filename or frame.filename == __file__
    ]
    print(f"{error_type.__name__} at {project_frames[-1].filename}:{project_frames[-1].lineno}", file=sys.stderr)


def supervise_workers(seconds: float, seed: int, output_directory: Path) -> int:
    deadline, case_index, failures = time.time() + seconds, -1, list[str]()
    with tempfile.TemporaryDirectory() as work_directory:
        while time.time() < deadline:
            child_arguments = json.dumps([seed, case_index + 1, deadline, work_directory])
            child = subprocess.run(
                [sys.executable, __file__, "0", "--child", child_arguments], capture_output=True, check=False
            )
            last_index, name = Path(work_directory, "case").read_text().split()
            case_index, log = int(last_index), child.stderr.decode(errors="replace")
            if not child.returncode:
                break
            signature = log.splitlines()[-1] if child.returncode == 1 else f"signal {-child.returncode} on {name}"
            if signature not in failures:
                output_directory.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path(work_directory, name), output_directory / f"{seed}-{case_index}-{name}")
                (output_directory / f"{seed}-{case_index}.log").write_text(log)
                print(f"{seed}-{case_index}-{name}: {signature}", flush=True)
            failures.append(signature)
    print(f"{case_index + 1:,} cases in {seconds:g} s: {len(failures)} failures of {len(set(failures))} kinds.")
    return int(bool(failures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir(), "calipers-fuzz"))
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        sys.excepthook = print_failure_location
        run_cases(*arguments.child[:3], Path(arguments.child[3]))
    else:
        sys.exit(supervise_workers(arguments.seconds, arguments.seed, arguments.out))
