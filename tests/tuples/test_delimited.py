import csv
import io
import re
from datetime import datetime
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import settings as effort
from hypothesis import strategies as st

from streamfold.archive.export.formats import write_csv
from streamfold.errors import InputError
from streamfold.tuples.batch import columns_of
from streamfold.tuples.files import delimited, rows, streams
from tests.tuples.helpers import columns, roles, whole, written

ROWS = [
    (datetime(2024, 3, 5 + at % 20, 8 + at % 12, at), f"pump{at % 3}", (at * 37 % 29) / 4, 1000 + at * 7919 % 5000)
    for at in range(40)
]
EXPECTED = dict(zip(("time", "device", "temp", "flow"), map(list, zip(*ROWS, strict=True)), strict=True))


def table(time="%Y-%m-%d %H:%M:%S", gap=",", temp="{}", flow="{}", swap=None):
    lines = ["time,device,temp,flow".replace(",", gap)]
    for when, device, degrees, litres in ROWS:
        numbers = (text.translate(str.maketrans(swap or {})) for text in (temp.format(degrees), flow.format(litres)))
        lines.append(gap.join([when.strftime(time), device, *numbers]))
    return "\n".join(lines) + "\n"


CLEAN = table()
VARIANTS = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": table(gap="\t"),
    "bars": table(gap="|"),
    "spaces after commas": table(gap=", "),
    "aligned by spaces": table("%Y-%m-%dT%H:%M", gap="   "),
    "decimal commas": table(gap=";", swap={".": ","}),
    "thousands points": table(gap=";", flow="{:,}", swap={".": ",", ",": "."}),
    "thousands commas": table(flow='"{:,}"'),
    "thousands spaces": table(gap=";", flow="{:,}", swap={".": ",", ",": "\xa0"}),
    "exponents": table(temp="{:e}", flow="{:.1f}"),
    "units": table(temp="{} °C", flow="${}"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quoted after spaces": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "title": "Plant report\n\n" + CLEAN,
    "padded title": "Plant report,,,\nExported,2024-04-01,,\n,,,\n" + CLEAN,
    "row of groups": ",,readings,\n" + CLEAN,
    "sep line": "sep=;\n" + table(gap=";"),
    "numpy's header": "# " + CLEAN,
    "empty rows": CLEAN.replace("\n2024-03-09", "\n\n,,,\n   \n2024-03-09") + ",,,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header only": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "padded names": CLEAN.replace("time,device,temp", " time , device,temp "),
    "day first": table("%d/%m/%Y %H:%M"),
    "month first": table("%m/%d/%Y %I:%M:%S %p"),
    "dots": table("%d.%m.%Y %H:%M"),
    "year and slashes": table("%Y/%m/%d %H:%M:%S.000"),
    "month names": table("%d %b %Y %H:%M"),
    "short years": table("%m/%d/%y %H:%M"),
}


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("chunked", [False, True])
def test_a_file_saved_another_way_is_not_misread(tmp_path, request, name, chunked):
    if chunked:
        request.getfixturevalue("small_chunks")
    batch = whole(written(tmp_path, VARIANTS[name]))
    assert columns(batch) == EXPECTED
    assert batch.offsets.tolist() == list(range(40))
    assert batch.times.tolist() == np.array(EXPECTED["time"], "M8[us]").astype(int).tolist()


