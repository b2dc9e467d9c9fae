"""Sharing a store, listing and pruning it, and verifying a run against it."""

import json
import os
import shutil
import threading
import time

import numpy as np
import pandas as pd
import pytest
from test_run import call, refused

from searcheval.contents import registry
from searcheval.errors import InputError
from searcheval.model.capture import Read
from searcheval.model.decoding import write
from searcheval.model.measures import stored
from searcheval.model.models import load_model
from searcheval.model.programs import observe
from searcheval.model.run import open_run
from searcheval.store.folder import RunFolder
from searcheval.store.results import About, Store
from searcheval.store.upkeep import inventory, prunable
from searcheval.study.chapters import executed_notebook
from searcheval.study.publish.from_tables import executed
from searcheval.study.verify import recorded_settings, result_difference, verify
from searcheval.traversal import behaviour, rsa


def three_tokens(model, text):
    tokens, _ = yield from write(model, model.tokenizer.encode(text), 3)
    return {"text": tokens.text}


def test_two_runs_on_one_store_compute_each_trial_once_between_them(tiny_folder, tmp_path):
    jobs, written, found = [f"node {number}" for number in range(12)], [], {}
    both_busy = threading.Barrier(2, timeout=60)

    class Watched(Store):
        def put(self, key, *rest):
            if not any(store is self for store, _ in written):
                both_busy.wait()
            written.append((self, key))
            super().put(key, *rest)

    def run(name, model):
        found[name] = list(stored(model, Watched(tmp_path / "store"), three_tokens, jobs, batch_size=2))

    models = {name: load_model(tiny_folder) for name in "ab"}
    alone = [list(stored(model, Store(tmp_path / name), three_tokens, jobs)) for name, model in models.items()]
    threads = [threading.Thread(target=run, args=pair) for pair in models.items()]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert found["a"] == found["b"] == alone[0]
    assert len({key for _, key in written}) == len(written) == 12 and len({store for store, _ in written}) == 2


def states_of(model, text):
    return {"states": (yield from observe(Read([model.tokenizer.encode(text).ids]))).states}


def test_a_file_that_is_whole_in_length_but_not_in_content_is_recomputed(tiny_model, tmp_path):
    store = Store(tmp_path / "store")
    (sound,) = stored(tiny_model, store, states_of, ["node 1"])
    (file,) = store.files()
    file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    with pytest.warns(UserWarning, match="damaged"):
        (again,) = stored(tiny_model, store, states_of, ["node 1"])
    assert np.array_equal(again["states"], sound["states"])


@pytest.fixture
def filled(tmp_path):
    store, month_ago = Store(tmp_path / "store"), time.time() - 30 * 86_400
    for key, model in {"a1": "x", "a2": "x", "a3": "x (untrained)", "b1": "openai-community/gpt2", "cc": "x"}.items():
        store.put(key, {"states": np.ones(1000)}, About(model, "states", 10, 6))
    store.path("cc").write_bytes(store.path("cc").read_bytes()[:-9])
    drafts = [store.path("a1").with_name(f".{age}.part") for age in ("old", "new")]
    for draft in drafts:
        draft.touch()
    for path in (store.path("a1"), store.path("a2"), store.path("b1"), drafts[0]):
        os.utime(path, (month_ago, month_ago))
    store.get("a2")
    return store


@pytest.mark.slow
def test_list(filled):
    rows = {row["model"]: row for row in json.loads(call("searcheval", "store", "list", "--json").stdout)}
    assert [rows["x"][key] for key in ("results", "tokens", "minutes", "days_unused")] == [2, 20, 0.2, 0]
    assert rows["openai-community/gpt2"]["days_unused"] == 30
    assert "damaged" in call("searcheval", "store", "list", "--measures").stdout


@pytest.mark.parametrize(
    ("options", "left"),
    [
        (["--model", "x", "--dry-run"], ".new .old a1 a2 a3 b1 cc"),
        ([], ".new a1 a2 a3 b1"),
        (["--model", "x"], ".new b1"),
        (["--model", "gpt2"], ".new a1 a2 a3"),
        (["--older-than", "7"], ".new a2 a3"),
        (["--model", "x", "--older-than", "7"], ".new a2 a3 b1"),
    ],
)
@pytest.mark.slow
def test_prune(filled, options, left):
    assert call("searcheval", "store", "prune", *options).returncode == 0
    assert sorted(path.stem for path in filled.folder.glob("??/*")) == left.split()


@pytest.mark.slow
def test_a_wrong_model_or_folder_prunes_nothing(filled, tmp_path):
    assert list(prunable(filled, model="y")) == list(prunable(filled))
    assert refused(call("searcheval", "store", "prune", "--store", tmp_path), "not a store")
    assert len(filled.files()) == 5 and not (tmp_path / "store.json").exists()


@pytest.fixture
def copied_run(finished_run, tmp_path):
    shutil.copytree(finished_run[0].parent / "store", tmp_path / "store")
    return RunFolder(shutil.copytree(finished_run[0], tmp_path / "run"))


def failures(folder, chapters, **options):
    return {check.name for check in verify(folder, only=chapters, **options) if not check.passed}


