import csv
import gzip
import io
import json
import random
import shutil

import pyarrow
import pyarrow.parquet
import pytest

from htl import InputError
from htl.data import Photos, Texts, formats
from htl.data.tables import Table

from helpers import results, write_texts

PIECES = [
    "NA",
    "001",
    "null",
    "1e5",
    "Bär",
    "犬",
    "a b",
    ",",
    ";",
    '"',
    "'",
    "\\",
    "#",
    "=",
    "|",
    "x\ny",
]


def values(path, *columns, **options):
    return [row for _, row in Table(path, options).rows(*columns, may_be_empty=columns)]


def random_rows(rng):
    def text():
        return "".join(rng.choices(PIECES, k=rng.randint(1, 4)))

    return [[rng.choice(PIECES[:7]), text()] for _ in range(rng.randint(1, 40))]


def as_csv(rows, rng):
    text, order = io.StringIO(), rng.choice([1, -1])
    dialect = {"delimiter": rng.choice(",;\t"), "lineterminator": rng.choice(["\n", "\r\n"])}
    writer = csv.writer(text, quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), **dialect)
    header = [rng.choice([str.lower, str.upper, str.title])(name) for name in ("label", "text")]
    writer.writerows(rng.choice([[], [["An export"], []]]))
    for row in [header, *rows]:
        writer.writerows([row[::order], *rng.choice([[], [], [[]], [["", ""]]])])
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


def as_json_lines(rows, rng):
    lines = (
        json.dumps({"Text": t, "n": 1, "label": k}, ensure_ascii=rng.random() < 0.5)
        for k, t in rows
    )
    return rng.choice(["\n", "\r\n\n"]).join(lines).encode()


def as_json(rows, rng):
    return json.dumps([{"label": label, "text": text} for label, text in rows]).encode()


def as_parquet(rows, rng):
    labels, texts = zip(*rows, strict=True)
    pyarrow.parquet.write_table(
        pyarrow.table({"LABEL": labels, "text": texts}), file := io.BytesIO()
    )
    return file.getvalue()


WRITERS = {
    ".csv": as_csv,
    ".tsv": as_csv,
    ".jsonl": as_json_lines,
    ".json": as_json,
    ".parquet": as_parquet,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_any_rows_come_back_however_they_are_saved(tmp_path, suffix):
    for seed in range(100):
        rows = random_rows(rng := random.Random(seed))
        content, path = WRITERS[suffix](rows, rng), tmp_path / f"a{suffix}{'.gz' * (seed % 2)}"
        path.write_bytes(gzip.compress(content) if seed % 2 else content)
        assert values(path, "label", "text") == rows, seed


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, suffix):
    causes = []
    for seed in range(150):
        content = bytearray(WRITERS[suffix](random_rows(rng := random.Random(seed)), rng))
        for _ in range(3):
            content[rng.randrange(len(content))] = rng.choice(b'\0\n",{\xff')
        (path := tmp_path / f"a{suffix}").write_bytes(content[: rng.choice([None, -3])])
        try:
            values(path, "label", "text")
        except InputError as error:
            causes.append(str(error))
    assert len(causes) > 30
    assert all(path.name in cause for cause in causes)


def test_columns_by_name_and_by_number(tmp_path):
    (path := tmp_path / "a.csv").write_text("Topic,title,body\n7,a,b\n")
    assert values(path, "label", "text", label="topic", text=["title", "body"]) == [["7", "a b"]]
    path.write_text("x;'one; it''s \"so\"'\ny;two, three\n")
    assert values(path, "label", "text", label=1, text=2) == [
        ["x", 'one; it\'s "so"'],
        ["y", "two, three"],
    ]


def test_single_quotes_may_first_come_late(tmp_path):
    (path := tmp_path / "a.csv").write_text("x;plain\n" * 40 + "y;'it''s one; two'\n")
    assert values(path, "label", "text", label=1, text=2)[39:] == [
        ["x", "plain"],
        ["y", "it's one; two"],
    ]


def test_a_first_row_may_start_with_a_hashtag(tmp_path):
    (path := tmp_path / "a.csv").write_text("# label, text\n#cats,purr\ndogs,bark\n")
    assert values(path, "label", "text", label=1, text=2) == [["#cats", "purr"], ["dogs", "bark"]]


def test_a_stray_quote_in_tab_separated_text_swallows_no_rows(tmp_path):
    (path := tmp_path / "a.tsv").write_text('label\ttext\na\t"Hello\nb\tmiddle\nc\tbye"\n')
    with pytest.raises(InputError, match="quote=none"):
        values(path, "label", "text")
    assert len(values(path, "label", "text", quote="none")) == 3


