"""The reference study is whole, is small, and is what today's code gives."""

import json
import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

from searcheval.contents import registry
from searcheval.contents.claims import FREE, PROVEN, PROVEN_TO_SUPPORT, READS_VISITED, REPLAY
from searcheval.contents.notebooks import with_code
from searcheval.contents.registry import all_claims
from searcheval.dags.beyond import GAIN
from searcheval.dags.measures.scores import METRICS, middle_against_ends
from searcheval.errors import InputError
from searcheval.model.run import open_run
from searcheval.stats.preconditions import gate
from searcheval.stats.verdicts import judge
from searcheval.store.folder import RunFolder
from searcheval.study import highlights
from searcheval.study.chapters import execute, executed_notebook
from searcheval.study.collection import find_runs, reference_folder
from searcheval.study.findings import findings
from searcheval.study.kernel import shared_kernel
from searcheval.study.spot_checks import spot_check
from searcheval.study.subjects import able_models, what_it_takes
from searcheval.study.verify import same_table
from searcheval.tasks.proofs.public_data import DATA_SETS
from searcheval.traversal.criteria import criteria_finding
from searcheval.traversal.interventions.attention_patching import SELF
from searcheval.traversal.patching import patching_finding
from searcheval.traversal.repairs.result import reach_sentences
from searcheval.traversal.reports.behaviour_tables import behaviour_evidence
from searcheval.traversal.reports.readout_tables import map_found
from searcheval.traversal.steering import steering_finding

REFERENCE, DATA = reference_folder(), Path(__file__).parents[2] / "shared" / "data"
ROWS = {name: chapter.rows for name, chapter in registry.chapters().items() if chapter.rows}
MAIN, CONTROL = (RunFolder(REFERENCE / name) for name in ("smollm2-135m-instruct", "control"))
NUMBERS = ["id", "estimate", "low", "high", "null", "n", "verdict"]


def test_it_is_whole_and_small():
    for first, second in ((MAIN, "smollm2-135m-instruct-unseen"), (CONTROL, "control-prover")):
        assert set(registry.chapters()) - set(first.manifest["chapters"]) <= {"dags/beyond"}
        assert RunFolder(REFERENCE / second).has("dags/beyond", "tests")
    assert all(member.folder.frozen for member in find_runs())
    assert sum(path.stat().st_size for path in REFERENCE.rglob("*") if path.is_file()) <= 15e6


def test_every_claim_has_a_verdict_and_most_rest_on_data():
    kept = pd.read_csv(REFERENCE / "claims.csv")
    pd.testing.assert_frame_equal(findings(find_runs())[[*NUMBERS, "run"]], kept[[*NUMBERS, "run"]], check_dtype=False)
    assert kept.id.tolist() == list(all_claims()) and (kept.verdict != "not measurable").sum() > len(kept) / 2


@pytest.mark.parametrize(
    ("folder", "chapters"), [(CONTROL, list(ROWS)), (MAIN, ["behaviour"])], ids=["control", "135m"]
)
def test_the_model_still_gives_these_rows(folder, chapters):
    checks = list(spot_check(folder, 1, chapters, {"device": "cpu"}))
    assert [check for check in checks if not check.passed] == []
    assert len(checks) == 2 + sum(len(ROWS[name]) for name in chapters)


def test_a_frozen_run_of_proofs_alone_is_verified_whole(command):
    done = command("verify", "reference/control-prover", "--chapters", "dags/beyond", "--sample", 0, "--graphs", 1)
    assert done.exit_code == 0 and "tables of dags/beyond" in done.stdout


def test_a_folder_of_runs_is_verified_run_by_run_and_one_bad_run_fails_alone(command, tmp_path):
    for name in ("good", "own-graph", "unasked"):
        shutil.copytree(REFERENCE / ("control-prover" if name == "unasked" else "control"), tmp_path / name)
    manifest = tmp_path / "own-graph/manifest.json"
    manifest.write_text(manifest.read_text().replace('"graph": null', '"graph": "roads.csv (0123456789ab)"'))
    done = command("verify", tmp_path, "--chapters", "behaviour", "--graphs", 1, "--set", f"data={tmp_path}")
    assert done.exit_code == 1 and "ok     good: rows of behaviour.traces" in done.stdout
    assert re.findall("FAILED (.{30})", done.stdout) == ["own-graph (the run used graph "]
    assert "unasked" not in done.stdout
    with pytest.raises(InputError, match="chapter of these runs"):
        command("verify", tmp_path, "--chapters", "behavior")