def test_a_second_file_may_differ_in_case_order_and_spelling(tmp_path):
    second = "FLOW;Temp;DEVICE;time\n7;2,5;pump1;31.01.2024 10:00\n"
    found = columns(whole([written(tmp_path, CLEAN), written(tmp_path, second, "b.csv")], keep="DEVICE"))
    assert {name: values[-1] for name, values in found.items()} == {
        "time": datetime(2024, 1, 31, 10),
        "device": "pump1",
        "temp": 2.5,
        "flow": 7,
    }


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"2024-03-05 08:00:00,pump0,1", "3 cells"),
        (b"2024-03-05 08:00:00,pump0,1,2,3", "5 cells"),
        (b"time,device,temp,flow", "repeats the header"),
        (b'2024-03-05 08:00:00,pump0,1,"2', "quotes"),
        (b"2024-03-05 08:00:00,pomp\xe9,1,2", "--encoding"),
    ],
)
def test_a_bad_row_costs_only_itself_and_names_its_line(tmp_path, request, chunked, line, cause):
    if chunked:
        request.getfixturevalue("small_chunks")
    lines, rejects = ("Title\n" + CLEAN).encode().splitlines(), []
    path = written(tmp_path, b"\n".join([*lines[:20], b"", *lines[20:36], line, *lines[36:]]))
    batch = whole(path, rejects=rejects)
    assert columns(batch) == EXPECTED
    assert batch.offsets.tolist() == [*range(34), *range(35, 41)]
    [reject] = rejects
    assert (reject.file, reject.line, reject.offset) == (str(path), 38, 34)
    assert reject.original in (line, line.decode("latin-1"))
    assert cause in reject.cause
    with pytest.raises(InputError, match="line 38"):
        whole(path)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("name,a,b\n,-,-\nx,1,5\ny,2,3\n", 2),
        ("a,b\n1,5\n2,3\nEnd of report,\n", 4),
        ("a,b\nkg,m\n1,5\n2,3\n", 2),
        ("n,a,b\nx,1,5\ny,2,3\nTotal,3,8\n", 4),
    ],
)
def test_rows_of_units_and_totals_are_not_tuples(tmp_path, text, line):
    rejects = []
    found = columns(whole(written(tmp_path, text), rejects=rejects))
    assert [reject.line for reject in rejects] == [line]
    assert found["a"] == [1, 2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5,2\n3,4\n", {"0": [1.5, 3], "1": [2, 4]}),
        ("0,1\n3,4\n", {"0": [0, 3], "1": [1, 4]}),
        ("0,1\n3.5,4\n1,2\n", {"0": [3.5, 1], "1": [4, 2]}),
        ("1,5;2,5\n3,5;4\n", {"0": [1.5, 3.5], "1": [2.5, 4]}),
        ("1.0e+00 2.0e+00\n3.0e+00 4.0e+00\n", {"0": [1, 3], "1": [2, 4]}),
        ("0,1,2,3,4\n5,6,7,8,9\n", {"0": [0, 5], "1": [1, 6], "2": [2, 7], "3": [3, 8], "4": [4, 9]}),
        ("land,2019,2020,2021\nDE,5,1,3\n", {"land": ["DE"], "2019": [5], "2020": [1], "2021": [3]}),
        ("host,1min,4xx\na,1.5,2\nb,3,4\n", {"host": ["a", "b"], "1min": [1.5, 3], "4xx": [2, 4]}),
        ("a,5ms\nb,7ms\n", {"0": ["a", "b"], "1": [5, 7]}),
        ('n  x  y\n"a  b"  1  2\nc   3  4\n', {"n": ["a  b", "c"], "x": [1, 3], "y": [2, 4]}),
        ("7\n8\n", {"0": [7, 8]}),
        ("x\n7\n", {"x": [7]}),
        ("7,8\n", {"0": [7], "1": [8]}),
        ("NA,2\n3,\n", {"0": [None, 3], "1": [2, None]}),
        ("x,2019,2020\n1,2,3\n", {"x": [1], "2019": [2], "2020": [3]}),
        ('"x","y"\n"a",1,2\n"b",3,4\n', {"0": ["a", "b"], "x": [1, 3], "y": [2, 4]}),
        ("x,x,\n1,2,3\n", {"x": [1], "x.1": [2], "2": [3]}),
        ("zip,x\n01234,1\n98765,2\n", {"zip": ["01234", "98765"], "x": [1, 2]}),
        ("land,x\nNA,1\nDE,NA\n", {"land": ["NA", "DE"], "x": [1, None]}),
        ('v,x\n"[1, 2]",1\n"[3, 4.5]",2\n', {"v": [[1, 2], [3, 4.5]], "x": [1, 2]}),
    ],
)
def test_small_tables_get_the_right_header_and_values(tmp_path, text, expected):
    assert columns(whole(written(tmp_path, text))) == expected