@pytest.mark.slow
def test_a_whole_run_verifies(copied_run, command):
    before = (copied_run.path / "manifest.json").read_bytes()
    done = command("verify", copied_run.path, "--sample", "60", "--seed", "0")
    assert done.exit_code == 0 and "FAILED" not in done.stdout, done.stdout + done.stderr
    assert "were not in" not in done.stderr
    assert done.stdout.count("tables of") == len(registry.chapters()) and done.stdout.count("result of") == 60
    assert (copied_run.path / "manifest.json").read_bytes() == before


@pytest.mark.slow
def test_a_run_from_before_chapters_kept_their_examples_verifies_and_keeps_its_pages(copied_run, command):
    manifest = copied_run.manifest
    kept = manifest["chapters"]["drift"]
    kept["tables"] = [name for name in kept["tables"] if not name.startswith("example")]
    (copied_run.path / "manifest.json").write_text(json.dumps(manifest))
    assert command("verify", copied_run.path, "--chapters", "drift", "--sample", "1").exit_code == 0
    with pytest.raises(InputError, match="run that chapter again"):
        open_run(out=copied_run.freeze(copied_run.path.parent / "frozen").path).example("drift", None)
    page = executed_notebook(copied_run, "traversal/drift").read_bytes()
    executed_notebook(copied_run, "index").unlink()
    with executed(copied_run.path) as drawn:
        assert executed_notebook(drawn, "traversal/drift").read_bytes() == page
        assert executed_notebook(drawn, "index").exists()


@pytest.mark.slow
def test_rsa_verifies_from_an_empty_store_in_other_batches(tmp_path, monkeypatch):
    # At the label, most swaps move the control model's layer 1 only by rounding, which differs from batch to batch.
    monkeypatch.setattr("searcheval.traversal.measures.geometry.SITES", ("label",))
    run = open_run("control", profile="smoke", out=tmp_path / "run", settings="graphs=1")
    rsa.CHAPTER.carry_out(run)
    assert list(run.folder.table("rsa", "layer").site) == ["label"]
    assert not failures(run.folder, None, sample=0, given={"store": tmp_path / "empty", "batch_size": 1})


@pytest.mark.slow
def test_verify_says_when_an_earlier_method_made_the_tables(tmp_path):
    run = open_run("control", profile="smoke", out=tmp_path / "run", settings="graphs=2; long_graphs=2")
    tables = behaviour.CHAPTER.carry_out(run)
    older = {"traces": tables["traces"].drop(columns="coverage"), "claims": tables["claims"]}
    run.folder.save("behaviour", older, 0, "cpu")
    assert not failures(run.folder, None, sample=0)
    run.folder.save("behaviour", older | {"traces": older["traces"].assign(tokens=0)}, 0, "cpu")
    (failed,) = (check for check in verify(run.folder, sample=0) if not check.passed)
    assert "traces changed; an earlier release" in failed.detail


@pytest.mark.slow
def test_verify_finds_a_changed_table_claim_or_result(copied_run, tmp_path):
    store, claims = Store(tmp_path / "store"), copied_run.path / "claims.csv"
    for path in inventory(store).query("what == 'replayed steps'").path:
        result = store.get(path.stem)
        result["steps"][0]["next_scores"][0] -= 3
        store.put(path.stem, result)
    assert "result of replayed steps" in failures(copied_run, ["behaviour"], sample=3)

    table = copied_run.path / "tables" / "drift.claims.parquet"
    pd.read_parquet(table).assign(estimate=0.5).to_parquet(table)
    assert failures(copied_run, ["drift"], sample=0) == {"tables of drift", "claims.csv"}
    claims.write_text(copied_run.claims().to_csv(index=False))
    assert failures(copied_run, ["drift"], sample=0) == {"tables of drift"}
    table.write_bytes(table.read_bytes()[:100])
    assert failures(copied_run, ["drift"], sample=0) == {"tables of drift", "claims.csv"}


def test_verify_needs_the_same_model_and_settings(copied_run, tiny_folder):
    assert failures(copied_run, None, given={"model": tiny_folder}) == {"model"}
    with pytest.raises(InputError, match="seed = 0, not 1"):
        failures(copied_run, None, given={"seed": 1})
    manifest = copied_run.manifest
    manifest["settings"]["endpoint"] = "http://labels.invalid/v1"
    with pytest.raises(InputError, match="--set endpoint="):
        recorded_settings(manifest, {})


@pytest.mark.parametrize(
    ("found", "expected", "difference"),
    [
        ({"a": np.array([10.0, 4.5])}, {"a": np.array([10.0, 4.0])}, 0.05),
        (np.array([[3000.0, 1.0], [0.0, 0.0]]), np.array([[3000.0, 1.0], [0.5, 2.0]]), 1),
        (np.zeros(2), np.full(2, 9e-4), 9e-3),
        ([0.25, "x"], [0.5, "x"], 0.25),
        (np.array([1, 2]), np.array([1, 3]), 1),
        (np.zeros(2), np.zeros(3), 1),
        ({"a": None}, {"a": 0.0}, 1),
        ({"a": 1}, {"b": 1}, 1),
        ([np.empty(0), []], [np.empty(0), []], 0),
    ],
)
def test_differences_by_hand(found, expected, difference):
    assert result_difference(found, expected) == pytest.approx(difference)
