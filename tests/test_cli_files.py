"""Files as people save them give the clean table, or a message that names the cause."""

import csv
import datetime
import gzip
import re

import numpy as np
import pandas as pd
import pytest

from jaxreg.cli import reading, tables
from jaxreg.cli.source import Dialect

CLEAN = "x,town,y\n1.5,Lyon,10\n2.5,Nice,20\n4,Lyon,30\n"
COLUMNS = {"x": [1.5, 2.5, 4], "town": ["Lyon", "Nice", "Lyon"], "y": [10, 20, 30]}


@pytest.fixture
def prepared(tmp_path):
    """Reads text, bytes or a path, with y as the target."""

    def prepare(content, dialect=None, **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "a.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tables.prepare(reading.read(path, dialect or Dialect(), ["y"]), "y", **options)

    return prepare


def columns(data):
    table = data.X.assign(y=data.y).astype(object)
    return table.where(table.notna(), None).to_dict("list")


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after separators": CLEAN.replace(",", ", ").replace("Nice", '"Nice"'),
    "separators at line ends": CLEAN.replace("\n", ",\n"),
    "separators at the ends of rows alone": CLEAN.replace("0\n", "0,\n"),
    "every field quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("10\n", "10\r"),
    "blank lines": "\n" + CLEAN.replace("10\n", "10\n\n   \n") + "\n",
    "rows of separators": CLEAN + ",,\n,,\n",
    "title": "Sales, 2024\n\n" + CLEAN,
    "title that is the target's name": "Y,,\n,,\n" + CLEAN,
    "group names above the header": "House,,Sale\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "capitals": CLEAN.replace(",y\n", ", Y \n"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "pandas' index": ",x,town,y\n7,1.5,Lyon,10\n0,2.5,Nice,20\n7,4,Lyon,30\n",
    "pandas' index, read back": "Unnamed: 0,x,town,y\n0,1.5,Lyon,10\n1,2.5,Nice,20\n2,4,Lyon,30\n",
    "write.csv": '"","x","town","y"\n"1",1.5,"Lyon",10\n"2",2.5,"Nice",20\n"3",4,"Lyon",30\n',
    "write.table": '"x";"town";"y"\n"a";1.5;"Lyon";10\n"b";2.5;"Nice";20\n"c";4;"Lyon";30\n',
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_needs_no_option(prepared, way):
    assert columns(prepared(SAVED[way])) == COLUMNS


def test_options_state_what_the_file_cannot(prepared, tmp_path):
    assert columns(prepared(CLEAN.replace(",", "  "), Dialect(separator="space"))) == COLUMNS
    assert columns(prepared(CLEAN.encode("utf-16-be"), Dialect(encoding="utf-16-be"))) == COLUMNS
    label = "L\N{RIGHT SINGLE QUOTATION MARK}Isle €"
    windows = CLEAN.replace("Nice", label).encode("cp1252")
    with pytest.raises(ValueError, match=r"Line 3 .* --encoding cp1252"):
        prepared(windows)
    assert columns(prepared(windows, Dialect(encoding="cp1252")))["town"][1] == label
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert columns(prepared(tmp_path / "a.csv.gz")) == COLUMNS


@pytest.mark.parametrize("separator", [",", "\t"])
def test_any_label_comes_back_as_pandas_wrote_it(prepared, separator):
    towns = ["'s-Hertogenbosch", "a,b\tc", "Cefalu'", '5" nail', '"', "two\nlines", "Smith,", "#1"]
    towns += ["\nlate", '"']
    table = pd.DataFrame({"first": towns * 100, "y": np.arange(1000.0), "last": towns[::-1] * 100})
    data = prepared(table.to_csv(index=False, sep=separator))
    assert columns(data) == table.replace("\nlate", "late").to_dict("list")


def test_an_address_of_two_lines_is_one_field(prepared):
    table = pd.DataFrame(COLUMNS).assign(town="Flat 2, Mill Lane\nLeeds, England")
    assert columns(prepared(table.to_csv(index=False))) == table.to_dict("list")


@pytest.mark.parametrize(
    "towns",
    [
        ["Lyon", '"', "Nice", '"'],
        ["Lyon", '"', '"', '"'],
        ['"Jaws" 2', "Lyon", 'say "NA"', "Nice"],
        ['"big', "Lyon", 'nail 5"', "Nice"],
    ],
)
@pytest.mark.parametrize("order", ["y a", "a y", "a b y", "a y b"])
def test_quotes_that_enclose_no_field_swallow_no_row(prepared, towns, order):
    table = pd.DataFrame({"y": range(4), "a": towns, "b": towns})[order.split()]
    lines = ["\t".join(map(str, row)) for row in [table.columns, *table.to_numpy()]]
    assert columns(prepared("\n".join(lines))) == table.to_dict("list")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "x,town,y,z\n5,Nice,40,1\n", "Line 5.* 4 fields.* line 1 has 3"),
        (CLEAN + "5,Nice,40,1\n" * 50, "Line 5.* 4 fields"),
        (CLEAN + CLEAN, "'y' on line 5 .* repeats the header"),
        ("x,town\n1,Lyon\n2,Nice\n" + CLEAN, "lines 1 to 3 .* --skip 3"),
        (CLEAN.replace("Nice,", ""), "Line 3, '2.5,20', has 2 fields"),
        (CLEAN.replace("2.5,Nice", '"2.5,Nice"'), "Line 3.* has 2 fields"),
        (CLEAN + "\nSource: the registry\n", "Line 6, 'Source: the registry', has 1 field"),
        (CLEAN.replace("Lyon", '"Ly\non"') + "5\n", "Line 7"),
        (CLEAN.replace("Nice", '"Nice, France'), "Line 3.* has a quote"),
        (CLEAN.replace("y\n", "y\nm2,,EUR\n"), "'EUR' on line 2 .* second row of the header"),
        (CLEAN.replace("y\n", "y\nm2,,\n"), "'m2' on line 2 .* second row of the header"),
        (CLEAN.replace("town", "x"), "names 'x' more than once"),
        ("Sales,,\n" + CLEAN.replace(",y", ",yy"), "no column 'y'. The closest names are 'yy'"),
        (CLEAN.replace(",", ":"), "--separator"),
        ("1,2\n3,4\n", "no header"),
        ("x,y\n", "no rows"),
        (" \n", "is empty"),
        ("", "is empty"),
        (CLEAN.replace("2.5", "?"), "'x' is mostly numbers, but '\\?' on line 3"),
        (CLEAN.replace("2.5", "$40"), "'\\$40' on line 3"),
        (CLEAN.replace("2.5", "#DIV/0!"), "'#DIV/0!' on line 3"),
        (CLEAN.replace("2.5", "inf"), "'inf' on line 3"),
        (CLEAN.replace("2.5", "007"), "'007' on line 3 .* --category"),
        ("x,y\n" + "".join(f"{k},1\n-,2\n-,3\n" for k in range(9)), "'-' on line 3"),
        ("x,y\n01/02/2024,1\n02/02/2024,2\n", "'01/02/2024' on line 2 .* --date-format"),
        ("x,y\n" + "1,5\n" * 10 + "2,50\n", "on line 12, is the total of the others"),
    ],
)
def test_a_fault_is_named_with_its_line(prepared, content, message):
    with pytest.raises(ValueError, match=message):
        prepared(content)


