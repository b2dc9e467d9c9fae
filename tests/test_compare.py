"""The claims across models, on made-up runs whose answers are known."""

from html import unescape

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from searcheval.errors import InputError
from searcheval.stats.estimates import Estimate
from searcheval.stats.verdicts import judge
from searcheval.store.folder import RunFolder
from searcheval.study.collection import find_runs
from searcheval.study.compare import headlines
from searcheval.study.cross_model import PROBED, across_tables, matched
from searcheval.study.findings import findings
from searcheval.study.publish.book import render_any
from searcheval.study.subjects import book_pages

THEORIES = 40
HARDNESS = np.random.default_rng(0).normal(0, 0.3, THEORIES)  # far larger than any gap, so only pairing finds one


def probed(root, name, score, middle="supported", seed=0, **settings):
    """A run whose probes score `score` at layer 1, which is the best on dev. Layer 0 is better on test."""
    rng = np.random.default_rng([seed, *name.encode()])
    scores = pd.DataFrame({metric: score + HARDNESS + rng.normal(0, 0.02, THEORIES) for metric in PROBED})
    scores = pd.concat([scores.assign(layer=1), (scores * 0 + 5).assign(layer=0)]).reset_index(names="graph")
    tables = {
        "scores": scores,
        "peaks": pd.concat(
            pd.DataFrame(
                {"method": method, "metric": PROBED, "layer": 1, "low": at - 0.05, "high": at + 0.05, "null": 0}
            )
            for method, at in (("probe", score), ("verbatim leaf", 0.5))
        ),
        "claims": judge({"dag.middle": Estimate()}).assign(verdict=middle),
    }
    folder = RunFolder(root / f"{name.replace('/', '-')}-{len(settings)}")
    model = {"name": name, "revision": "", "identity": name, "chat_template": False}
    folder.open({"profile": "quick", "resamples": 2000, "train_proofs": 60} | settings, model)
    folder.save("dags/probes", tables, 0, "cpu")
    return scores[scores.layer == 1]


def verdicts(root):
    return across_tables(find_runs(root))["claims"].set_index("id").verdict.tolist()


@pytest.mark.parametrize(
    ("large", "tuned", "other", "expected"),
    [
        (0.5, 0.32, "supported", ["supported"] * 3),
        (0.5, 0.0, "inconclusive", ["supported", "contradicted", "inconclusive"]),  # tuning that hurts matters too
        (0.4, 0.6, "contradicted", ["supported", "contradicted", "contradicted"]),
        (0.2, 0.3, "not measurable", ["contradicted", "contradicted", "not measurable"]),
        (0.3, 0.3, "supported", ["inconclusive", "inconclusive", "supported"]),
    ],
)
@pytest.mark.slow
def test_planted_gaps(tmp_path, large, tuned, other, expected):
    probed(tmp_path, "a/Fam-1B", 0.3, middle="contradicted")  # only a family's largest model speaks for it
    probed(tmp_path, "a/Fam-7B", large)
    probed(tmp_path, "a/Fam-1B-Instruct", tuned, middle="contradicted")
    probed(tmp_path, "b/other-3b", 0.9, middle=other)
    assert verdicts(tmp_path) == expected


def test_the_size_gap_is_that_of_a_paired_test(tmp_path):
    small, large = probed(tmp_path, "Fam-135M", 0.3), probed(tmp_path, "Fam-1.7B", 0.35)
    probed(tmp_path, "Fam-360M", 0.9)
    gap = across_tables(find_runs(tmp_path))["gaps"].set_index("metric").loc["depth"]
    expected = stats.ttest_rel(large.depth, small.depth).confidence_interval()
    assert gap.estimate == pytest.approx((large.depth - small.depth).mean()) and gap.n == THEORIES
    assert (gap.low, gap.high) == pytest.approx(expected, abs=0.002)


def test_word_problems_among_the_data_do_not_part_models(tmp_path):
    probed(tmp_path, "Fam-1B", 0.3, data=["proofs.json (e1dc43105dbd)"])
    probed(tmp_path, "Fam-7B", 0.9, data=["proofs.json (e1dc43105dbd)", "gsm8k (3a843b284051)"])
    assert len(matched(find_runs(tmp_path))) == 2


def test_models_on_other_proofs_and_the_control_are_not_compared(tmp_path):
    probed(tmp_path, "Fam-1B", 0.3)
    probed(tmp_path, "Fam-7B", 0.9, train_proofs=1000)
    probed(tmp_path, "control", 0.1)
    assert len(matched(find_runs(tmp_path))) == 1 and verdicts(tmp_path) == ["not measurable"] * 3


