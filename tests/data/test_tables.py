import bz2
import gzip
import io
import pickle
import zipfile

import pytest

from htl import InputError
from htl.data import files
from htl.data.tables import Table

EXPECTED = [["NA", "Tor, Führung"], ["001", "zwei"]]
CLEAN = 'label,text\nNA,"Tor, Führung"\n001,zwei\n'


def read(path, content, **options):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [values for _, values in Table(path, options).rows("label", "text")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-32"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        "My export\n\n" + CLEAN + ",\n  \n",
        "sep=;\nLabel ;TEXT;\nNA;Tor, Führung;\n 001 ;zwei;",
        "id\ttext\tlabel\n1\tTor, Führung\tNA\n2\tzwei\t001\n",
        'label, text\nNA, "Tor, Führung"\n\n001, zwei',
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    assert read(tmp_path / "a.csv", content) == EXPECTED


@pytest.mark.parametrize(
    "encoding", ["cp1252", "latin1", "latin-1", "cp850", "mac_roman", "utf-16-le", "utf-32-be"]
)
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    with pytest.raises(InputError, match=r"not utf-8 text.*data\.encoding"):
        read(tmp_path / "a.csv", CLEAN.encode(encoding))
    assert read(tmp_path / "a.csv", CLEAN.encode(encoding), encoding=encoding) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp932", "shift_jis", "windows-31j"])
def test_japanese_windows_text_by_any_of_its_names(tmp_path, encoding):
    content = "label,text\n犬,①散歩".encode("cp932")
    assert read(tmp_path / "a.csv", content, encoding=encoding) == [["犬", "①散歩"]]


@pytest.mark.parametrize("encoding", ["klingon", "base64", "replacement", ""])
def test_what_is_no_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(InputError, match="is unknown"):
        Table(tmp_path, {"encoding": encoding})


def zipped(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(member), CLEAN)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", zipped("[Content_Types].xml"), "is a workbook.*save it as CSV"),
        ("a.csv", zipped("[Content_Types].xml"), "is an office file.*save the sheet as CSV"),
        ("a.csv.zip", zipped("a.csv"), "is an archive.*unpack it"),
        ("a.csv.bz2", bz2.compress(CLEAN.encode()), "bzip2"),
        ("a.csv", gzip.compress(CLEAN.encode(), mtime=0), "end its name in .gz"),
        ("a.csv.gz", CLEAN, "not what its name says"),
        ("a.pkl", pickle.dumps(EXPECTED), "is a pickle"),
        ("a.review", '<?xml version="1.0"?>\n<items/>', "is XML.*word list"),
        ("a.tei", "<entry>a b</entry>", "is XML"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.parquet", CLEAN, "is not a Parquet file; download or write it again$"),
        ("a.json", '{"dog": "Hund"}', "must be a list of rows.*sentences$"),
        ("a.json", '{"images": [{"id": 1}], "annotations": [{"bbox": []}]}', "have a caption"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name, content)


@pytest.mark.parametrize("name", ["a.json", "a.txt"])
def test_json_lines_under_another_name(tmp_path, name):
    lines = '{"label": "NA", "text": "Tor, Führung"}\n{"text": "zwei", "label": "001"}'
    assert read(tmp_path / name, lines) == EXPECTED


def test_gzipped_json_lines(tmp_path):
    lines = '{"label": "NA", "text": "Tor, F\\u00fchrung"}\n\n{"text": "zwei", "label": "001"}'
    assert read(tmp_path / "a.JSONL.gz", gzip.compress(lines.encode())) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "it is empty"),
        ("a.csv", "label,text\n", "has no rows"),
        ("a.csv", "class,text\na,b", "needs a header with the columns 'label', 'text'"),
        ("a.csv", "label,text,text\na,b,c", "'text' twice"),
        ("a.csv", "label,text\na,b\nc,d,e", "line 3: 3 fields"),
        ("a.csv", 'label,text\na,"b\nc,d\n', "line 2: bad quoting"),
        ("a.csv", "label,text\n,b", "line 2: the label is empty"),
        ("a.jsonl", '{"label": "a", "text": "b"},', "line 1: not one JSON object"),
        ("a.jsonl", '{"label": NaN, "text": "b"}', "the label is empty"),
        ("a.jsonl", '{"label": "a"}', "there is no 'text'"),
        ("a.jsonl", '{"label": "a", "text": {}}', "must hold text"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot read"),
    ],
)
def test_a_bad_table_names_its_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name, content)


def test_a_long_text_is_read_and_an_endless_line_refused(tmp_path):
    assert len(read(tmp_path / "a.csv", "label,text\na," + "x" * 10**6)[0][1]) == 10**6
    with pytest.raises(InputError, match="over the limit"):
        read(tmp_path / "a.csv.gz", gzip.compress(b"x" * (files.MAX_CHARACTERS + 5), 1, mtime=0))


def test_an_empty_value_in_a_single_column_is_a_row(tmp_path):
    (path := tmp_path / "texts.csv").write_text('text\ngoal\n""\n\nshares\n')
    rows = Table(path).rows("text", may_be_empty=["text"])
    assert [text for _, (text,) in rows] == ["goal", "", "shares"]