def test_every_line_that_gives_no_row_is_reported(prepared):
    text = 'Sales\nx,town,y\n1,"Le\nMans",10\n\n2,Nice,\n3,Nice,30\n,Nice,40\n'
    assert prepared(text, complete_rows=True).notes == [
        "Skipped 1 line above the header, from 'Sales'.",
        "Skipped 1 line left blank, from line 5.",
        "Joined 1 line to the row above, within a quoted field, from line 4.",
        "Read 2 rows and 2 predictors: 1 numeric, 1 categorical.",
        "Left out 1 row without a target, from line 6.",
        "Left out 1 row with gaps, from line 8.",
    ]


def test_a_faulty_column_can_be_dropped_or_read_as_labels(prepared):
    text = CLEAN.replace("2.5", "?").replace("4,", "007,")
    assert list(prepared(text, drop=["x"]).X) == ["town"]
    x = prepared(text, categories=["x"]).X["x"]
    assert (x.dtype, x.tolist()) == ("category", ["1.5", "?", "007"])


@pytest.mark.parametrize(
    ("separator", "spelled", "dialect", "advice", "numbers"),
    [
        (";", ["1,5", "2,25"], {"decimal_comma": True}, "--decimal-comma to", [1.5, 2.25]),
        (
            ",",
            ["950", '"1,200"'],
            {"thousands": ","},
            '"," to read it as 1200, or use',
            [950, 1200],
        ),
        (";", ["950", "1,200"], {"thousands": ","}, "1200, or --decimal-comma", [950, 1200]),
        (";", ["950", "1.200"], {"thousands": "."}, "'1.200' on line 3 .* two ways", [950, 1200]),
        ("\t", ["950", "1.200"], {"thousands": "."}, "two ways", [950, 1200]),
        (";", ["1.201", "2.626"], {"thousands": "none"}, "--thousands none", [1.201, 2.626]),
        (";", ["1.200.000", "2.300.000"], {"thousands": "."}, '--thousands "."', [1.2e6, 2.3e6]),
        (";", ["1.200,5", "3"], {"thousands": "."}, '--thousands "."', [1200.5, 3]),
        (";", ["1'200.5", "3"], {"thousands": "'"}, '--thousands "\'"', [1200.5, 3]),
        (
            ";",
            ["1\N{NO-BREAK SPACE}200,5", "\N{MINUS SIGN}3"],
            {"thousands": "space", "decimal_comma": True},
            "--decimal-comma --thousands space",
            [1200.5, -3],
        ),
    ],
)
def test_a_notation_is_stated_and_never_guessed(
    prepared, separator, spelled, dialect, advice, numbers
):
    text = "x@y\n{}@1\n{}@2\n".replace("@", separator).format(*spelled)
    with pytest.raises(ValueError, match=advice):
        prepared(text)
    assert columns(prepared(text, Dialect(**dialect)))["x"] == numbers


