"""What a released SearchEval stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest
from released import read_all

from searcheval.store.folder import RunFolder
from searcheval.store.parameters import frozen_settings, resolve
from searcheval.study.verify import check_claims

RELEASED = Path(__file__).parent / "data" / "released"


def test_its_store_run_and_probes_read_as_they_did(tmp_path):
    found, then = (
        read_all(shutil.copytree(RELEASED, tmp_path / "copy")),
        json.loads((RELEASED / "read.json").read_text()),
    )
    assert found.pop("depths") == pytest.approx(then.pop("depths"), abs=1e-3)
    assert found == then and len(found["store"]) == 4 and len(found["tables"]) > 20
    assert check_claims(RunFolder(RELEASED / "run")).passed


def test_the_same_settings_go_on_in_the_same_folder():
    (settings, folder), old = resolve("control", profile="smoke"), RunFolder(RELEASED / "run")
    assert list(settings.recorded().items()) == list(old.manifest["settings"].items())
    assert frozen_settings(old).recorded() == settings.recorded()
    assert folder.path.name == "control_line-tree-clustered_smoke_93c642"
