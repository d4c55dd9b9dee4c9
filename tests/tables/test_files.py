"""Files, numbers and times in the forms that programs write, and labels that could steer a terminal."""

import datetime
import decimal
import gzip
import sys
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxbandits as jb
from jaxbandits._core.text import printable
from jaxbandits._tables.counts import read_success_rates
from jaxbandits._tables.dates import read_times
from jaxbandits._tables.examples import read_examples, read_log
from jaxbandits._tables.sources import open_table

pytestmark = pytest.mark.filterwarnings("error::jaxbandits.ExperimentWarning")
LOG = pd.DataFrame({"arm": ["é", "b", "b"] * 500, "reward": np.arange(1500) / 8})
COUNTS = {"trials": "n", "successes": "k"}


def assert_is_the_log(path):
    arms, rewards = read_log(path, "arm", "reward", "utf-8-sig", None)
    assert arms == LOG.arm.tolist() and rewards.tolist() == LOG.reward.tolist()


def assert_truncation_is_refused(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 4])
    with pytest.raises(ValueError, match=r"damaged|cannot be read as Parquet"):
        open_table(path, ["arm", "reward"])


@pytest.mark.parametrize("name", ["a.csv.gz", "a.tsv.gz", "A.CSV.BZ2", "a.csv.xz", "a.zip", "a.csv.tar.gz", "a.tar"])
def test_compressed_files(name, tmp_path):
    LOG.to_csv(tmp_path / name, sep="\t" if "tsv" in name else ",", lineterminator="\r\n", index=False)
    assert_is_the_log(tmp_path / name)
    assert_truncation_is_refused(tmp_path / name)


def test_zstandard(tmp_path):
    zstd = pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    (path := tmp_path / "a.csv.zst").write_bytes(zstd.compress(LOG.to_csv().encode()))
    assert_is_the_log(path)
    assert_truncation_is_refused(path)


def test_an_archive_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("export/log.csv", LOG.to_csv())
        archive.writestr("__MACOSX/export/._log.csv", "")
    assert_is_the_log(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("export/older.csv", "")
    with pytest.raises(ValueError, match="holds 2 files"):
        open_table(path, ["arm"])
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(LOG.to_csv().encode("cp1252")))
    with pytest.raises(ValueError, match="--encoding"):
        open_table(path, ["arm"])


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    LOG.assign(reward=LOG.reward.map(decimal.Decimal), tags=[[1]] * 1500).to_parquet(path := tmp_path / "a.parquet")
    assert_is_the_log(path)
    assert [name for name, _ in open_table(path, ["arm", "reward"]).identifiers()] == ["tags"]
    assert_truncation_is_refused(path)
    pd.DataFrame({"arm": ["a", "b"], "n": [10, 20], "k": [1, 5]}).to_parquet(path)
    assert read_success_rates(path, ["k"], "n").tolist() == [0.1, 0.25]
    assert read_examples(path, "arm", True, "utf-8", None)[0].to_numpy().tolist() == [[10, 1], [20, 5]]


@pytest.mark.parametrize("name, extra", [("a.parquet", "parquet"), ("a.csv.zst", "zstd")])
def test_a_missing_extra_is_named(name, extra, tmp_path, monkeypatch):
    for module in ("pyarrow", "backports.zstd", "compression.zstd"):
        monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=f"needs the {extra} extra; run `pip install"):
        open_table(tmp_path / name, ["arm"])


def numbers(cells, mark=None):
    return open_table(pd.DataFrame({"x": pd.Series(cells, dtype=object)}), ["x"]).numbers(["x"], mark)[:, 0].tolist()


@pytest.mark.parametrize("mark, text, value", [(",", "1.875", 1875), (".", "1.875", 1.875), (None, "2,5", 2.5)])
def test_a_decimal_mark_applies_only_to_text(mark, text, value, tmp_path):
    book, cells = openpyxl.Workbook(), [1.875, 1e-7, 0.125, 3, text]
    for cell in ["x", *cells]:
        book.active.append([cell, 1.5])
    book.active["A4"].number_format = "0.0%"
    book.save(tmp_path / "a.xlsx")
    table = open_table(tmp_path / "a.xlsx", ["x", "1.5"])
    assert table.numbers(["x"], mark)[:, 0].tolist() == numbers(cells, mark) == [*cells[:-1], value]
    assert table.names("1.5") == ["1.5"] * 5


@pytest.mark.parametrize(
    "cells, values",
    [
        (["t", "f", "T"], [1, 0, 1]),
        (["Y", "N", "yes"], [1, 0, 1]),
        (["10%", "12.5 %", "-3%", "0"], [0.1, 0.125, -0.03, 0]),
        (["12,5\u00a0%", "7%"], [0.125, 0.07]),
    ],
)
def test_letters_and_percentages(cells, values):
    assert numbers(cells) == values


@pytest.mark.parametrize(
    "cells, message",
    [
        (["1.5", "n"], "index 1: x is 'n', not a number"),
        (["t", ""], "index 1: x is empty"),
        (["10%", "15"], "index 1: x is '15', among percentages"),
        (["10%%"], "not a number"),
        (list(np.ma.masked_array([1.0, 2.0], [0, 1])), "index 1: x is empty"),
    ],
)
def test_cells_that_are_no_numbers(cells, message):
    with pytest.raises(ValueError, match=message):
        numbers(cells)


