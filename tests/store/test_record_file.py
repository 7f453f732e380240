import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from wheelhook.store.filesets import RecordRow, amend_record, format_record, parse_record


def test_awkward_names_are_read_back_by_us_and_by_csv():
    rows = [RecordRow(name, "sha256=abc", "1") for name in ("a,b", 'say "hi"', "caf\udce9")]
    text = format_record(rows).decode(errors="surrogateescape")
    assert parse_record(text) == rows
    assert list(csv.reader(io.StringIO(text))) == list(map(list, rows))


def test_a_malformed_line_costs_no_other_row():
    text = f'\n\0\0\n"open,,\n{"x" * 200_000}\nshort\npadded,sha256=abc=,3,extra\n'
    assert parse_record(text)[-2:] == [("short", "", ""), ("padded", "sha256=abc", "3")]


def test_amending_replaces_adds_and_removes_rows():
    amended = amend_record("kept,md5=x,1\nold,,\ngone,,\n", {"old": b"", "gone": None, "new": b""})
    empty = "sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU,0"
    assert amended.decode() == f"kept,md5=x,1\nold,{empty}\nnew,{empty}\n"


@given(st.lists(st.tuples(*[st.text('a,"\r\n =')] * 3)))
def test_a_record_is_written_as_csv_would_write_it(rows):
    expected = io.StringIO()
    csv.writer(expected, lineterminator="\n").writerows(rows)
    assert format_record(rows).decode() == expected.getvalue()