@pytest.mark.parametrize(
    ("text", "remedy", "given", "first"),
    [
        ("when,x\n01/02/2024,1\n01/03/2024,2\n", "--date-order", {"date_order": "dmy"}, datetime(2024, 2, 1)),
        ("when,x\n24/01/30,1\n24/01/31,2\n", "--date-order", {"time_format": "%y/%m/%d"}, datetime(2024, 1, 30)),
        ('when,x\n"1,234",1\n"5,678",2\n', "--decimal", {"decimal": "."}, 1234),
        ("when;x\n1.234;1\n5.678;2\n", "--decimal", {"decimal": ","}, 1234),
        ("when,x\n5,1\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, 5),
    ],
)
def test_an_ambiguous_file_gets_a_message_whose_remedy_works(tmp_path, text, remedy, given, first):
    path = written(tmp_path, text)
    with pytest.raises(InputError, match=remedy):
        whole(path)
    assert columns(whole(path, **given))["when"][0] == first


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("line", "name", "stored"),
    [
        ("2024-03-05 08:00:00;pump0;#DIV/0!;2", "temp", "#DIV/0!"),
        ("2024-03-05 08:00:00;pump0;inf;2", "temp", np.inf),
        ("2024-02-30 08:00:00;pump0;1;2", "time", "2024-02-30 08:00:00"),
    ],
)
def test_a_cell_that_is_no_use_in_its_role_is_stored_and_counted(tmp_path, request, chunked, line, name, stored):
    if chunked:
        request.getfixturevalue("small_chunks")
    lines = VARIANTS["decimal commas"].splitlines()
    batch = whole(written(tmp_path, "\n".join([*lines[:36], line, *lines[36:]])))
    assert (batch.table[name][35].as_py(), batch.not_numbers()) == (stored, {name: 1})
    assert np.delete(batch.values[:, 0], 35).tolist() == EXPECTED["temp"]
    assert np.delete(batch.times, 35).tolist() == np.array(EXPECTED["time"], "M8[us]").astype(int).tolist()
    assert batch.times[35] == batch.times[34] if name == "time" else np.isnan(batch.values[35, 0])


def test_numbers_in_another_unit_are_stored_and_counted(tmp_path):
    sizes = [f"{at * 7 % 200} {'KB' if at % 20 else 'MB'}" for at in range(200)]
    batch = whole(written(tmp_path, "x,size\n" + "".join(f"1,{size}\n" for size in sizes)))
    assert (batch.table["size"].to_pylist(), batch.not_numbers()) == (sizes, {"size": 10})


def test_a_date_far_into_the_file_settles_the_order(tmp_path, small_chunks):
    text = "when,x\n" + "".join(f"4/{1 + at // 20}/2014 0:11:00,{at % 7}\n" for at in range(300))
    assert columns(whole(written(tmp_path, text)))["when"][20] == datetime(2014, 4, 2, 0, 11)


def test_dates_that_begin_after_many_empty_cells_show_their_order(tmp_path):
    text = "x,when\n" + "1.5,\n2.5,\n" * 60 + "1,01/02/2024\n2,13/02/2024\n"
    assert columns(whole(written(tmp_path, text)))["when"][-2:] == [datetime(2024, 2, 1), datetime(2024, 2, 13)]


def test_later_rows_that_outgrow_the_first_are_kept(tmp_path, small_chunks):
    lines = [f"{2**62 + at},{at % 5},{at % 7},{at % 2 + 80},a" for at in range(200)]
    batch = whole(written(tmp_path, "\n".join(["id,x,size,port,kind", *lines, "n7,0.5,0.25,http,b"])), keep="size")
    found = columns(batch)
    assert found["id"][-2:] == [str(2**62 + 199), "n7"]
    assert (found["x"][-1], found["size"][-2:], found["port"][-2:]) == (0.5, [3, 0.25], ["81", "http"])
    assert roles(batch.profile)["kind"] == "category"


def test_an_endless_line_is_rejected_and_reading_goes_on(tmp_path):
    rejects = []
    batch = whole(written(tmp_path, "x,note\n1,a\n3,c\n2," + "b" * 13_000_000 + "\n4,d\n"), rejects=rejects)
    assert columns(batch)["x"] == [1, 3, 4]
    assert [(reject.line, "MiB" in reject.cause) for reject in rejects] == [(4, True)]


def test_a_table_past_the_limit_of_columns_is_refused(tmp_path):
    with pytest.raises(InputError, match="50,000"):
        whole(written(tmp_path, ("1," * 60_000 + "1\n") * 2))


@given(st.lists(st.text('ab,;"\n é', max_size=8), min_size=1, max_size=20), st.integers(30, 200))
def test_quoted_text_survives_any_cut(tmp_path_factory, notes, size):
    notes, text = [f"<{note}>" for note in notes], io.StringIO()
    csv.writer(text).writerows([("x", "note", "y"), *((at, note, 1) for at, note in enumerate(notes))])
    with mock.patch.object(streams, "CHUNK_BYTES", size):
        batch = whole(written(tmp_path_factory.mktemp("cut"), text.getvalue()), keep="note")
    assert columns(batch)["note"] == notes


