"""Legends as people save them, and tables as spreadsheets open them."""

import csv

import numpy as np
import pytest

from bayesmorph import io


@pytest.mark.parametrize(
    "text",
    [
        'code,name,colour\n1,"Forêt, dense",#008000\n2,water,#00f\n',
        "\ufeffLegend;;\r\n\r\nColor;Value;Label\r\nGreen; 1,0 ;Forêt,  dense\r\n;;\r\n#0000FF;2;water\r\n",
        "id\tclass\tcolour\tnote\n1\tForêt, dense\tgreen\n2\twater\trgb(0, 0, 255)\tdeep\n",
    ],
)
def test_a_legend_is_read_however_it_was_saved(tmp_path, text):
    (tmp_path / "legend.csv").write_bytes(text.encode())
    legend = io.read_legend(tmp_path / "legend.csv")
    assert legend.names == {1: "Forêt, dense", 2: "water"}
    assert legend.colours == {1: "#008000", 2: "#0000ff"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,forest,green\n", "needs a heading"),
        ("code,name\n", "no class"),
        ("code,name\n1.5,forest\n", "Line 2 .* whole number"),
        ("code,name\n1,forest\n1,water\n", "Lines 2 and 3"),
        ("code,name\n1,forest\n2,forest\n", "both 1 and 2"),
        ("code,name\n1,forest, dense\n", "more cells"),
        ("code,colour\n1,grene\n", "line 2 .*'grene' is not a colour"),
    ],
)
def test_a_faulty_legend_is_refused_by_its_line(tmp_path, text, message):
    (tmp_path / "legend.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        io.read_legend(tmp_path / "legend.csv")


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    table = {"name": ["=1+1", "-a", 'two\n"lines"', None], "mean": np.array([-1.5, np.nan, 0.1 + 0.2, 1e-9])}
    io.write_table(tmp_path / "t.csv", table)
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["name", "mean"], ["'=1+1", "-1.5"], ["'-a", ""], ['two\n"lines"', "0.3"], ["", "1e-09"]]


@pytest.mark.parametrize("number", [float, np.float16, np.float32, np.float64])
def test_a_nan_of_any_precision_is_an_empty_cell(tmp_path, number):
    io.write_table(tmp_path / "t.csv", [{"mean": number("nan"), "area": number(0.1)}])
    assert (tmp_path / "t.csv").read_text("utf-8-sig") == "mean,area\n,0.1\n"
