import gzip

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
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        "My export\n\n" + CLEAN + ",\n  \n",
        "sep=;\nLabel ;TEXT;\nNA;Tor, Führung;\n 001 ;zwei;",
        "id\ttext\tlabel\n1\tTor, Führung\tNA\n2\tzwei\t001\n",
        'label, text\nNA, "Tor, Führung"\n\n001, zwei',
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    assert read(tmp_path / "a.csv", content) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "latin1"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    with pytest.raises(InputError, match=r"not utf-8 text.*data\.encoding"):
        read(tmp_path / "a.csv", CLEAN.encode(encoding))
    assert read(tmp_path / "a.csv", CLEAN.encode(encoding), encoding=encoding) == EXPECTED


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
        ("a.jsonl", '{"label": "a"}', "there is no 'text'"),
        ("a.jsonl", '{"label": "a", "text": {}}', "must hold text"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "cannot read"),
    ],
)
def test_a_bad_table_names_its_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name, content)


def test_a_long_text_is_read_and_an_endless_line_refused(tmp_path):
    assert len(read(tmp_path / "a.csv", "label,text\na," + "x" * 10**6)[0][1]) == 10**6
    with pytest.raises(InputError, match="over the limit"):
        read(tmp_path / "a.csv.gz", gzip.compress(b"x" * (files.MAX_CHARACTERS + 5), 1))
