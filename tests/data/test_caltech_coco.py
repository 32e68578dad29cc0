"""Against a local server with small archives in the publishers' layouts."""

import hashlib
import json
import shutil
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from htl import InputError
from htl.data.downloads import Archive

from helpers import results

FOLDERS = {"checks": "105.horse", "dots": "145.motorbikes-101", "stripes": "250.zebra"}
WORDS = {"checks": "Horses", "dots": "motorcycle", "rings": "sofa", "stripes": "zebra"}


def captions(count):
    nouns = [noun for noun in WORDS.values() for _ in range(count // 4)]
    images = [{"id": n, "file_name": f"{n:03}.jpg"} for n in range(count)]
    texts = [{"image_id": n, "caption": f"A {noun} outside."} for n, noun in enumerate(nouns)]
    both = {"image_id": 0, "caption": "And a zebra."}
    return json.dumps({"images": images, "annotations": [*texts, both]})


@pytest.fixture(scope="module")
def published(toy_folder, tmp_path_factory):
    tree, served = tmp_path_factory.mktemp("tree"), tmp_path_factory.mktemp("served")
    caltech = tree / "256_ObjectCategories"
    for label, name in (FOLDERS | {"rings": "257.clutter"}).items():
        shutil.copytree(toy_folder / "target" / label, caltech / name)
    shutil.copytree(toy_folder / "target/rings", caltech / "105.horse/greg")
    (caltech / "250.zebra/RENAME2").write_text("#!/bin/sh")
    shutil.copytree(toy_folder / "bridge", tree / "val2017")
    (tree / "annotations").mkdir()
    for split, count in (("val", 160), ("train", 40)):
        (tree / f"annotations/captions_{split}2017.json").write_text(captions(count))
    for name, kind in ((caltech.name, "tar"), ("val2017", "zip"), ("annotations", "zip")):
        shutil.make_archive(served / name, kind, tree, name)
    return tree, served


@pytest.fixture
def server(published):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            if self.path != "/cut.zip":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Length", "100")
            self.end_headers()
            return self.wfile.write(b"PK")

        def log_message(self, *arguments):
            pass

    requests = []
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=published[1])) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{http.server_port}", requests
        http.shutdown()


@pytest.fixture
def caltech_coco(htl, server, published):
    md5 = hashlib.md5((published[1] / "256_ObjectCategories.tar").read_bytes()).hexdigest()
    return partial(
        htl,
        "data=caltech_coco",
        "data.classes=[horse,motorbikes,zebra]",
        f"data.caltech.url={server[0]}/256_ObjectCategories.tar",
        f"data.caltech.md5='{md5}'",
        f"data.coco_images.url={server[0]}/val2017.zip",
        f"data.coco_captions.url={server[0]}/annotations.zip",
    )


def test_it_downloads_once_and_only_when_asked(caltech_coco, server):
    assert "data.download=true fetches" in caltech_coco("data.root=here").err
    outcome = caltech_coco("data.root=here", "data.download=true", "method=tlrisk")
    assert "90 target instances in 3 classes, 160 bridge rows, 29 source" in outcome.out
    assert results()["accuracy"] > 0.7
    assert caltech_coco("data.root=here", "data.download=true", "method=htlic").code == 0
    assert len(server[1]) == 3


def test_an_existing_copy_needs_no_request(caltech_coco, server, published):
    assert caltech_coco(f"data.root={published[0]}").code == 0
    assert not server[1]


def test_caltechs_own_layout_is_read_as_photos(htl, published):
    htl("data=photos", f"data.target={published[0] / '256_ObjectCategories'}", "method=orig")
    assert set().union(*results()["tasks"]) == {"horse", "motorbikes", "zebra"}


@pytest.mark.parametrize(
    ("name", "md5", "cause"),
    [
        ("val2017.zip", "0" * 32, "published checksum"),
        ("gone.zip", None, "404"),
        ("cut.zip", None, "ended after 2 of 100 bytes"),
        ("annotations.zip", None, "holds no folder val2017"),
    ],
)
def test_a_bad_download_leaves_no_folder(server, tmp_path, name, md5, cause):
    with pytest.raises(InputError, match=cause):
        Archive(f"{server[0]}/{name}", "val2017", md5).unpacked(tmp_path, download=True)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(Path(__file__), "../escaped")
    with pytest.raises(InputError, match="cannot unpack"):
        Archive("a.tar", "a").unpacked(tmp_path, download=False)
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_link_out_of_an_archive_is_refused(tmp_path, kind):
    (outside := tmp_path / "outside").mkdir()
    link = tarfile.TarInfo("a/link")
    link.type, link.linkname = kind, str(outside)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(link)
        archive.add(Path(__file__), "a/link/escaped")
    with pytest.raises(InputError, match="'a/link' is not a file within it"):
        Archive("a.tar", "a").unpacked(tmp_path, download=False)
    assert not list(outside.iterdir())


def test_a_tar_file_is_unpacked_by_a_python_without_filters(tmp_path, monkeypatch):
    for name in ("extract", "extractall"):
        monkeypatch.delattr(tarfile.TarFile, name)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(Path(__file__), "a/b/c")
    folder = Archive("a.tar", "a").unpacked(tmp_path, download=False)
    assert (folder / "b/c").read_bytes() == Path(__file__).read_bytes()
