"""Downloads and SIB-200, against a local server."""

import csv
import hashlib
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from htl import InputError, load_model
from htl.app import fit
from htl.app.main import main
from htl.data import Sib200, sib200
from htl.data.downloads import fetch
from htl.features.languages import check_language

from helpers import results

CONTENT = bytes(range(250)) * 4
WORDS = {"health": ("doctor", "daktari"), "sports": ("goal", "bao"), "travel": ("hotel", "safari")}
SIZES = {"train": range(30), "dev": range(30, 39), "test": range(39, 54)}


@pytest.fixture
def server():
    """Serves ``files``. It ends its next reply after ``cut`` bytes, and may ignore ``Range``."""
    state = SimpleNamespace(files={}, requests=[], cut=None, resumes=True)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.headers)
            if (content := state.files.get(self.path[1:])) is None:
                return self.send_error(404)
            wanted = state.resumes and re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
            if (start := int(wanted[1]) if wanted else 0) >= len(content):
                return self.send_error(416)
            self.send_response(206 if wanted else 200)
            if wanted:
                self.send_header(
                    "Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}"
                )
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            cut, state.cut = state.cut, None
            return self.wfile.write(content[start:][:cut])

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        yield state
        http.shutdown()


@pytest.mark.parametrize(
    ("resumes", "later", "ranges"),
    [
        (True, CONTENT[:300] + CONTENT[:700], [None, "bytes=300-"]),
        (False, CONTENT[::-1], [None, "bytes=300-"]),
        (True, CONTENT[:200], [None, "bytes=300-", None]),
    ],
    ids=["resumed", "range ignored", "range refused"],
)
def test_an_interrupted_download_goes_on(server, tmp_path, resumes, later, ranges):
    server.files, server.cut, server.resumes = {"a": CONTENT}, 300, resumes
    with pytest.raises(InputError, match="ended after 300 of 1,000 bytes; try again"):
        fetch(f"{server.url}/a", tmp_path / "a")
    assert not (tmp_path / "a").exists()
    server.files["a"] = later
    fetch(f"{server.url}/a", tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == later
    assert [headers["Range"] for headers in server.requests] == ranges
    assert all(headers["User-Agent"].startswith("htl/") for headers in server.requests)
    assert not list(tmp_path.glob(".*partial*"))


def mark(number):
    """A word that only this sentence and its translation hold."""
    return "zq" + "".join("bcdfghjklm"[int(digit)] for digit in str(number))


@pytest.fixture
def published(server):
    """Made-up files of two languages, on the server."""
    for side, language in enumerate(("eng_Latn", "swh_Latn")):
        for part, numbers in SIZES.items():
            topics = [(n, list(WORDS)[n % 3]) for n in numbers]
            rows = [f"{n}\t{topic}\t{WORDS[topic][side]} {mark(n)}.\n" for n, topic in topics]
            text = "".join(["index_id\tcategory\ttext\n", *rows])
            server.files[f"{language}/{part}.tsv"] = text.encode()
    return server


@pytest.fixture
def pinned(published, tmp_path, monkeypatch):
    english = {name: data for name, data in published.files.items() if name.startswith("eng")}
    lines = [f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in english.items()]
    (tmp_path / "sums").write_text("".join(lines))
    monkeypatch.setattr(sib200, "CHECKSUMS", tmp_path / "sums")
    return published


@pytest.fixture
def settings(pinned):
    return "data=sib200", "data.language=swh_Latn", "data.root=sib", f"+data.url={pinned.url}"


def read(server, folder, **options):
    data = Sib200(language="swh_Latn", root=folder, url=server.url, download=True, **options)
    return data.read()


def test_it_downloads_once_and_only_when_asked(command, settings, pinned):
    assert "data.download=true fetches" in command(main, *settings).err
    assert not pinned.requests
    assert command(main, *settings, "data.download=true", "hydra.run.dir=run").code == 0
    assert (results()["accuracy"], results()["orig_accuracy"]) == (1, None)
    assert command(main, *settings, "protocol.shots=2", "hydra.run.dir=run").code == 0
    assert results()["orig_accuracy"] > 0.9
    assert command(fit.main, *settings, "output=model.pt").code == 0
    assert load_model("model.pt").predict(["bao"]) == ["sports"]
    assert len(pinned.requests) == 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("data.language=german", "data.language must be a code of SIB-200"),
        ("data.language=eng_Latn", "other than the source's"),
        ("data.language=abc_Latn", "404: Not Found; check its name"),
        ("data.pairs=0", "reads a bridge, and data.pairs is 0"),
        ("method=orig", "protocol.shots"),
        ("protocol.shots=10", "a topic has 10 training sentences"),
        ("method=orig protocol.shots=1 data.pairs=5", "nothing in this command reads data.pairs"),
        ("protocol.repeats=3", "nothing in this command reads protocol.repeats"),
        ("features.words=9", "nothing in this command reads features.words"),
    ],
)
def test_bad_settings(command, settings, arguments, cause):
    assert cause in command(main, *settings, "data.download=true", *arguments.split()).err


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("eng_Latn", b"goal", b"gaol", "does not have the SHA-256"),
        ("swh_Latn", b"index_id\tcategory\ttext", b"<html>Log in</html>", "not the expected file"),
        ("swh_Latn", b"sports", b"michezo", "seven topics"),
        ("swh_Latn", b"40\t", b"39\t", "index_id 39 too"),
    ],
)
def test_a_wrong_download_is_not_kept(pinned, tmp_path, name, old, new, cause):
    pinned.files[f"{name}/test.tsv"] = pinned.files[f"{name}/test.tsv"].replace(old, new)
    with pytest.raises(InputError, match=cause):
        read(pinned, tmp_path)
    assert not list(tmp_path.glob(f"{name}/*test.tsv"))


