"""Regression tests for lost or misattributed verdicts. Page tests run in Chromium."""

import csv
import io
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from judge.conftest import mock  # noqa: F401
from matplotlib.image import imsave
from werkzeug.serving import make_server

import calipers
from calipers import InputError
from calipers.review.server import HOST, create_app

RELEASED_DIRECTORY = Path(__file__).with_name("released")  # written by the first release, with model-labelled ratings


@pytest.fixture
def serve_review(open_page):
    """Serve a review from a thread, which is quicker than the command, and open its page."""
    servers = []

    def open_review(review):
        servers.append(server := make_server(HOST, 0, create_app(review, "token"), threaded=True))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return open_page(f"http://{HOST}:{server.server_port}/?token=token")

    yield open_review
    for server in servers:
        server.shutdown()


@pytest.fixture
def run_judge(mock, data_path):  # noqa: F811
    """Write the output of `calipers judge` to `data_path`."""
    pytest.importorskip("openai")

    def write_output(frame, **options):
        judged = mock.judge(frame, cache=data_path.with_name("cache"), **options)
        judged.write_csv(data_path)
        return judged

    return write_output


def create_review(path, **options):
    review_options = {name: options.pop(name) for name in ("rate", "causes", "size") if name in options}
    return calipers.evaluate(path, search=False, **options).review(**review_options)


def get_review_section(path, **options):
    return calipers.evaluate(path, search=False, **options).to_dict()["review"]


def type_keys(page, keys):
    """Type `keys`, and wait until the page's request queue is empty."""
    page.keyboard.type(keys)
    page.evaluate("queue")


def get_cause_keys(page):
    return page.locator("#answers button span").all_inner_texts()[6:]


def read_sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill_sheet(path, **cells):
    """Set `cells` in the first row of the CSV sheet at `path`."""
    rows = read_sheet(path)
    rows[0].update(cells)
    pl.DataFrame(rows).write_csv(path)


def add_text_columns(path, names=("comment",)):
    frame = pl.read_csv(path)
    frame.select(*(pl.lit(f"{name} text").alias(name) for name in names), pl.all()).write_csv(path)


def test_cause_keys_are_stable_across_saves_and_restarts(start_server, serve_review, data_path):
    _, page = start_server("--cause", "sarcasm", "--cause", "negation")
    for _ in range(4):
        type_keys(page, "8")
    assert create_review(data_path).verdicts()["cause"].to_list() == ["negation"] * 4
    restarted = serve_review(create_review(data_path, causes=["typo", "negation", "sarcasm"]))
    assert get_cause_keys(restarted) == ["sarcasm", "negation", "typo"]


def test_cause_keys_are_stable_when_another_tab_adds_a_cause(serve_review, open_page, data_path):
    review = create_review(data_path)
    first = serve_review(review)
    second = open_page(first.url)
    type_keys(first, "osarcasm\n")
    type_keys(second, "sonegation\noLabel_Noise\n")
    type_keys(second, "7")
    assert get_cause_keys(second) == ["negation", "sarcasm"]
    assert review.rows()["cause"][:4].to_list() == ["sarcasm", "negation", "label noise", "negation"]


def test_undo_applies_only_to_the_value_that_it_wrote(serve_review, open_page, data_path):
    review = create_review(data_path)
    first = serve_review(review)
    second = open_page(first.url)
    type_keys(first, "1")
    type_keys(second, "6")
    type_keys(first, "u")
    assert review.rows()["cause"][0] == "model failure"
    assert "Not undone" in first.inner_text("#alerts")
    # `first` has not seen the second row's verdict, and undo restores it.
    type_keys(second, "2")
    first.keyboard.press("ArrowRight")
    type_keys(first, "3u")
    assert review.rows()["cause"][:2].to_list() == ["model failure", "ambiguous"]


@pytest.mark.parametrize("options", [{"id": "id"}, {}])
def test_ratings_persist_after_added_text_columns(serve_review, data_path, options):
    frame = pl.DataFrame({"id": range(60), "response": [f"text {i}" for i in range(60)], "rating": [1, 3, 5] * 20})
    frame.write_csv(data_path)
    type_keys(serve_review(create_review(data_path, rate=True, **options)), "24" * 20)
    expected = get_review_section(data_path, **options)["rating"]
    assert (expected["sampled"], expected["mean"]["value"]) == (40, 3)
    add_text_columns(data_path)
    assert serve_review(create_review(data_path, rate=True, **options)).inner_text("#saved") == "40 saved"
    assert get_review_section(data_path, **options)["rating"] == expected
    pl.read_csv(data_path).with_columns(response=pl.col("response") + "!").write_csv(data_path)
    assert "rating" not in get_review_section(data_path, **options)
    pl.read_csv(data_path).drop("response").write_csv(data_path)
    assert any("response" in finding.message for finding in calipers.evaluate(data_path, **options).findings)


