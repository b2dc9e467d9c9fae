"""Data sets by name, from a server of our own on the loopback address."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from searcheval.errors import InputError
from searcheval.store.settings import load_settings
from searcheval.study.verify import recorded_settings
from searcheval.tasks.proofs.proof_sets import problem_splits, proof_splits
from searcheval.tasks.proofs.public_data import DATA_SETS, DataSet

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    servers = []

    def serve(folder):
        servers.append(
            own := ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
        )
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SEARCHEVAL_DATA_MIRROR", f"http://127.0.0.1:{own.server_port}")
        return own

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SEARCHEVAL_DATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.slow
@pytest.mark.skipif(not DATA.exists(), reason="this needs the data sets, in ../shared/data")
def test_the_real_files_pass_their_checksums_and_are_credited(mirror):
    mirror(DATA)
    data = load_settings(data=["proofwriter", "gsm8k"]).data
    assert "Tafjord" in (found := proof_splits(data, (4, 4, 4), 0, held_back=True)).source and not found.generated
    assert "Cobbe" in problem_splits(data, 8, 0, 5).source
    usual = proof_splits(data, (1000, 200, 400), 0)
    assert not {proof.group for proof in found.test} & {p.group for p in (*usual.train, *usual.dev, *usual.test)}


def test_a_file_is_checked_and_kept_and_offline_says_what_to_do(mirror, monkeypatch, tmp_path):
    (served := tmp_path / "served" / "gsm8k" / "test.jsonl").parent.mkdir(parents=True)
    right = b'{"question": "What is 1 and 2?", "answer": "1 + 2 = <<1+2=3>>3\\n#### 3"}'
    files = [("test.jsonl", "test.jsonl", hashlib.sha256(right).hexdigest())]
    monkeypatch.setitem(DATA_SETS, "gsm8k", DataSet("By someone.", "", files))
    server, kept = mirror(served.parents[1]), tmp_path / "cache" / "gsm8k" / "test.jsonl"
    served.write_text("wrong")
    with pytest.raises(InputError, match="checksum is wrong"):
        load_settings(data="gsm8k")
    assert not kept.exists()
    served.write_bytes(right)
    assert load_settings(data="gsm8k").data == (kept.parent,)
    server.shutdown()
    server.server_close()
    manifest = {"settings": load_settings(data="gsm8k").recorded(), "model": {}, "chapters": {}}
    assert recorded_settings(manifest, {}).data == (kept.parent,)  # verify finds it by name
    assert load_settings(data="GSM8K").data == (kept.parent,)
    kept.write_text("damaged")
    with pytest.raises(InputError, match="offline.*save it as .*test.jsonl"):
        load_settings(data="gsm8k")
    (tmp_path / "gsm8k").mkdir()  # a folder of the user's comes first
    assert load_settings(data="gsm8k").data == (tmp_path / "gsm8k",)