@pytest.mark.parametrize(
    ("name", "chat", "expected"),
    [
        ("HuggingFaceTB/SmolLM2-1.7B-Instruct", True, ("smollm2", "instruct", 1.7e9)),
        ("HuggingFaceTB/SmolLM2-135M", False, ("smollm2", "base", 135e6)),
        ("Qwen/Qwen3-0.6B", True, ("qwen3", "instruct", 6e8)),
        ("Qwen/Qwen3-14B-Base", True, ("qwen3", "base", 14e9)),
        ("google/gemma-2b-it", False, ("gemma", "instruct", 2e9)),
        ("microsoft/Phi-3-mini-4k-instruct", True, ("phi-3", "instruct", 0)),
        ("openai-community/gpt2-medium", False, ("gpt2", "base", 0)),
    ],
)
def test_what_a_name_says(tmp_path, name, chat, expected):
    folder = RunFolder(tmp_path / "run")
    folder.open({"profile": "quick"}, {"name": name, "identity": "", "chat_template": chat})
    folder.save("control", {}, 0, "cpu")
    (member,) = find_runs(tmp_path)
    assert (member.family, member.recipe, member.parameters) == expected


def test_a_claim_is_shown_from_the_first_run_that_measures_it_whatever_it_found(tmp_path):
    for name, middle in (("A-3B", "not measurable"), ("A-2B", "inconclusive"), ("A-1B", "supported")):
        probed(tmp_path, name, 0.3, middle)
    row = findings(find_runs(tmp_path)).set_index("id").loc["dag.middle"]
    assert (row.run, row.verdict, row.others) == ("A-2B", "inconclusive", "supported: A-1B")


def test_a_family_that_marks_its_instruct_models_has_base_models_with_chat_templates(tmp_path):
    for name in ("Qwen2.5-0.5B", "Qwen2.5-0.5B-Instruct", "Qwen3-4B", "Qwen3-4B-Base"):
        folder = RunFolder(tmp_path / name)
        folder.open({"profile": "quick"}, {"name": name, "identity": "", "chat_template": True})
        folder.save("control", {}, 0, "cpu")
    tuned = {member.name for member in find_runs(tmp_path) if member.recipe == "instruct"}
    assert tuned == {"Qwen2.5-0.5B-Instruct", "Qwen3-4B"}


def test_a_larger_profile_speaks_first(tmp_path):
    probed(tmp_path, "A-7B", 0.3, profile="smoke")
    probed(tmp_path, "A-1B", 0.7, profile="paper")
    told = "chance in every model, and clearly better than a rule on the text alone in A-1B alone."
    assert told in unescape(headlines(find_runs(tmp_path)))
    assert [member.name for member in find_runs(tmp_path)] == ["A-1B", "A-7B"]
    assert "`smoke`, of 1 run here" in headlines(find_runs(tmp_path))


def test_the_headline_follows_the_verdicts_and_not_the_intervals(tmp_path):
    for name, verdict in (("A", "supported"), ("B", "inconclusive"), ("C", "not measurable")):
        probed(tmp_path, name, 0.3)
        claims = judge({"rsa.alignment": Estimate()}).assign(low=0.3, null=0.0, verdict=verdict)
        RunFolder(tmp_path / f"{name}-0").save("rsa", {"claims": claims}, 0, "cpu")
    assert "in A alone." in headlines(find_runs(tmp_path))


def test_a_models_later_run_gets_a_page_only_for_a_verdict_that_it_adds(tmp_path):
    runs = {"a": ["rsa.alignment"], "a-again": ["rsa.alignment"], "a-more": ["rsa.layers"]}
    for name, measured in runs.items():
        folder = RunFolder(tmp_path / name)
        folder.open({"profile": "quick"}, {"name": "A", "identity": ""})
        folder.save("rsa", {"claims": judge(dict.fromkeys(measured, Estimate())).assign(verdict="supported")}, 0, "cpu")
        folder.save("control", {"curve": pd.DataFrame({"step": [1]})}, 0, "cpu")
        folder.freeze(tmp_path / "frozen" / name)
    pages = book_pages(find_runs(tmp_path / "frozen"))
    assert [(page.chapter, page.title) for page in pages] == [("rsa", "A"), ("rsa", "A, more"), ("control", "A")]


def test_a_book_replaces_nothing_but_a_book(tmp_path):
    probed(tmp_path, "A-1B", 0.3)
    (tmp_path / "book").mkdir()
    (tmp_path / "book/index.html").write_text("mine")
    with pytest.raises(InputError, match="would be replaced"):
        render_any(tmp_path)
    with pytest.raises(InputError, match="holds no runs"):
        find_runs(tmp_path / "book")