def test_a_rating_sheet_imports_after_a_text_column_is_added(cli, data_path):
    shutil.copy(RELEASED_DIRECTORY / "judged_1_to_10.csv", data_path)
    sheet = data_path.with_name("sheet.csv")
    create_review(data_path, rate=True, id="id").export_sheet(sheet)
    assert read_sheet(sheet)[0]["review_question"] == "Rate from 1 (worst) to 10 (best)."
    fill_sheet(sheet, rating="9")
    add_text_columns(data_path)
    cli("review", data_path, "--id", "id", "--import", sheet)
    rating = get_review_section(data_path, id="id")["rating"]
    assert (rating["sampled"], rating["mean"]["value"]) == (1, pytest.approx(9))


@pytest.mark.parametrize("added_columns", [(), ("comment", "zone")])
@pytest.mark.parametrize(
    ("highest", "options", "column"), [(5, {"id": "id"}, "rating"), (10, {}, "rating_1_to_5")], ids=["5", "10"]
)
def test_released_rating_stores_and_sheets_load_completely(tmp_path, highest, options, column, added_columns):
    shutil.copytree(RELEASED_DIRECTORY, tmp_path, dirs_exist_ok=True)
    path = tmp_path / f"judged_1_to_{highest}.csv"
    add_text_columns(path, added_columns)
    rating = get_review_section(path, **options)["rating"]
    assert (rating["sampled"], rating["mean"]["value"], rating.get("scale")) == (6, 3.5, None)
    review = create_review(path, rate=True, **options)
    sheet = tmp_path / f"{path.stem}_sheet.csv"
    expected = sorted((int(row["row"]), int(row["rating"])) for row in read_sheet(sheet) if row["rating"])
    assert review.verdicts().select("row", column).rows() == expected

    empty = create_review(path, rate=True, reviews=tmp_path / "empty", **options)
    if options:  # without an id, a new store identifies rows by the added columns too
        assert empty.import_sheet(sheet) == 6
        assert empty.verdicts().select("row", column).rows() == expected
    assert review.import_sheet(sheet) == 6
    assert get_review_section(path, **options)["rating"] == rating


