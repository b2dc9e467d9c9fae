import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

sys.modules.setdefault("rfc3987_syntax", None)  # as the command does: it takes seconds to import
gc.set_threshold(20_000)  # torch and transformers make each collection slow

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
LONGEST = "finished_run from_wheel test_sweep test_run test_model test_stopping test_reference test_bench".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test reads or writes the user's store, or takes its settings from the caller's environment."""
    monkeypatch.setenv("SEARCHEVAL_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("SEARCHEVAL_RUNS", str(tmp_path / "runs"))
    for name in ("MODEL", "PROFILE", "SETTINGS"):
        monkeypatch.delenv(f"SEARCHEVAL_{name}", raising=False)


@pytest.fixture
def command():
    """Runs a `searcheval` command in this process, which saves importing torch again. Bad input raises."""
    from typer.testing import CliRunner

    from searcheval.study.cli.app import app

    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="session")
def tokenizer():
    from tiny import make_tokenizer

    return make_tokenizer()


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tiny import save_model

    return save_model(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture
def tiny_model(tiny_folder):
    from searcheval.model.models import load_model

    return load_model(tiny_folder)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """The folder of a smoke run of every chapter on the control model, and what the run printed."""
    folder = tmp_path_factory.mktemp("finished")
    options = ["--model", "control", "--profile", "smoke", "--no-render", "--set", f"store={folder / 'store'}"]
    command = [Path(sys.executable).with_name("searcheval"), "run", *options, "--out", folder / "run"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return folder / "run", done.stdout


@pytest.fixture(scope="session")
def needs_browser():
    from searcheval.study.publish.quarto import find_quarto

    if not (CHROMIUM and find_quarto()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this needs Chromium on PATH, and Quarto")


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory):
    """Runs commands of a SearchEval that was installed from a built wheel."""
    from installing import Installed, wheel

    return Installed(wheel(tmp_path_factory.mktemp("dist")), tmp_path_factory.mktemp("env"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep on one worker the tests that share a slow fixture, and otherwise each file's. The longest go first."""
    groups = {
        item: min({"finished_run", "from_wheel"} & set(item.fixturenames), default=item.path.stem) for item in items
    }
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
        if group in LONGEST or "needs_browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: LONGEST.index(groups[item]) if groups[item] in LONGEST else len(LONGEST))