@pytest.mark.parametrize(("lines", "line"), [(12_000, "5,a,6\n"), (12_000, "words\n"), (3, "w" * 2_000_000 + "\n")])
@pytest.mark.parametrize("size", [1 << 14, 1 << 22])
def test_a_quoted_cell_past_the_limits_is_one_reject(tmp_path, monkeypatch, lines, line, size):
    monkeypatch.setattr(streams, "CHUNK_BYTES", size)
    rejects = []
    batch = whole(written(tmp_path, f'x,note,y\n1,"{line * lines}",2\n' + "3,b,4\n" * 5), rejects=rejects)
    assert (columns(batch)["x"], [reject.line for reject in rejects]) == ([3] * 5, [2])
    assert rejects[0].original == f'1,"{line * lines}",2'


@pytest.mark.parametrize("limit", [1 << 16, 1 << 25])
def test_a_stray_quote_in_a_long_file_costs_its_line(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1 << 14)
    for module in (rows, delimited):
        monkeypatch.setattr(module, "MAX_QUOTED_BYTES", limit)
    rejects = []
    batch = whole(written(tmp_path, 'x,note\n1,a\n2,"b\n' + "3,c\n" * 30_000), rejects=rejects)
    assert (len(batch), [reject.line for reject in rejects]) == (30_001, [3])


def test_a_file_that_ends_inside_quoted_text_has_one_reject(tmp_path):
    rejects = []
    assert len(whole(written(tmp_path, 'x,y,note\n1,2,a\n3,4,b\n5,6,"c\nd\ne'), rejects=rejects)) == 2
    assert [reject.original for reject in rejects] == ['5,6,"c\nd\ne']


def test_only_spaces_inside_quotes_are_part_of_a_cell(tmp_path):
    found = columns(whole(written(tmp_path, 'x,note\n 1 ," pad "\n" 2 ", bare \n3,\'=1\n')))
    assert found == {"x": [1, 2, 3], "note": [" pad ", "bare", "'=1"]}


NOTES = st.none() | st.text("'=+-1 0\t\r\n\",a", max_size=5) | st.sampled_from(["007", "1.10", "NA", "true", "Total"])


@effort(max_examples=80)
@given(st.lists(NOTES, min_size=1, max_size=6))
def test_an_export_is_read_back_as_it_was_written(tmp_path_factory, notes):
    table = pa.table({"=note": pa.array(notes, pa.string()), "x": np.arange(len(notes)) * 7 % 5 + 0.5})
    positions = dict.fromkeys(("partition", "offset", "row"), np.zeros(len(notes), int))
    exported = pa.table(columns_of(table) | positions)
    with (path := tmp_path_factory.mktemp("export") / "out.csv").open("wb") as file:
        write_csv(iter([exported]), whole(table).profile, file)
    assert whole(path).table.select(table.column_names).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [41, 42, 43, 1 << 22])
def test_line_breaks_inside_quotes_come_back_as_written(tmp_path, monkeypatch, end, size):
    monkeypatch.setattr(streams, "CHUNK_BYTES", size)
    notes, rejects = ["e", "f", "a\r\nb", "c\rd", "e\nf", "g\r\n", "\r\r\n\n"] * 3, []
    lines = ["x,note", *(f'{at % 3},"{note}"' for at, note in enumerate(notes)), "1,2,3"]
    assert columns(whole(written(tmp_path, end.join(lines)), rejects=rejects))["note"] == notes
    assert [(reject.line, reject.original) for reject in rejects] == [(44, "1,2,3")]


@pytest.mark.parametrize("gap", ["\t", ","])
@pytest.mark.parametrize("before", ["a", '5"'])
def test_quotes_that_end_before_their_cell_are_its_text(tmp_path, gap, before):
    cells = {before: before, '"Big" one': '"Big" one', '"a" 6"': '"a" 6"', '"b"c': '"b"c', '"d ""e""" ': 'd "e"'}
    text = f"x{gap}note{gap}y\n" + "".join(f"1{gap}{cell}{gap}\n" for cell in cells)
    found = columns(whole(written(tmp_path, text)))
    assert (found["note"], found["y"]) == (list(cells.values()), [None] * 5)
