"""The command line and plain papermill, as a user runs them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from searcheval.api import diagnose
from searcheval.contents.registry import all_claims
from searcheval.store.folder import RunFolder

ROOT, BIN = Path(__file__).parents[1], Path(sys.executable).parent
SMALL = ["--model", "control", "--profile", "smoke", "--no-render"]


def call(program, *arguments, **options):
    return subprocess.run([BIN / program, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def refused(done, *words):
    return done.returncode == 2 and not done.stdout and all(word in done.stderr.splitlines()[-1] for word in words)


def test_every_claim_gets_a_verdict(finished_run):
    folder, printed = finished_run
    claims = pd.read_csv(folder / "claims.csv")
    assert list(claims.columns[:8]) == ["id", "estimate", "low", "high", "null", "n", "verdict", "reason"]
    assert claims.id.tolist() == list(all_claims()) and claims.reason.notna().all()
    assert set(claims.verdict) <= {"supported", "contradicted", "inconclusive", "not measurable"}
    judged = claims[claims.verdict != "not measurable"].set_index("id")
    assert judged.estimate.notna().all()
    assert judged.drop("diagnosis.gap")[["low", "high"]].notna().all(axis=None)  # a count of conditions has no interval
    assert all(name in printed for name in all_claims())
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["model"]["dtype"] and manifest["settings"]["thinking"] is False and "torch" in manifest["versions"]


def test_planted_effects_are_found_and_their_confounds_are_not(finished_run):
    rates = RunFolder(finished_run[0]).table("trust", "rates")
    planted = ("behaviour", "rsa", "attention", "drift", "criteria", "relations", "patching", "steering")
    assert set(rates.claim) == {
        n for n, claim in all_claims().items() if claim.test != "within" and n.startswith(planted)
    }
    supported = rates.groupby(["form", "effect"]).estimate.mean()  # pooled, since smoke has few studies a claim
    assert supported["ours", False] <= 0.1 and supported["ours", True] >= 0.8
    assert supported["paper's", False] > 0.5


def test_a_killed_run_resumes_to_the_same_tables_and_the_next_loads_no_model(finished_run, tmp_path):
    command = ["run", *SMALL, "--chapters", "rsa", "--out", tmp_path / "out"]
    process = subprocess.Popen([BIN / "searcheval", *command], start_new_session=True, stderr=subprocess.DEVNULL)
    while len(list(tmp_path.glob("store/*/*.safetensors"))) < 20:
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert not (tmp_path / "out" / "claims.csv").exists()

    assert "Loading" in call("searcheval", *command).stderr
    for name, table in RunFolder(finished_run[0]).tables("rsa").items():
        pd.testing.assert_frame_equal(RunFolder(tmp_path / "out").table("rsa", name), table)
    again = call("searcheval", *command)
    assert again.returncode == 0 and "Loading" not in again.stderr and "states," not in again.stderr


def test_reusing_a_folder_with_other_settings_is_refused(finished_run):
    before = (finished_run[0] / "manifest.json").read_bytes()
    assert refused(call("searcheval", "run", *SMALL, "--set", "seed=1", "--out", finished_run[0]), "seed = 0")
    assert (finished_run[0] / "manifest.json").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--topology", "ring"], ["ring", "line, tree, clustered"]),
        (["--chapters", "behavior"], ["behavior", "behaviour, viewer"]),
        (["--model", "./no/such/folder"], ["no/such/folder", "not a folder"]),
    ],
)
def test_bad_input_exits_2_with_a_line_and_leaves_no_run(arguments, words, tmp_path):
    assert refused(call("searcheval", "run", *arguments), *words)
    assert not list(tmp_path.glob("runs/*"))


def papermill(notebook, tmp_path, **parameters):
    options = [word for name, value in parameters.items() for word in ("-p", name, value)]
    return call("papermill", notebook, tmp_path / "out.ipynb", *options, cwd=tmp_path)


def test_papermill_runs_an_edited_chapter_on_the_model_it_is_given(tiny_folder, tmp_path):
    edited = tmp_path / "rsa.ipynb"
    source = (ROOT / "nbs/traversal/rsa.ipynb").read_text()
    edited.write_text(source.replace("geometries(run, of, mode, None if", "geometries(run, of, mode, 1 if"))
    assert edited.read_text() != source
    before = diagnose(tiny_folder, "rsa", topology="tree", profile="smoke").tables("rsa")["by_trial"]
    done = papermill(edited, tmp_path, model=tiny_folder, topology="tree", profile="smoke")
    assert done.returncode == 0, done.stderr
    shown = (tmp_path / "out.ipynb").read_text()
    assert f"Model **`{tiny_folder}`**" in shown and "topology **tree**" in shown
    (folder,) = tmp_path.glob("runs/*")
    after = RunFolder(folder).table("rsa", "by_trial")
    assert set(before.topology) == set(after.topology) == {"tree"} and not before.plain.equals(after.plain)


def test_a_misspelt_parameter_fails_the_run(tmp_path):
    done = papermill(ROOT / "nbs/index.ipynb", tmp_path, topolgy="tree")
    assert done.returncode and "unknown notebook parameter 'topolgy'" in done.stderr


def test_the_parameters_tag_survives_cleaning(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    notebook = Path(shutil.copytree(ROOT / "nbs", tmp_path / "nbs")) / "traversal/rsa.ipynb"
    assert call("nbdev-clean", cwd=tmp_path).returncode == 0
    assert ["parameters"] in [cell["metadata"].get("tags") for cell in json.loads(notebook.read_text())["cells"]]


def test_score_and_help_never_import_torch(tmp_path):
    record = {"edges": [[1, 2], [2, 3]], "start": 1, "goal": 3, "text": "The path is 1 -> 2 -> 3."}
    (tmp_path / "in.jsonl").write_text(json.dumps(record))
    traced = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    usage, scored = (call("searcheval", *words, env=traced) for words in (["--help"], ["score", tmp_path / "in.jsonl"]))
    assert json.loads(scored.stdout)["path"] == ["1", "2", "3"]
    assert all(" typer" in done.stderr and " torch" not in done.stderr for done in (usage, scored))


def test_check(tiny_folder):
    done = call("searcheval", "check", "--model", tiny_folder)
    assert done.returncode == 0 and done.stdout.count("\nok ") == 8


def test_both_spellings_of_nbdev_test_run():
    assert all("Success" in call(name, "nbs/errors.ipynb", cwd=ROOT).stdout for name in ("nbdev-test", "nbdev_test"))
