import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxbandits._tables.counts import read_success_rates

CLEAN = 'name,big win,small_win,count\n"a, ""b""",100,20,1200\nNA,0,5,10\n'
RATES = [0.1, 0.5]


def rates(folder, text, encoding="utf-8", **options):
    (folder / "arms.csv").write_bytes(text.encode(encoding))
    return read_success_rates(folder / "arms.csv", ["big win", "small_win"], "count", **options).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        'Contest, "final\ncount: 2\n\n' + CLEAN,
        CLEAN.upper().replace("_", " "),
        CLEAN.replace("\nNA", "\nname,big win,small_win,count\nNA"),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace("1200", "1.2E+03").replace(",10\n", ",10.0\n"),
        CLEAN.replace("NA", '"two\nlines"'),
        'name , big win , small_win , count\n "a, b" , 100 , 20 , 1200 \nNA,0,5,10',
        "sep=;\nname;big win;small_win;count\na, b;100,0;20,0;1.200,0\nNA;0;5;10\n",
        "name;big win;small_win;count\na, b;100;20;1\u00a0200\nNA;0;5;10\n",
        "name\tbig win\tsmall_win\tcount\n\t100\t20\t1200\nNA\t0\t5\t10\n",
        "count|small_win|big win\n1200|20|100\n10|5|0\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert rates(tmp_path, text) == RATES


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "is empty"),
        (CLEAN.split("\n")[0], "no rows"),
        ("Title\n" + CLEAN.replace("count", "n"), "no column 'count'.*line 2: name, big win, small_win, n"),
        (CLEAN.replace("name", "count"), "2 columns that match"),
        (CLEAN.replace("0,5,10", "6,5,10"), "line 3: 11 successes in 10 trials"),
        (CLEAN.replace("0,5,10", "0,0,0"), "line 3: an arm with no trials"),
        (CLEAN.replace("0,5,10", "0,,10"), "line 3: small_win is empty"),
        (CLEAN.replace("0,5,10", "0,5"), "line 3: count is empty"),
        (CLEAN.replace("0,5,10", "0,nan,10"), "line 3: small_win is 'nan'"),
        (CLEAN.replace("0,5,10", "-1,5,10"), "line 3: big win is '-1'"),
        (CLEAN.replace("1200", "1.234"), "line 2: count is '1.234'"),
        (CLEAN.replace("NA", "c, 3"), "line 3: the row has 5 cells"),
        (CLEAN.replace("NA", '"open') + "c,1,1,9\n", "line 3: .*close its quotes"),
        (CLEAN + "Total,100,25,1210\n", "line 4: the row is the total"),
        (CLEAN + ",100,25,1210\n", "line 4: the row is the total"),
        ("big win;small_win;count\n0;1;2.000\n", "line 2: '2.000' could be 2 or 2000"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        rates(tmp_path, text)


def test_the_decimal_mark_can_be_named(tmp_path):
    text = "big win;small_win;count\n0;1;2.000\n"
    assert (rates(tmp_path, text, decimal="."), rates(tmp_path, text, decimal=",")) == ([0.5], [0.0005])


def test_another_encoding_must_be_named(tmp_path):
    with pytest.raises(ValueError, match="--encoding"):
        rates(tmp_path, CLEAN.replace("NA", "é"), "cp1252")
    assert read_success_rates(tmp_path / "arms.csv", ["big win", "small_win"], "count", "cp1252").tolist() == RATES


labels = st.text(st.sampled_from("ab ,;|\t\"'\n1é"), min_size=1, max_size=8).map("x{}".format)


@given(st.lists(st.tuples(labels, st.integers(0, 999), st.integers(1, 10**6)), min_size=1), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("tables") / "arms.csv"
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("arm", "k", "n"), *((a, k, k + f) for a, k, f in rows)])
    np.testing.assert_array_equal(read_success_rates(path, ["k"], "n"), [k / (k + f) for _, k, f in rows])