def test_a_stated_notation_is_held_to(prepared):
    with pytest.raises(ValueError, match="'1,5' on line 2"):
        prepared("x;y\n1,5;1\n2;2\n", Dialect(thousands=","))
    with pytest.raises(ValueError, match=r"'1\.200' on line 3.*--thousands"):
        prepared("x;y\n1,5;1\n1.200;2\n", Dialect(decimal_comma=True))
    commas = "x, m2;y\n1,5;2,5\n3,5;4,5\n"
    assert columns(prepared(commas, Dialect(decimal_comma=True))) == {
        "x, m2": [1.5, 3.5],
        "y": [2.5, 4.5],
    }
    assert columns(prepared("x;y\n1.201;0.5\n2.626;1\n"))["x"] == [1.201, 2.626]


def test_true_and_false_are_numbers_where_numbers_are_needed(prepared):
    assert columns(prepared("x,y\n1,True\n2,FALSE\n3,NA\n"))["y"] == [1, 0]
    with pytest.raises(ValueError, match="'y' has 0 values"):
        prepared("x,y\n1,\n2,NA\n")


def test_a_lone_column_keeps_its_decimal_commas_and_its_gaps(tmp_path):
    (tmp_path / "a.csv").write_text('x\n1,5\n""\n\n2,5\n')
    frame = reading.read(tmp_path / "a.csv", Dialect(decimal_comma=True), ["x"]).frame
    assert frame["x"].fillna("gap").to_dict() == {2: "1,5", 3: "gap", 5: "2,5"}


