"""Reports in a notebook."""

import nbformat
from nbclient import NotebookClient

CELLS = [
    "import calipers\nreport = calipers.evaluate(truth=[0, 1, 1, 0], score=[0.1, 0.8, 0.4, 0.6])\nreport",
    "calipers.evaluate(truth=[0, 1, 1], score=[0.3, 0.7, 0.9])",
    "report.plot.roc();",
    "report.plot.confusion();",
]


def test_two_reports_and_their_plots_work_in_one_notebook(load_page, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in CELLS])
    NotebookClient(notebook, timeout=120).execute()
    first, second, *plots = (cell.outputs[-1]["data"] for cell in notebook.cells)
    assert ["image/png" in plot for plot in plots] == [True, True]

    host_html = "<!doctype html><meta charset=utf-8><h2 id=own>Notes</h2>"
    font = "getComputedStyle(document.getElementById('own')).font"
    page = load_page(host_html + first["text/html"] + second["text/html"])
    assert page.evaluate(font) == load_page(host_html).evaluate(font)
    frames = [page.locator("iframe").nth(index).content_frame for index in (0, 1)]
    for frame, negative_count in zip(frames, ("2", "1"), strict=True):
        assert frame.locator("output").first.inner_text() == "0.5"
        frame.get_by_role("slider").fill("0")
        assert frame.locator("output").all_inner_texts()[:5] == ["0.0", "2", "0", negative_count, "0"]