def test_files_that_are_not_parallel_are_refused(pinned, tmp_path):
    pinned.files["swh_Latn/test.tsv"] += b"99\tsports\tbao\n"
    with pytest.raises(InputError, match="does not have the index_ids and topics of"):
        read(pinned, tmp_path)


@pytest.mark.parametrize("split", ["test", "dev"])
def test_no_tested_sentence_has_another_role(published, tmp_path, monkeypatch, split):
    """Even if a training file repeats one, by its number or by its wording in either language."""
    (tmp_path / "sums").touch()
    monkeypatch.setattr(sib200, "CHECKSUMS", tmp_path / "sums")
    first, second, third = SIZES[split][::3][:3]
    repeats = {
        "eng_Latn": [f"{first}\t{mark(first)}", f"90\tDoctor, {mark(second)}", "91\tnurse"],
        "swh_Latn": [f"{first}\t{mark(first)}", "90\tmuuguzi", f"91\tDaktari {mark(third)}!"],
    }
    for language, rows in repeats.items():
        added = "".join(row.replace("\t", "\thealth\t") + "\n" for row in rows)
        published.files[f"{language}/train.tsv"] += added.encode()
    records = read(published, tmp_path, split=split, pairs=20, shots=2)
    others = [records.source, records.bridge_source, records.bridge_target, records.unlabelled]
    seen = set(re.findall(r"\w+", str([others, records.target[: records.training]])))
    assert seen.isdisjoint({*map(mark, SIZES[split]), "nurse", "muuguzi"})
    assert [*map(len, others), records.training] == [30, 20, 20, 4 + 9 * (split == "test"), 6]
    assert len(records.target) - records.training == len(SIZES[split])
    assert Path(tmp_path, "swh_Latn/test.tsv").exists() == (split == "test")


def test_each_code_names_a_language_that_we_know():
    for name in sib200.LANGUAGES.values():
        check_language(name)
    languages = [Sib200(language=c).target_language for c in ("tur_Latn", "zho_Hans", "swh_Latn")]
    assert languages == ["turkish", "chinese", "none"]


def test_the_publishers_files_have_the_pinned_checksums(real_data, server, tmp_path):
    copy = Path(shutil.copytree(real_data / "sib200", tmp_path / "copy"))
    server.files = {p.relative_to(copy).as_posix(): p.read_bytes() for p in copy.glob("*/*.tsv")}
    assert set(server.files) == set(sib200.CHECKSUMS.read_text().split()[1::2])
    for language in ("deu_Latn", "jpn_Jpan", "tur_Latn", "zho_Hans"):
        records = Sib200(language=language, root=tmp_path, url=server.url, download=True).read()
        with (copy / language / "test.tsv").open(encoding="utf-8", newline="") as file:
            expected = [row["text"].strip() for row in csv.DictReader(file, delimiter="\t")]
        assert (records.target, len(records.source)) == (expected, 701)