def test_a_frozen_chapter_with_no_rows_is_named_as_unchecked_and_computed_whole_when_asked(command, tmp_path):
    run = open_run("control", profile="smoke", out=tmp_path / "run", settings="graphs=1; long_graphs=1")
    for name in ("behaviour", "viewer"):
        with_code(registry.chapters()[name]).carry_out(run)
    frozen = run.folder.freeze(tmp_path / "frozen").path
    done = command("verify", frozen)
    assert done.exit_code == 0 and "Not checked in frozen: viewer." in done.stderr
    assert "ok     tables of viewer" in command("verify", frozen, "--chapters", "viewer", "--sample", 0).stdout


@pytest.mark.parametrize("model", ["control-no-map", "control-drifts"], ids=["replayed", "own traces"])
def test_a_spot_check_repeats_an_autopsys_errors_and_repairs(model, tmp_path):
    run = open_run(model, profile="smoke", out=tmp_path / "run")
    errors = with_code(registry.chapters()["autopsy"]).carry_out(run)["errors"]
    checks = list(spot_check(run.folder, 3))
    assert all(check.passed for check in checks) and checks[-1].detail == f"3 of {len(errors)} rows agree"
    errors.assign(mended=~errors.mended).to_parquet(run.folder.path / "tables/autopsy.errors.parquet")
    assert [check.detail for check in spot_check(run.folder, 1) if not check.passed] == ["mended changed"]


def test_an_autopsy_with_no_errors_is_spot_checked_on_its_steps(tmp_path):
    copy = RunFolder(shutil.copytree(CONTROL.path, tmp_path / "copy"))
    pd.DataFrame(columns=["graph", "cause", "mended"]).to_parquet(copy.path / "tables/autopsy.errors.parquet")
    checks = list(spot_check(copy, 1, ["autopsy"], {"device": "cpu"}))
    assert all(check.passed for check in checks) and checks[-1].name == "rows of autopsy.steps"


def test_every_verdict_meets_its_preconditions():
    for folder in (member.folder for member in find_runs()):
        for chapter in filter(folder.has, folder.manifest["chapters"]):
            tables = folder.tables(chapter)
            assert list(gate(tables["claims"], tables.get("preconditions")).verdict) == list(tables["claims"].verdict)


def test_an_instrument_counts_as_unproven_only_while_it_finds_nothing_in_the_control_model():
    verdicts = CONTROL.claims().set_index("id").verdict
    for need in (PROVEN, PROVEN_TO_SUPPORT):
        assert {verdicts[name] for name, claim in all_claims().items() if need in claim.needs} <= {
            "inconclusive",
            "not measurable",
        }
    # The instruments on node states that may report an absence do find their thing.
    assert verdicts["rsa.alignment"] == verdicts["rsa.text"] == "supported"
    assert CONTROL.table("criteria", "preconditions").set_index("precondition").holds[READS_VISITED]
    assert map_found(CONTROL.tables("rsa")) == "The model holds the map"


@pytest.mark.parametrize(
    ("score", "words"),
    [
        ((0.9, 0.85, 0.95), "holds the map"),
        ((0.6, 0.5, 0.7), "one-way map"),
        ((0.7, 0.6, 0.8), "perhaps of one direction"),
        ((0.8, 0.45, 1.0), "perhaps of one direction"),
        ((float("nan"),) * 3, "holds the map"),  # a graph of one-way edges
    ],
)
def test_a_map_of_both_directions_must_be_shown(score, words):
    chosen = CONTROL.table("rsa", "readout_chosen")
    chosen.loc[chosen.edges == "reversed", ["estimate", "low", "high"]] = score
    assert words in map_found(CONTROL.tables("rsa") | {"readout_chosen": chosen})


def test_a_budget_says_when_its_repair_is_copying_or_its_errors_come_too_early():
    errors = pd.DataFrame({"cause": "map", "repair": ["row of neighbours"] * 6 + ["neighbours"] * 4, "step": 2})
    assert "copying" in reach_sentences(errors) and "step 1" not in reach_sentences(errors)
    early = reach_sentences(errors.assign(repair="neighbours", step=[1] * 7 + [3] * 3))
    assert early == "Of its 10 errors, 7 are at step 1, too early for lost control to show."
    assert (
        reach_sentences(errors.assign(cause="control", repair="no history"))
        == reach_sentences(errors[["cause"]][:0])
        == ""
    )


