"""Data sets by name. Every test points BRINK_MIRROR at a server of its own, on loopback."""

import functools
import gzip
import hashlib
import http.server
import shutil
import threading
import types

import numpy as np
import pytest
import scipy.io

from brink_jax import InputError, load_dataset
from brink_jax._formats.data import download, named
from tests.brink_jax.test_data_arrays import ARCHIVE, COLOUR, GREY, LABELS, SVHN, idx, written

IDX = {
    "t10k-images-idx3-ubyte.gz": gzip.compress(idx(GREY[..., 0])),
    "t10k-labels-idx1-ubyte.gz": gzip.compress(idx(LABELS)),
}
FILES = {
    "mnist": IDX,
    "fashion-mnist": IDX,
    "cifar10": {"cifar-10-binary.tar.gz": ARCHIVE},
    "svhn": {"test_32x32.mat": written(scipy.io.savemat, SVHN)},
}


@pytest.fixture(autouse=True)
def requests(tmp_path, monkeypatch):
    """The paths that were asked of a server of tmp_path/served."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        monkeypatch.setenv("BRINK_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("BRINK_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("pooch.core.time", types.SimpleNamespace(sleep=lambda _: None))
        yield asked
        server.shutdown()
        thread.join()


def serve(folder, name):
    (folder / "served" / name).mkdir(parents=True)
    for file, content in FILES[name].items():
        (folder / "served" / name / file).write_bytes(content)


@pytest.mark.parametrize("name", FILES)
def test_a_name_is_downloaded_once(tmp_path, monkeypatch, requests, name):
    serve(tmp_path, name)
    for file in named.PUBLISHED[name].splits["test"]:
        md5 = hashlib.md5(FILES[name][file]).hexdigest()
        monkeypatch.setitem(named.PUBLISHED[name].splits["test"], file, md5)
    for _ in range(2):
        data = load_dataset(f"{name}:test")
        np.testing.assert_array_equal(data.x, GREY if "mnist" in name else COLOUR)
        np.testing.assert_array_equal(data.y, LABELS)
    assert requests == [f"/{name}/{file}" for file in FILES[name]]


def test_a_failed_download_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match=r"could not download .*404"):
        load_dataset("mnist:test")
    serve(tmp_path, "mnist")
    with pytest.raises(InputError, match="MD5 hash of downloaded file"):
        load_dataset("mnist:test")
    assert list((tmp_path / "cache/mnist").iterdir()) == []


def test_a_download_outlasts_a_dead_address_a_busy_server_and_a_cut(tmp_path):
    """The server answers a range only in part, as it may."""
    content, asked = np.random.default_rng(0).bytes(2500), []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/gone":
                return self.send_error(404)
            asked.append(self.path)
            if len(asked) == 1:
                return self.send_error(503)
            body = content[:1000] if "Range" in self.headers else content
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body[:500] if len(asked) == 2 else body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/{name}" for name in ("gone", "file")]
        download.download(urls, tmp_path / "cache/set/file", hashlib.md5(content).hexdigest())
        server.shutdown()
    assert len(asked) == 3
    assert [file.read_bytes() for file in (tmp_path / "cache/set").iterdir()] == [content]


def test_another_file_in_the_cache_is_refused_and_kept(tmp_path, requests):
    serve(tmp_path, "mnist")
    shutil.copytree(tmp_path / "served", tmp_path / "cache")
    with pytest.raises(InputError, match="not the published file"):
        load_dataset("mnist:test")
    assert {file.name: file.read_bytes() for file in (tmp_path / "cache/mnist").iterdir()} == IDX
    assert requests == []


def test_the_published_mnist_passes_its_checksums(shared, tmp_path, monkeypatch, requests):
    (tmp_path / "cache/mnist").mkdir(parents=True)
    for file in IDX:
        again = gzip.compress(gzip.decompress((shared / "data/mnist" / file).read_bytes()), 1)
        (tmp_path / "cache/mnist" / file).write_bytes(again)
    assert load_dataset("mnist:test").y[:4].tolist() == [7, 2, 1, 0]
    monkeypatch.setenv("BRINK_DATA", str(shared / "data"))
    assert load_dataset("mnist:train").x.shape == (60_000, 28, 28, 1)
    eran = load_dataset(shared / "verification/images/mnist_test.csv")
    np.testing.assert_array_equal(load_dataset("mnist:test").x[:100], eran.x)
    assert requests == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("mnist", "mnist:train or mnist:test"),
        ("mnist:val", "which part"),
        ("minst:test", "no such"),
    ],
)
def test_an_unknown_name_or_part_is_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(source)