def test_a_quoted_na_is_a_label_and_a_bare_one_a_gap(prepared):
    data = prepared('NA,t,T,y\n"NA",NA,1,1\nNA,"NA",2,2\n"ZA",3,3,3\n')
    assert columns(data) == {
        "NA": ["NA", None, "ZA"],
        "t": [None, None, 3],
        "T": [1, 2, 3],
        "y": [1, 2, 3],
    }
    frame = pd.DataFrame({"land": ["NA", None, "None"], "y": [1, 2, 3]})
    quoted = frame.to_csv(index=False, quoting=csv.QUOTE_ALL)
    assert columns(prepared(quoted))["land"] == ["NA", None, "None"]


def test_row_numbers_are_left_out_unless_asked_for(prepared, tmp_path):
    table = pd.DataFrame(COLUMNS, index=[5, 2, 9])
    table.to_parquet(tmp_path / "a.parquet")
    table.to_excel(tmp_path / "a.xlsx")
    for saved in (table.to_csv(), tmp_path / "a.parquet", tmp_path / "a.xlsx"):
        assert columns(prepared(saved)) == COLUMNS
        assert "--keep-row-numbers" in prepared(saved).notes[-1]
        assert prepared(saved, keep_row_numbers=True).X.iloc[:, 0].tolist() == [5, 2, 9]
    years = table.set_axis(pd.RangeIndex(2001, 2004, name="year"))
    years.to_parquet(tmp_path / "a.parquet")
    for saved in (years.to_csv(), tmp_path / "a.parquet"):
        assert columns(prepared(saved))["year"] == [2001, 2002, 2003]


def test_a_folders_name_is_not_data(prepared, tmp_path):
    (folder := tmp_path / "x=5").mkdir()
    pd.DataFrame(COLUMNS).to_parquet(folder / "a.parquet")
    (folder / "a.csv").write_text(CLEAN)
    assert columns(prepared(folder / "a.parquet")) == columns(prepared(folder / "a.csv")) == COLUMNS


def test_parquet_keeps_its_types(prepared, tmp_path):
    sizes = pd.Categorical(["small", None, "large"], ["small", "large"], ordered=True)
    days = [datetime.date(2024, 2, 1), None, datetime.date(2024, 1, 2)]
    table = {"land": ["NA", None, "ZA"], "size": sizes, "day": days, "y": [1, 2, 3]}
    table |= {"zip": pd.array([7, None, 12]), "is_new": [True, None, False]}
    pd.DataFrame(table).to_parquet(tmp_path / "a.parquet")
    data = prepared(tmp_path / "a.parquet", categories=["zip"])
    found = columns(data)
    assert (found["land"], found["zip"]) == (["NA", None, "ZA"], ["7", None, "12"])
    assert found["is_new"] == [1, None, 0]
    assert found["day"][0] == pd.Timestamp("2024-02-01", tz="UTC")
    assert data.X["size"].dtype == sizes.dtype


def test_a_workbook_gives_the_sheet_that_has_the_target(prepared, tmp_path):
    path, table = tmp_path / "a.xlsx", pd.DataFrame(COLUMNS)
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["Sales"]}).to_excel(book, sheet_name="Notes")
        table.to_excel(book, sheet_name="2023", index=False, startrow=2, startcol=1)
        table.assign(x=[1, "NA", 2.5], town=[7, 8, 7]).to_excel(book, sheet_name="2024")
        table.assign(x=[1, "?", 2]).to_excel(book, sheet_name="2025", startrow=2)
    assert columns(prepared(path)) == COLUMNS
    assert "'2023' of 4" in prepared(path).notes[0]
    later = columns(prepared(path, Dialect(sheet="2024"), categories=["town"]))
    assert (later["x"], later["town"]) == ([1, None, 2.5], ["7", "8", "7"])
    with pytest.raises(ValueError, match=r"'\?' on row 5"):
        prepared(path, Dialect(sheet="2025"))
    with pytest.raises(ValueError, match="one of 'Notes', '2023'"):
        prepared(path, Dialect(sheet="2026"))