def test_a_folder_of_texts_is_found_under_the_roles_name(tmp_path):
    expected = Texts(root=write_texts(tmp_path), target_language="german").read(())
    (tmp_path / "target.csv").unlink()
    for number, (text, label) in enumerate(zip(expected.target, expected.labels, strict=True)):
        (folder := tmp_path / "Target" / expected.classes[label]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(text, "utf-16")
        (folder / ".DS_Store").write_bytes(b"\xff")
    assert (
        Texts(root=tmp_path, target_language="german").read(()).fingerprint == expected.fingerprint
    )


@pytest.mark.parametrize(
    ("content", "options", "weights"),
    [
        ("dog Hund\ncat Katze\n", {}, None),
        ("# a list\ndog\tHund (m)\t3\ncat\tKatze[Noun]\n", {}, [3, 1]),
        ("# mine\tv1\n\ndog\tHund {m}\tnoun\t\ncat\tKatze {f}\t\t[zool.]\n", {}, None),
        (
            "# mine\tv1\n#2020\n\ndog\tHund {m}\tnoun\t\ncat\tKatze {f}\t\t[zool.]\n",
            {"source": 1, "target": 2},
            None,
        ),
        ("source;target;weight\ndog;Hund;0,125\ncat;Katze;2,5", {}, [0.125, 2.5]),
        ('"dog"\t"Hund"\t"3"\n"cat"\t"Katze"\t"1"', {}, [3, 1]),
        ("Hund dog\nKatze cat", {"swap": True}, None),
        ("# Ding\nHund {m} (Tier; alt) | Katze {f} :: dog | cat [zool.]", {}, None),
        ("Target\tSource\tweight\nHund\tdog\t0.5\nKatze\tcat\t2", {}, [0.5, 2]),
    ],
)
def test_dictionaries(tmp_path, content, options, weights):
    (path := write_texts(tmp_path) / "words.txt").write_text(content)
    data = Texts(root=tmp_path, bridge=path, target_language="german", options={"bridge": options})
    records = data.read({"bridge"})
    assert [word.strip() for word in records.bridge_source + records.bridge_target] == [
        "dog",
        "cat",
        "Hund",
        "Katze",
    ]
    assert records.bridge_weights == weights


def test_a_dictionarys_weights_decide_a_translation(htl, tmp_path):
    def accuracy(weight):
        rows = [
            "ball,Ball,1",
            f"ball,Rechner,{weight}",
            "computer,Rechner,1",
            f"computer,Ball,{weight}",
        ]
        write_texts(tmp_path, bridge="\n".join(["source,target,weight", *rows]))
        htl(
            "data=text",
            "data.root=.",
            "data.target_language=german",
            "method=tlrisk",
            "protocol.shots=0",
        )
        return results()["accuracy"]

    assert accuracy(0.1) > 0.6 > 0.4 > accuracy(10)


def test_tables_of_images_and_every_caption_format_give_the_same_records(toy_folder, tmp_path):
    expected = Photos(root=toy_folder).read({"bridge"})
    rows = [
        (p.path.name, text)
        for p, text in zip(expected.bridge_target, expected.bridge_source, strict=True)
    ]
    halves = [(name, half) for name, text in rows for half in text.split(" ", 1)]
    coco = {
        "images": [{"id": name, "file_name": name} for name, _ in rows],
        "annotations": [{"image_id": name, "caption": text} for name, text in halves],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    karpathy = [
        {"filename": name, "sentences": [{"raw": half} for half in text.split(" ", 1)]}
        for name, text in rows
    ]
    (tmp_path / "karpathy.json").write_text(json.dumps({"images": karpathy}))
    (tmp_path / "tokens.txt").write_text("".join(f"{name}#0\t{text}\n" for name, text in halves))
    listed = [f"{p.path.parent.name}\\{p.path.name};{p.path.parent.name}" for p in expected.target]
    (tmp_path / "labels.csv").write_text("\n".join(["file;class", *listed]))
    options = {
        "bridge": {"images": toy_folder / "bridge"},
        "target": {"images": toy_folder / "target", "image": "file", "label": "class"},
    }
    for name in ("coco.json", "karpathy.json", "tokens.txt"):
        data = Photos(
            root=toy_folder, target=tmp_path / "labels.csv", bridge=tmp_path / name, options=options
        )
        assert data.read({"bridge"}).fingerprint == expected.fingerprint


def test_unreadable_images_are_skipped_on_request_and_counted(htl, toy_folder, tmp_path):
    folder = shutil.copytree(toy_folder, tmp_path / "photos")
    (folder / "target/dots/00.jpg").write_bytes((folder / "target/dots/00.jpg").read_bytes()[:900])
    (folder / "bridge/000.jpg").unlink()
    outcome = htl("data=photos", "data.root=photos", "data.skip_unreadable=true")
    assert "119 target instances in 4 classes, 159 bridge rows" in outcome.out
    assert results()["left_out"]["images that cannot be read"] == 2


def test_an_oversized_document_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_MAX_JSON_CHARACTERS", 100)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b" " * 101))
    with pytest.raises(InputError, match="over the limit"):
        values(tmp_path / "a.json.gz", "text")


@pytest.mark.parametrize(
    ("name", "columns", "options", "first"),
    [
        ("agnews-no-header.csv", "label text", {"label": 1, "text": [2, 3]}, ["3", "Fears for"]),
        (
            "10kgnad-semicolons.csv",
            "label text",
            {"label": 1, "text": 2},
            ["Wirtschaft", "Die Gew"],
        ),
        ("Flickr8k.token.txt", "image text", {}, ["1000268201_693b08cb0e.jpg", "A child"]),
        ("idp-latin1.txt", "source target", {"encoding": "latin1"}, ["a", "ein"]),
    ],
)
def test_publishers_files_give_a_row_for_each_line(real_data, name, columns, options, first):
    rows = values(path := real_data / "formats" / name, *columns.split(), **options)
    assert len(rows) == sum(
        bool(line.strip()) and line[:1] != b"#" for line in path.read_bytes().splitlines()
    )
    assert all(value.startswith(start) for value, start in zip(rows[0], first, strict=True))


def test_publishers_coco_and_ding(real_data):
    assert len(values(real_data / "formats/coco-captions.json", "image", "text")) == 20
    assert ["Aal in Gelee", "Jellied Eel"] in values(
        real_data / "formats/ding-de-en.txt", "source", "target"
    )