def test_a_summary_says_what_its_verdicts_and_controls_say():
    for folder in (member.folder for member in find_runs()):
        verdicts = folder.claims().set_index("id").verdict
        if folder.has("steering"):
            assert f"**{verdicts['steering.attention']}**" in steering_finding(folder.tables("steering"))
        if folder.has("criteria"):
            grades = folder.table("criteria", "grades").drop_duplicates("criterion", keep="last").grade
            met = f"meets {(grades == 'met').sum()} of"
            assert (grades == "not measurable").all() or met in criteria_finding(folder.tables("criteria"))
    exact = CONTROL.tables("patching")
    steps = exact["steps"]
    rounded = exact | {"steps": steps.assign(p_valid_next=steps.p_valid_next - 0.2 * (steps.condition == SELF))}
    assert "with care" not in patching_finding(exact) and "by up to 0.20" in patching_finding(rounded)


def test_a_rounded_number_in_a_reason_may_turn_but_nothing_else():
    kept = pd.DataFrame({"verdict": ["inconclusive"], "p": 0.45049, "reason": "not told apart (p = 0.450)"})
    assert same_table(kept.assign(p=0.45051, reason="not told apart (p = 0.451)"), kept)
    for change in ({"p": 0.46}, {"verdict": "supported"}, {"reason": "above the null (p = 0.450)"}):
        assert not same_table(kept.assign(**change), kept)


def test_a_stale_row_is_noticed(tmp_path):
    copy = RunFolder(shutil.copytree(CONTROL.path, tmp_path / "copy"))
    replayed = copy.table("behaviour", "replayed")
    replayed.assign(p_valid_next=replayed.p_valid_next - 0.01).to_parquet(
        copy.path / "tables/behaviour.replayed.parquet"
    )
    (failed,) = [check for check in spot_check(copy, 1, ["behaviour"]) if not check.passed]
    assert (failed.name, failed.detail) == ("rows of behaviour.replayed", "p_valid_next changed")


def test_the_statistics_still_give_these_verdicts():
    tables, resamples = MAIN.tables("behaviour"), MAIN.manifest["settings"]["resamples"]
    found = gate(judge(behaviour_evidence(tables["traces"], tables["replayed"], resamples)), tables["preconditions"])
    pd.testing.assert_frame_equal(found[NUMBERS], tables["claims"][NUMBERS])
    middle = judge({"dag.middle": middle_against_ends(MAIN.table("dags/probes", "scores"), METRICS, resamples)})
    pd.testing.assert_frame_equal(middle[NUMBERS[:-1]], MAIN.table("dags/probes", "claims")[NUMBERS[:-1]][:1])


def runs_of_words(text, length=12):
    words = re.findall(r"[a-z]+|\d+", text.lower())
    return {tuple(words[at : at + length]) for at in range(len(words) - length + 1)}


@pytest.mark.skipif(not DATA.exists(), reason="this needs the data sets, in ../shared/data")
def test_it_holds_no_text_of_the_data_sets():
    ours = set()
    for path in REFERENCE.glob("*/tables/dags-*.parquet"):
        table = pd.read_parquet(path)
        assert "example" not in path.name or all(
            table[name].str.startswith("generated").all() for name in ("id", "proof") if name in table
        )
        for name in table.select_dtypes(exclude=["number", "bool"]):
            ours |= {run for text in table[name].dropna().unique() for run in runs_of_words(str(text), 24)}
    theories = [
        row["context"] for path in DATA.glob("proofwriter/owa-depth5-*") for row in json.loads(path.read_bytes())
    ]
    problems = [line for path in DATA.glob("gsm8k/*") for line in path.read_text().splitlines()]
    assert ours and not any(ours & runs_of_words(text, 24) for text in {*theories, *problems})


def test_a_frozen_run_is_read_and_never_written(tmp_path):
    run = open_run(out=CONTROL.path)
    assert run.settings.model == "control" and len(run.study("rsa", None)["claims"]) == 6
    for refused in (lambda: run.measure(None, [1]), lambda: open_run("gpt2", out=CONTROL.path)):
        with pytest.raises(InputError, match="frozen run"):
            refused()
    with pytest.raises(InputError, match="frozen run"):
        CONTROL.check_settings(CONTROL.manifest["settings"])
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="not empty"):
        CONTROL.freeze(tmp_path)


def test_tables_from_before_the_readout_are_still_drawn(tmp_path):
    earlier = RunFolder(shutil.copytree(Path(__file__).parent / "data/before-readout", tmp_path / "earlier"))
    assert not earlier.has("rsa", "readout") and "site" not in earlier.table("rsa", "layer")
    with shared_kernel() as kernel:
        execute("traversal/rsa", earlier, {}, kernel)
    assert "At `label` in layer" in executed_notebook(earlier, "traversal/rsa").read_text()


