import csv
import os
import shutil
import subprocess
import zipfile

import polars as pl
import pytest

import calipers
from calipers import InputError

FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", "{=1+1}", "x;=1+1", "'=1+1"]
# Sorts by descending row number, then sets each row's cause from the parity of that number.
MACRO = """<?xml version="1.0" encoding="UTF-8"?>
<script:module xmlns:script="http://openoffice.org/2000/script" script:name="Module1" script:language="StarBasic">
Sub Edit(source, target, kind)
  Dim load(1) As New com.sun.star.beans.PropertyValue, sorting(1) As New com.sun.star.beans.PropertyValue
  Dim save(1) As New com.sun.star.beans.PropertyValue, fields(0) As New com.sun.star.table.TableSortField
  load(0).Name = "Hidden" : load(0).Value = True
  If kind = "csv" Then load(1).Name = "FilterOptions" : load(1).Value = "44,34,76"
  book = StarDesktop.loadComponentFromURL(ConvertToURL(source), "_blank", 0, load())
  page = book.Sheets(0)
  fields(0).Field = 0 : fields(0).IsAscending = False
  sorting(0).Name = "SortFields" : sorting(0).Value = fields()
  sorting(1).Name = "ContainsHeader" : sorting(1).Value = True
  page.getCellRangeByName("A1:Z51").sort(sorting())
  For y = 1 To 50
    page.getCellByPosition(3, y).String = IIf(page.getCellByPosition(0, y).Value Mod 2, "Label noise ", "ambiguous")
  Next
  page.getCellByPosition(4, 1).Value = 1
  page.getCellByPosition(5, 1).String = "caf" + Chr(233) + ", twice"
  save(0).Name = "FilterName"
  save(0).Value = IIf(kind = "csv", "Text - txt - csv (StarCalc)", "Calc MS Excel 2007 XML")
  If kind = "csv" Then save(1).Name = "FilterOptions" : save(1).Value = "59,34,76"
  book.storeToURL(ConvertToURL(target), save())
  book.close(True)
End Sub
</script:module>"""


@pytest.fixture(scope="module")
def edit_in_libreoffice(tmp_path_factory):
    if not shutil.which("soffice"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("soffice is not on PATH")
    profile = tmp_path_factory.mktemp("office")
    command = ["soffice", f"-env:UserInstallation={profile.as_uri()}", "--headless", "--norestore"]
    subprocess.run([*command, "--terminate_after_init"], check=True, timeout=60)
    (profile / "user/basic/Standard/Module1.xba").write_text(MACRO)

    def run_macro(source, target):
        macro = f'macro:///Standard.Module1.Edit("{source}","{target}","{target.suffix[1:]}")'
        subprocess.run([*command, macro], check=True, timeout=60)

    return run_macro


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_sheet_sorted_and_edited_in_libreoffice(edit_in_libreoffice, cli, make_tickets, data_path, suffix):
    from calipers.io.readers import read_file

    make_tickets().with_columns(remark=pl.Series(FORMULAS * 100).head(600)).write_csv(data_path)
    sheet, edited_sheet = data_path.with_name(f"sheet.{suffix}"), data_path.with_name(f"edited.{suffix}")
    cli("review", data_path, "--export", sheet)
    edit_in_libreoffice(sheet, edited_sheet)
    saved = read_file(edited_sheet).frame
    assert saved["row"].is_sorted(descending=True)
    assert set(saved["remark"].str.strip_chars_start("'")) == {text.lstrip("'") for text in FORMULAS}
    assert "Imported 50 verdicts" in cli("review", data_path, "--import", edited_sheet).stderr
    report = calipers.evaluate(data_path)
    verdicts = report.review().verdicts()
    assert verdicts["cause"].to_list() == ["label noise" if row % 2 else "ambiguous" for row in verdicts["row"]]
    assert verdicts.select("corrected_label", "note").row(-1) == ("1", "café, twice")
    assert report.to_dict()["review"]["sampled"] == 50


def export_and_edit_sheet(review, path, edit_rows):
    review.export_sheet(path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    edit_rows(rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_every_invalid_line_is_reported_and_nothing_is_imported(cli, data_path):
    def edit_rows(rows):
        for row in rows:
            row["cause"] = "ambiguous"
        rows[3]["cause"], rows[7]["review_key"], rows[9]["corrected_label"] = "lable noise", "k0123", "2"
        rows.append({**rows[0], "cause": "rare pattern"})

    review = calipers.evaluate(data_path).review()
    stderr = cli(
        "review",
        data_path,
        "--import",
        export_and_edit_sheet(review, data_path.with_name("s.csv"), edit_rows),
        status=2,
    ).stderr
    assert "line 5: 'lable noise' is not a known cause. Did you mean 'label noise'?" in stderr
    assert "line 9: The review_key 'k0123'" in stderr
    assert "line 11: The corrected label names '2'" in stderr
    assert "line 52: It repeats" in stderr
    assert not review.path.exists()


def test_a_filled_sheet_is_not_overwritten_and_blanks_erase_nothing(data_path):
    review = calipers.evaluate(data_path).review(causes=["typo"])
    sheet = export_and_edit_sheet(review, data_path.with_name("s.csv"), lambda rows: rows[1].update(cause="typo"))
    with pytest.raises(InputError, match="not imported"):
        review.export_sheet(sheet)
    review.record(review.rows()["row"][0], "ambiguous", note="=1+1")
    assert review.import_sheet(sheet) == 1
    review.export_sheet(sheet)
    assert review.import_sheet(sheet) == 2
    assert review.rows().select("cause", "note").rows()[:2] == [("ambiguous", "=1+1"), ("typo", None)]


def test_a_sheet_of_ratings_is_rejected_for_other_predictions(make_tickets, data_path):
    review = calipers.evaluate(data_path).review(rate=True)
    sheet = export_and_edit_sheet(review, data_path.with_name("s.csv"), lambda rows: rows[0].update(rating="4"))
    assert calipers.evaluate(data_path).review().import_sheet(sheet) == 1
    assert review.verdicts()["rating"].to_list() == [4]
    make_tickets(model_seed=1).write_csv(data_path)
    with pytest.raises(InputError, match="other predictions"):
        calipers.evaluate(data_path).review().import_sheet(sheet)


def test_a_workbook_contains_no_formula(make_tickets, data_path):
    make_tickets().with_columns(pl.Series("=A1", FORMULAS * 100).head(600)).write_csv(data_path)
    calipers.evaluate(data_path).review().export_sheet(data_path.with_name("s.xlsx"))
    with zipfile.ZipFile(data_path.with_name("s.xlsx")) as workbook:
        assert b"<f" not in workbook.read("xl/worksheets/sheet1.xml").replace(b"<formula1>", b"")
