"""What goes wrong around a run gets one line: an interrupt, a full disk, a second run, and damaged files."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from searcheval.errors import InputError
from searcheval.store.folder import RunFolder
from searcheval.study.chapters import INDEX, execute, verdict_lines
from searcheval.study.cli import app as cli
from searcheval.study.collection import reference_folder
from searcheval.study.kernel import shared_kernel
from searcheval.study.publish import book
from searcheval.study.publish.export import export_figures
from searcheval.study.publish.from_tables import executed

PROGRAM = Path(sys.executable).with_name("searcheval")
SMALL = ["--model", "control", "--profile", "smoke", "--topology", "line", "--chapters", "rsa", "--no-render"]
FULL = Path("/dev/full")
needs_full_disk = pytest.mark.skipif(not FULL.exists(), reason="this system has no device that is always full")
RESUME = "run the same command again to resume"


def call(*words, **options):
    options = {"stdout": subprocess.PIPE} | options
    return subprocess.run([PROGRAM, *map(str, words)], stderr=subprocess.PIPE, text=True, check=False, **options)


def assert_one_line(done, *words):
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
    assert all(word in done.stderr.splitlines()[-1] for word in words), done.stderr


@contextmanager
def under_way(tmp_path, *words):
    """A command that has stored its first trial."""
    words = [PROGRAM, *words, *SMALL, "--set", "long_graphs=200", "--out", tmp_path / "out"]
    heed = partial(
        signal.signal, signal.SIGINT, signal.SIG_DFL
    )  # a shell's background job ignores it, and so would this
    with subprocess.Popen(words, start_new_session=True, preexec_fn=heed, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not any(tmp_path.glob("store/*/*.safetensors")):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.05)
            yield process, words[1:]
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("words", "stop"), [("run", signal.SIGINT), ("run", signal.SIGTERM), ("sweep --workers 1", signal.SIGINT)]
)
def test_a_run_keeps_a_second_out_of_its_folder_and_says_how_to_resume_when_stopped(words, stop, tmp_path):
    with under_way(tmp_path, *words.split()) as (process, again):
        os.killpg(process.pid, signal.SIGSTOP)  # so that it cannot finish meanwhile
        second = call(*again, timeout=300)
        os.killpg(process.pid, signal.SIGCONT)
        os.killpg(process.pid, stop)
        told = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and "Traceback" not in told and RESUME in told.splitlines()[-1], told
    assert_one_line(second, "another run is writing to", "--out")
    with RunFolder(tmp_path / "out").held():
        pass


@needs_full_disk
def test_a_full_disk_under_a_run_or_under_the_output(tmp_path):
    (draft := tmp_path / "out" / "unfinished" / "model-control.ipynb").parent.mkdir(parents=True)
    draft.symlink_to(FULL)
    assert_one_line(call("run", *SMALL, "--chapters", "control", "--out", tmp_path / "out"), "No space left", RESUME)
    with FULL.open("w") as full:
        assert_one_line(call("graph", "-", input="A,B", stdout=full), "No space left")


@needs_full_disk
def test_a_full_disk_inside_a_chapter_or_quarto(tmp_path, monkeypatch, capsys):
    (tmp_path / "nbs").mkdir()
    cell = nbformat.v4.new_code_cell(f"import pathlib; pathlib.Path('{FULL}').write_text('x')")
    cell.metadata["tags"] = ["parameters"]
    kernelspec = {"name": "python3", "language": "python", "display_name": "Python 3"}
    notebook = nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": kernelspec})
    nbformat.write(notebook, tmp_path / "nbs" / "index.ipynb")
    monkeypatch.setattr("searcheval.study.chapters.book_root", lambda: tmp_path)
    with shared_kernel() as kernel, pytest.raises(InputError, match="No space left"):
        execute(INDEX, RunFolder(tmp_path / "out"), {}, kernel)

    def quarto_fails():
        raise RuntimeError("Quarto failed:\nERROR: No space left on device (os error 28)\n\nStack trace:\n  at write")

    monkeypatch.setattr(cli, "app", quarto_fails)
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert capsys.readouterr().err.endswith(f"searcheval: No space left on device; free some space, and {RESUME}\n")


@pytest.fixture
def copied(tmp_path):
    return Path(shutil.copytree(reference_folder() / "control", tmp_path / "runs" / "control"))


@pytest.mark.parametrize("text", ['{"cells": [{"cell_ty', "", "[]", '{"nbformat": 4, "cells": [{}]}', "\xff"])
@pytest.mark.parametrize("whole", [True, False], ids=["all pages", "some pages"])
def test_a_damaged_notebook_is_named(copied, tmp_path, text, whole):
    manifest = json.loads((copied / "manifest.json").read_text())
    (copied / "manifest.json").write_text(json.dumps(manifest | {"chapters": {"rsa": manifest["chapters"]["rsa"]}}))
    (copied / "notebooks" / "traversal").mkdir(parents=True)
    for page in ("traversal/rsa", "index")[: 1 + whole]:
        (copied / "notebooks" / f"{page}.ipynb").write_bytes(text.encode("latin-1"))
    named = f"{copied}/notebooks/.*ipynb is damaged; delete it"
    with pytest.raises(InputError, match=named), executed(copied) as folder:
        book.lay_out(folder, tmp_path)
    with pytest.raises(InputError, match=named):
        export_figures(copied, tmp_path, ["svg"])


DAMAGE = {
    "no chapters": lambda manifest: manifest.pop("chapters"),
    "no settings": lambda manifest: manifest.pop("settings"),
    "no model": lambda manifest: manifest.update(model=None),
    "a list of chapters": lambda manifest: manifest.update(chapters=["rsa"]),
    "no tables": lambda manifest: manifest["chapters"]["rsa"].pop("tables"),
    "a number for tables": lambda manifest: manifest["chapters"]["rsa"].update(tables=3),
    "text for a size": lambda manifest: manifest["settings"].update(graphs="many"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_every_command_names_a_damaged_manifest(copied, command, tmp_path, damage):
    manifest = json.loads((copied / "manifest.json").read_text())
    DAMAGE[damage](manifest)
    (copied / "manifest.json").write_text(json.dumps(manifest))
    exports = [("export", folder, "--figures", "none") for folder in (copied, copied.parent)]
    for words in (*exports, ("verify", copied), ("run", *SMALL, "--out", copied)):
        with pytest.raises(InputError, match="manifest.json is damaged"):
            command(*words)
    with pytest.raises(InputError, match="manifest.json is damaged"), executed(copied):
        pass


@pytest.mark.parametrize(("part", "key"), [("model", "name"), ("settings", "profile")])
def test_a_key_that_a_manifest_has_lost_is_named(copied, command, part, key):
    manifest = json.loads((copied / "manifest.json").read_text())
    del manifest[part][key]
    (copied / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=f"is damaged .it has no {key}"):
        command("export", copied.parent, "--figures", "none")


def test_a_verdict_line_gives_the_null_that_it_speaks_of():
    row = {"id": "a.b", "estimate": -0.03, "low": -0.23, "high": 0.1, "n": 12, "verdict": "supported"}
    claims = pd.DataFrame([row | {"null": 0.25, "reason": "below the null"}, row | {"null": None, "reason": "inside"}])
    assert [" ".join(line.split()) for line in verdict_lines(claims)] == [
        "a.b supported -0.03 [-0.23, 0.10] null=0.25 n=12 below the null",
        "a.b supported -0.03 [-0.23, 0.10] n=12 inside",
    ]