def test_running_one_chapter_again_keeps_the_others(tmp_path):
    frozen, out = shutil.copytree(CONTROL.path, tmp_path / "frozen"), RunFolder(tmp_path / "out")
    runpy.run_path(str(REFERENCE.parent / "tools/reference.py"))["thaw"](frozen, out.path)
    out.check_settings(CONTROL.manifest["settings"])
    out.save("viewer", {"trials": pd.DataFrame({"new": [1]})}, 1.0, "cpu")
    again = out.freeze(frozen)
    assert list(again.table("viewer", "trials")) == ["new"]
    pd.testing.assert_frame_equal(again.claims(), CONTROL.claims())


def test_the_tool_and_verify_name_the_data_that_each_run_recorded():
    tool = runpy.run_path(str(REFERENCE.parent / "tools/reference.py"))
    for member in find_runs():
        recorded = [one.partition(" (")[0] for one in member.manifest["settings"]["data"]]
        assert recorded == tool["data_of"](member.folder.path.name) and set(recorded) <= set(DATA_SETS)


def test_the_readmes_figures_are_those_of_the_tables():
    def estimates(run, chapter, name, by):
        return RunFolder(REFERENCE / run).table(chapter, name).drop_duplicates(by).set_index(by)["estimate"]

    # An edge is scored again on fresh graphs, and the book shows that score.
    ladder = RunFolder(REFERENCE / "smollm3-3b").table("autopsy", "ladder").groupby("rung")["estimate"].last()
    large, tuned = (estimates(run, "autopsy", "budget", "cause") for run in ("smollm3-3b", "tuned-walker"))
    probe = estimates(MAIN.path.name, "rsa", "readout_chosen", "edges")
    budgets = pd.read_csv(REFERENCE / "organisms.csv").query("instrument == 'failure budget'")
    shares = budgets["figure"].str.extract(r"^(\d+)% of")[0].dropna().astype(int)
    seconds = pd.read_csv(REFERENCE / "second-organisms.csv").query("organism != 'blend'")
    taught = {"second-no-map": "map", "second-forgets": "state", "second-drifts": "control", "second-no-plan": "choice"}
    solved = MAIN.table("behaviour", "scores").iloc[0]
    readme = " ".join((REFERENCE.parent / "README.md").read_text().split())
    for words in (
        f"{shares.min()}% to {shares.max()}% of the errors",
        f"in {(seconds.cause == seconds.organism.map(taught)).sum()} of {len(seconds)} others",
        f"{ladder[1]:.0%} of 4-node lines and {ladder[2]:.0%} of 7-node",
        f"mends {large['map']:.0%} of its errors, and {tuned['map']:.0%} of",
        f"solves none of {solved.n} graphs",
        f"(AUC {probe['written']:.2f}), but hardly reversed ones ({probe['reversed']:.2f},",
        f"it scores {MAIN.table('rsa', 'readout_scratchpad').estimate[0]:.2f}.",
    ):
        assert words in readme
    assert map_found(RunFolder(REFERENCE / "smollm2-1.7b-instruct").tables("rsa")) == "The model holds a one-way map"
    assert map_found(MAIN.tables("rsa")) == "The model can recite a one-way map"
    for run in ("smollm3-3b", "tuned-walker"):
        assert not RunFolder(REFERENCE / run).table("autopsy", "remedies").query("cause == 'map'").helps.any()
    assert large["control"] == tuned["control"] == solved.estimate == 0


def test_a_book_of_toy_networks_does_not_ask_for_a_subject_that_it_has():
    able = able_models([run for run in find_runs(reference_folder()) if run.subject == "control"])
    assert able[FREE] == ["control"]
    assert what_it_takes("behaviour.errors_edge", able, [[FREE]]) == "a larger run"
    assert "beats a guess" in what_it_takes("behaviour.errors_edge", able, [[]])


def test_a_claim_does_not_ask_for_a_precondition_that_holds():
    assert "reads the visited" in what_it_takes("criteria.state", {}, [[REPLAY]])
    assert "beat a guess" in what_it_takes("criteria.state", {}, [[], [READS_VISITED]])
    assert "beat a guess" in what_it_takes("attention.no_algorithm", {}, [[]])
    assert "what this claim denies" in what_it_takes("attention.no_algorithm", {}, [[REPLAY]])


def test_the_front_page_credits_a_probe_only_if_it_passes_both_tests(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(highlights, "say", said.append)
    monkeypatch.setattr(highlights, "show", lambda *_: None)
    copy = RunFolder(shutil.copytree(REFERENCE / "control-prover", tmp_path / "prover"))
    highlights.show_proofs(find_runs(tmp_path))
    tests = copy.table("dags/beyond", "tests")
    tests.assign(passes=tests.test == GAIN).to_parquet(copy.path / "tables/dags-beyond.tests.parquet")
    highlights.show_proofs(find_runs(tmp_path))
    assert ["no model" in heading for heading in said] == [False, True]