def test_ratings_on_two_scales_never_mix(tmp_path):
    shutil.copytree(RELEASED_DIRECTORY, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "judged_1_to_10.csv"
    review = create_review(path, rate=True)
    assert "6 ratings on the scale 1 to 5" in review.list_notices()[0]
    review.record(review.rows()["row"][0], 10)
    calipers.evaluate(path).save(tmp_path / "report.json")
    text = calipers.load(tmp_path / "report.json").to_markdown()
    assert "1 prediction drawn at random, from 1 to 10, is 10" in text
    assert "6 predictions drawn at random, from 1 to 5, is 3.5" in text


@pytest.mark.parametrize(
    ("lowest", "highest", "key_format"), [(1, 10, "{}"), (0, 1, "{}"), (0, 100, "{}\n"), (-2, 2, "{}\n")]
)
def test_the_page_uses_the_rating_scale_of_the_judge(run_judge, serve_review, data_path, lowest, highest, key_format):
    ratings = np.linspace(lowest, highest, 20).round().astype(int).tolist()
    frame = pl.DataFrame({"id": range(20), "answer": list(map(str, ratings))})
    judged = run_judge(frame, lowest=lowest, highest=highest, criterion="Is it polite?")
    review = create_review(data_path, rate=True, id="id")
    page = serve_review(review)
    assert page.inner_text("#question") == f"Rate “answer” from {lowest} (worst) to {highest} (best)"
    assert page.inner_text("#criterion") == "Is it polite?"
    assert "judge_" not in page.inner_text("#row")
    values = [ratings[row] for row in review.rows()["row"]]
    type_keys(page, "".join(key_format.format(value % 10 if highest == 10 else value) for value in values))
    assert review.verdicts()["rating"].to_list() == ratings
    assert get_review_section(data_path, id="id")["rating"]["mean"]["value"] == pytest.approx(np.mean(ratings))
    report = calipers.evaluate(judged.with_columns(person=review.verdicts()["rating"]), rating="rating", rater="person")
    assert "judge_biased" not in {finding.code for finding in report.findings}
    with pytest.raises(InputError, match=f"from {lowest} to {highest}"):
        review.record(0, highest + 1)


def test_the_page_asks_for_a_preference_on_pairs(run_judge, mock, serve_review, data_path):  # noqa: F811
    def compare_lengths(request):
        first, second = len(request.blocks["answer-A"]), len(request.blocks["answer-B"])
        return f"Winner: {'tie' if first == second else 'A' if first > second else 'B'}"

    mock.answer = compare_lengths
    frame = pl.DataFrame({"id": range(6), "new": ["a", "bb", "ccc"] * 2, "old": ["xx"] * 6})
    run_judge(frame, prediction="old", versus="new")
    review = create_review(data_path, rate=True, id="id")
    page = serve_review(review)
    assert page.inner_text("#question") == "Which text is better?"
    assert page.locator("#answers small").all_inner_texts() == ["“old” is better", "", "“new” is better"]
    type_keys(page, "".join("123"[row % 3] for row in review.rows()["row"]))
    verdicts = review.verdicts()
    assert verdicts["rating"].to_list() == verdicts["rating_input"].to_list() == [0, 0.5, 1] * 2
    review.export_sheet(data_path.with_name("sheet.xlsx"))
    assert review.import_sheet(data_path.with_name("sheet.xlsx")) == 6
    run_judge(frame, prediction="new", versus="old")
    assert "rating" not in get_review_section(data_path, id="id")


@pytest.mark.parametrize(("ratings", "expected"), [([2, 10], "1 to 10"), (["pass", "fail"], "0 to 1")])
def test_an_undeclared_scale_is_inferred_and_stated(data_path, ratings, expected):
    pl.DataFrame({"text": list("abcdef"), "rating": ratings * 3}).write_csv(data_path)
    assert f"The scale {expected} is inferred" in create_review(data_path, rate=True).list_notices()[0]


def test_clicking_a_cause_saves_the_typed_note_or_correction(serve_review, data_path):
    review = create_review(data_path)
    page = serve_review(review)
    for keys in ("ta note", "c1"):
        page.keyboard.type(keys)
        page.get_by_role("button", name="ambiguous").click()
    type_keys(page, "")
    expected = [("ambiguous", "a note", None), ("ambiguous", None, "1")]
    assert review.rows().select("cause", "note", "corrected_label").rows()[:2] == expected


@pytest.mark.parametrize("failure", ["network", "store"])
def test_a_note_is_kept_and_retried_when_a_save_fails(serve_review, data_path, failure):
    review = create_review(data_path)
    page = serve_review(review)
    if failure == "network":
        page.route("**/rows/*", lambda route: route.abort())
    else:
        review.path.mkdir()
    page.keyboard.type("ta long note\n")
    warning = page.wait_for_selector("#alerts:has-text('Not saved')").inner_text()
    assert "a long note" in warning
    page.keyboard.type("1")
    assert "1 of 50" in page.inner_text("#position")
    if failure == "network":
        page.unroute("**/rows/*")
    else:
        review.path.rmdir()
    page.wait_for_selector("#alerts", state="hidden")
    assert review.rows().select("cause", "note").row(0) == (None, "a long note")


def test_a_rejected_correction_returns_to_its_input(serve_review, data_path):
    page = serve_review(create_review(data_path))
    type_keys(page, "cmaybe\n")
    assert "the classes are 0, 1" in page.inner_text("#alerts")
    assert page.is_visible("#text") and page.input_value("#text") == "maybe"


def test_corrections_never_overwrite_an_unimported_sheet(cli, data_path):
    sheet = data_path.with_name("sheet.csv")
    review = create_review(data_path)
    review.export_sheet(sheet)
    fill_sheet(sheet, cause="ambiguous")
    content = sheet.read_bytes()
    assert "not imported" in cli("review", data_path, "--corrections", sheet, status=2).stderr
    assert sheet.read_bytes() == content
    sheet.write_bytes(content.replace(b"cause,", b"reason,", 1))
    with pytest.raises(InputError, match="not imported"):
        review.export_sheet(sheet)
    sheet.write_bytes(content)
    review.import_sheet(sheet)
    assert review.corrections(sheet).is_empty()


@pytest.mark.parametrize(("options", "expected_size"), [({}, 100), ({"size": 2}, 52)])
def test_an_extended_sample_keeps_its_size_after_a_restart(serve_review, data_path, options, expected_size):
    page = serve_review(create_review(data_path, **options))
    type_keys(page, "m")
    type_keys(page, "ta note past the first sample\n")
    for restart_options in (options, {}):
        restarted = create_review(data_path, **restart_options)
        assert f"of {expected_size}" in serve_review(restarted).inner_text("#position")
        assert restarted.rows()["note"].count() == 1
    assert create_review(data_path, size=7).size == 7


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")
def test_a_suspended_server_gets_a_warning_and_loses_nothing(start_server, data_path):
    server, page = start_server()
    server.send_signal(signal.SIGSTOP)
    page.keyboard.type("12")
    warning = page.wait_for_selector("#alerts").inner_text()
    assert "Not saved. The server is not responding" in warning
    server.send_signal(signal.SIGCONT)
    page.get_by_text("2 saved", exact=True).wait_for()
    assert page.is_hidden("#alerts")
    assert create_review(data_path).rows()["cause"][:2].to_list() == ["label noise", "ambiguous"]


def test_negative_corrections_are_exported_as_numbers(cli, data_path):
    truth = np.linspace(-3, 3, 40)
    pl.DataFrame({"actual": truth, "predicted": truth * 0.9}).write_csv(data_path)
    review = create_review(data_path)
    review.record(review.rows()["row"][0], corrected=-0.00001)
    cli("review", data_path, "--corrections", "fixed.csv", "--export", "sheet.csv")
    assert ",-1e-05," in data_path.with_name("fixed.csv").read_text()
    assert read_sheet(data_path.with_name("sheet.csv"))[0]["corrected_label"] == "-1e-05"


def test_csv_output_escapes_formulas_but_not_negative_numbers():
    from calipers.io.writers import get_table_writer

    content = get_table_writer("out.csv")(pl.DataFrame({"text": ["-1e-05", "-3", "-1+1", "-1e", None], "id": range(5)}))
    assert pl.read_csv(io.BytesIO(content))["text"].to_list() == ["-1e-05", "-3", "'-1+1", "'-1e", None]


def test_a_correction_is_completed_from_a_prefix(serve_review, data_path):
    labels = ["Technical", "Billing", "Bills, old"]
    pl.DataFrame({"label": labels * 10, "prediction": labels * 7 + labels[::-1] * 3}).write_csv(data_path)
    review = create_review(data_path)
    page = serve_review(review)
    type_keys(page, "ctech\n1cbills, old\n1cbil\n")
    assert review.rows()["corrected_label"][:3].to_list() == ["Technical", "Bills, old", None]
    assert "matches 'Billing', 'Bills, old'" in page.inner_text("#alerts")


def test_a_multilabel_correction_accepts_commas_and_no_labels(serve_review, tmp_path):
    truth = [["anger"], ["joy", "anger"], ["fear, mild"]] * 10
    pl.DataFrame({"label": truth, "prediction": truth[::-1]}).write_parquet(path := tmp_path / "data.parquet")
    review = create_review(path)
    page = serve_review(review)
    corrections = {
        "anger, joy": "anger; joy",
        "ANG;j": "anger; joy",
        "joy, fear, mild": "joy; fear, mild",
        '["joy", "anger"]': "joy; anger",
        "none": "[]",
    }
    type_keys(page, "".join(f"c{text}\n1" for text in corrections) + "canger, ")
    assert page.locator("#labels option").last.text_content() == "anger, joy"
    review.record(review.rows()["row"][5], corrected=[])
    assert review.rows()["corrected_label"][:6].to_list() == [*corrections.values(), "[]"]
    review.export_sheet(tmp_path / "sheet.csv")
    assert review.import_sheet(tmp_path / "sheet.csv") == 6
    assert review.corrections()["corrected_label"].to_list().count("[]") == 2


def test_embedded_images_are_shown_and_missing_images_have_a_reason(serve_review, make_tickets, tmp_path):
    imsave(buffer := io.BytesIO(), np.eye(8))
    content = buffer.getvalue()
    (tmp_path / "outside.png").write_bytes(content)
    (directory := tmp_path / "inner").mkdir()
    cells = {
        "image": {"bytes": content, "path": None},
        "raw": content,
        "frames": [{"bytes": content, "path": "a.png"}] * 2,
        "outside": "../outside.png",
        "absent": "absent.png",
        "blob": b"\x00\x01",
    }
    frame = make_tickets(60).with_columns(pl.Series(name, [cell] * 60) for name, cell in cells.items())
    frame.write_parquet(path := directory / "data.parquet")
    review = create_review(path)
    page = serve_review(review)
    widths = "Promise.all([...document.images].map((image) => image.decode().then(() => image.naturalWidth)))"
    assert page.evaluate(widths) == [8] * 4
    outside, absent, blob = page.locator(".unavailable").all_inner_texts()
    assert "outside the data's directory" in outside and "no file" in absent and "format is not PNG" in blob
    review.export_sheet(directory / "sheet.csv")
    for text in (
        page.inner_text("#row"),
        (directory / "sheet.csv").read_text(),
        calipers.evaluate(path, examples=1).to_json(),
    ):
        assert "x89" not in text


@pytest.mark.parametrize("seed", [2**63 - 1, 2**63, 2**70])
def test_a_review_works_with_a_large_seed(serve_review, data_path, seed):
    review = create_review(data_path, seed=seed)
    review.export_sheet(sheet := data_path.with_name("sheet.csv"))
    fill_sheet(sheet, cause="ambiguous")
    assert review.import_sheet(sheet) == 1
    type_keys(serve_review(review), "s1")
    section = get_review_section(data_path)
    assert (section["sampled"], section["skipped"]) == (2, 1)
