import numpy as np
import polars as pl
from render.conftest import INJECTION_PAYLOADS

import calipers
from calipers.review.server import create_app


def type_and_wait(page, keys, saved_count):
    page.keyboard.type(keys)
    page.get_by_text(f"{saved_count} saved", exact=True).wait_for()


def test_a_review_by_keyboard_persists_after_the_server_is_killed(start_server, data_path, cli):
    server, page = start_server()
    type_and_wait(page, "ta note with 1 and u\nc1\n" + "1" * 17 + "2u1" + "s" + "otypo\n7", 20)
    server.kill()
    server.wait()
    page.keyboard.press("6")
    assert "Not saved" in page.wait_for_selector("#alerts").inner_text()
    assert page.inner_text("#saved") == "20 saved"

    _, page = start_server()
    assert page.inner_text("#saved") == "20 saved"
    assert "19 of 50" in page.inner_text("#position")  # the row that was skipped
    type_and_wait(page, "1" * 12 + "6" * 18, 50)
    rows = calipers.evaluate(data_path).review().rows()
    assert (
        rows["cause"].to_list() == ["label noise"] * 19 + ["typo"] * 2 + ["label noise"] * 11 + ["model failure"] * 18
    )
    assert rows.select("note", "corrected_label").row(0) == ("a note with 1 and u", "1")
    page.keyboard.press("m")
    page.get_by_text("51 of 100").wait_for()

    cli("evaluate", data_path, "-o", "report.html")
    page.goto(data_path.with_name("report.html").as_uri())
    assert "60%" in page.locator("tr", has_text="label noise").inner_text()
    assert "Fix the labels before the model." in page.locator(".remedy").all_inner_texts()


def test_two_tabs_images_and_injected_markup(start_server, make_tickets, data_path):
    from matplotlib.image import imsave

    imsave(data_path.with_name("a b.png"), np.eye(8))
    make_tickets().with_columns(text=pl.lit(" ".join(INJECTION_PAYLOADS[:4])), image=pl.lit("a b.png")).write_csv(
        data_path
    )
    _, first = start_server("--all-rows")
    second = first.context.new_page()
    second.goto(first.url)
    second.wait_for_selector("#answers button")
    type_and_wait(first, "n", 1)
    type_and_wait(second, "tfrom the other tab\n", 1)
    rows = calipers.evaluate(data_path).review(all_rows=True).rows()
    assert rows.select("right", "note").row(0) == ("no", "from the other tab")
    assert second.inner_text(".prose dd") == " ".join(INJECTION_PAYLOADS[:4])
    assert second.evaluate("window.hit") is None
    assert second.evaluate("document.images[0].decode().then(() => document.images[0].naturalWidth)") == 8


def test_requests_require_the_token_the_host_and_the_origin(data_path):
    review = calipers.evaluate(data_path).review()
    client = create_app(review, "secret").test_client()
    key = client.get("/rows?token=secret").json["rows"][0]["key"]
    for path in ("/", "/rows", "/rows?token=wrong", "/rows?token=é", f"/pictures/{key}/0"):
        assert client.get(path).status_code == 403
    answer = {"json": {"answer": "ambiguous"}}
    assert client.post(f"/rows/{key}", **answer).status_code == 403
    assert client.post(f"/rows/{key}?token=secret", **answer, headers={"Origin": "http://a.invalid"}).status_code == 403
    assert client.post(f"/rows/{key}?token=secret", **answer, headers={"Host": "a.invalid"}).status_code == 400
    assert client.post(f"/rows/{key}?token=secret", json=[1]).status_code == 400
    assert not review.path.exists()
    assert client.post(f"/rows/{key}?token=secret", **answer).status_code == 200


def test_only_named_images_in_the_data_directory_are_served(make_tickets, tmp_path):
    directory = tmp_path / "inner"
    directory.mkdir()
    for path in (tmp_path / "outside.png", directory / "named.png", directory / "unnamed.png", directory / "notes.txt"):
        path.write_text(path.name)
    (directory / "link.png").symlink_to(tmp_path / "outside.png")
    (directory / "disguised.png").symlink_to(directory / "notes.txt")
    names = ["named.png", "../outside.png", str(tmp_path / "outside.png"), "link.png", "disguised.png", "notes.txt"]
    cells = [pl.lit(name).alias(f"file {index}") for index, name in enumerate(names)]
    make_tickets().select(*cells, pl.all()).write_csv(directory / "data.csv")
    client = create_app(calipers.evaluate(directory / "data.csv").review(), "t").test_client()
    key = client.get("/rows?token=t").json["rows"][0]["key"]
    assert client.get(f"/pictures/{key}/0?token=t", buffered=True).text == "named.png"
    rejected_paths = [
        *(f"/pictures/{key}/{index}" for index in range(1, 12)),
        "/unnamed.png",
        "/data.csv",
        "/static/page.js",
    ]
    assert {client.get(f"{path}?token=t").status_code for path in rejected_paths} == {404}
