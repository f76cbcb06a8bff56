"""Write the saved results into the tables of docs/speed.md. Run: python -m benchmarks.publish"""

import json
import re
from pathlib import Path

from benchmarks.registry import list_benchmarks
from benchmarks.tables import TABLE_HEADERS, format_header, format_row, get_heading

ROOT = Path(__file__).parents[1]
RESULTS_PATH = ROOT / "build" / "benchmarks.json"


def load_results():
    """Return the cells of the latest row of each benchmark, by its name."""
    return json.loads(RESULTS_PATH.read_text("utf-8")) if RESULTS_PATH.exists() else {}


def save_result(name, cells):
    RESULTS_PATH.parent.mkdir(exist_ok=True)
    RESULTS_PATH.write_text(json.dumps(load_results() | {name: cells}, indent=1), "utf-8")


def update_tables(page, benchmarks, results):
    """Return `page` with the first table under each heading rebuilt, and the names of `benchmarks` without `results`.

    Those keep their present row, if they have one. A row that names no benchmark is removed.
    """
    for heading in TABLE_HEADERS:
        table = re.search(rf"^## {re.escape(heading)}\n(?:(?![|#]).*\n)*((?:\|.*\n)+)", page, re.MULTILINE)
        if table is None:
            raise ValueError(f"The page has no table under the heading '## {heading}'. Add one with only a header.")
        old_rows = {row.split("|")[1].strip(): row for row in table[1].splitlines()}
        names = [benchmark.name for benchmark in benchmarks if get_heading(benchmark) == heading]
        rows = [format_row([name, *results[name]]) if name in results else old_rows.get(name) for name in names]
        lines = [format_header(heading), *filter(None, rows), ""]
        page = page[: table.start(1)] + "\n".join(lines) + page[table.end(1) :]
    return page, [benchmark.name for benchmark in benchmarks if benchmark.name not in results]


if __name__ == "__main__":
    page_path = ROOT / "docs" / "speed.md"
    new_page, unmeasured_names = update_tables(page_path.read_text("utf-8"), list_benchmarks(), load_results())
    page_path.write_text(new_page, "utf-8")
    for unmeasured_name in unmeasured_names:
        print(f"No new result: {unmeasured_name}")