def test_letters_among_features_stay_categories(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\nt,a\nf,b\n")
    assert read_examples(tmp_path / "a.csv", "y", True, "utf-8", None)[0].x.tolist() == ["t", "f"]


def test_rates_as_percentages():
    table = pd.DataFrame({"arm": ["a", "b"], "n": 4000, "k": ["10%", "15%"]})
    assert jb.analyze(table, **COUNTS).to_dict() == jb.analyze(table.assign(k=[400, 600]), **COUNTS).to_dict()
    with pytest.warns(jb.ExperimentWarning, match="steps of 1%"):  # they could be 10.49% and 10.51%
        jb.analyze(table.assign(n=10**6, k=["10%", "11%"]), **COUNTS)
    with pytest.raises(ValueError, match="n is '100%', not a count"):
        jb.analyze(table.assign(n="100%"), **COUNTS)


def times(*cells, order=None):
    return read_times(open_table(pd.DataFrame({"t": cells}), ["t"]), "t", None, order).tolist()


MOMENTS = [datetime.datetime(2023, 12, 31, 23, 5, 10) + datetime.timedelta(seconds=98_765 * i) for i in range(300)]


@pytest.mark.parametrize(
    "form",
    [
        *(f"%Y-%m-%d{clock}" for clock in (" %H-%M-%S", "_%H-%M-%S", " %H.%M.%S", "T%H%M%SZ", " %H:%M:%S,000")),
        *(f"%d.%m.%Y{clock}" for clock in (", %H:%M:%S", " - %H:%M:%S Uhr", " %H:%M:%S CET")),
        *("%Y%m%dT%H%M%S", "%Y/%m/%d %I:%M:%S%p", "%m/%d/%y %I:%M:%S %p", "%d-%b-%y %I.%M.%S.000000 %p"),
        *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S +0000 %Y", "%a, %d %b %Y %H:%M:%S GMT", "%d%b%Y:%H:%M:%S"),
        *("%d/%b/%Y:%H:%M:%S +0000", "%A, %B %d, %Y at %I:%M:%S %p", "%Y-%b-%d %H:%M:%S +0000 UTC"),
        *("%I:%M:%S %p, %d %B %Y", "%H:%M:%S %d/%m/%Y", "%Y-%m-%dT%H:%M:%S+00:00[Etc/UTC]"),
    ],
)
def test_times_are_read_as_strftime_wrote_them(form):
    assert times(*(moment.strftime(form) for moment in MOMENTS)) == MOMENTS


@pytest.mark.parametrize(
    "text, clock",
    [
        *[(f"2024-03-05 {text}", (14, 30)) for text in ("14h30", "14.30", "14-30", "1430", "2:30\u202fp.m.")],
        *[(text, (14, 30)) for text in ("March 5th, 2024 2.30pm", "2024-03-05 09:30-05", "2024-03-05T20:00+05:30")],
        *[(text, (0, 0)) for text in ("5 Mar 2024 12am", "2024-03-04 24:00", "5-Mar-24", "2024-3-5")],
        ("2024-03-05 14", (14, 0)),
    ],
)
def test_times_of_day(text, clock):
    assert times(text) == [datetime.datetime(2024, 3, 5, *clock)]


@pytest.mark.parametrize(
    "cells, message",
    [
        *[
            ([text], "not a date with a year")
            for text in ("Dec 31 11pm", "31 Dec 11 p.m.", "Dec 31 23:00", "31 Dec 23h")
        ],
        *[
            ([text], "not a date")
            for text in ("Dec 31 23-05", "2024-03-05 25:00", "2024-03-05 14:30 PM x", "2024-02-30")
        ],
        (["2024-03-05 14:30-15"], "not a date"),
        (["2024-03-05 14:30 EST", "2024-03-15 14:30 EDT"], "index 1.*write offsets"),
        (["11:30 PM", "12:10 AM"], "index 1: t has no date"),
    ],
)
def test_times_that_could_be_misread(cells, message):
    with pytest.raises(ValueError, match=message):
        times(*cells)


def test_times_of_one_day_need_no_date():
    assert [time.hour for time in times("12:10 AM", "9:30", "1pm", "23:00:01")] == [0, 9, 13, 23]


def test_no_invisible_character_is_printed():
    hidden = [chr(code) for code in range(0xE1000) if unicodedata.category(chr(code)) in ("Cc", "Cf", "Zl", "Zp")]
    assert printable("".join(hidden)).isascii() and printable("".join(hidden)).isprintable()
    assert printable("é 漢 🙂") == "é 漢 🙂"


def test_labels_are_escaped_in_reports_warnings_and_errors(tmp_path):
    odd = "x\u202e\x1b\u2028y"
    table = pd.DataFrame({"arm": ["a", odd], "n": [1000, 3000], "k": [100, 900], "test": odd, odd: 1}, [odd, "z"])
    with pytest.warns(jb.ExperimentWarning) as caught:
        reports = jb.analyze(table, by="test", split="equal", **COUNTS)
    shown = [repr(reports), repr(reports[odd]), str(caught[0].message)]
    table.to_csv(path := tmp_path / "\u202e.csv")
    for source, trials in ((table, "missing"), (path, "missing"), (table, "test"), (table[:1], "n")):
        with pytest.raises(ValueError) as error:
            jb.analyze(source, trials=trials, successes="k")
        shown.append(str(error.value))
    assert all(line.isprintable() for text in shown for line in text.split("\n"))
