"""Tables and figures as files."""

import csv
import re
from io import StringIO
from xml.etree import ElementTree

import nbformat
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from searcheval.store.folder import RunFolder
from searcheval.study.chapters import executed_notebook
from searcheval.study.publish.evidence import PLOTLY
from searcheval.views.exports import as_csv, as_latex
from searcheval.views.figures import blank_figure
from searcheval.views.prose import number


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(st.sampled_from('=+-@ \t\r\n",a1\\&%{}_$#'), min_size=1))
@pytest.mark.slow
def test_text_stays_one_cell_of_text(text):
    table = pd.DataFrame({"text": [text], "score": [-1.5]})
    _, (cell, score) = csv.reader(StringIO(as_csv(table), newline=""))
    assert cell in (text, f"'{text}") and not cell.lstrip().startswith(tuple("=+-@")) and score == "-1.5"
    row = as_latex(table).splitlines()[4].replace(r"\textbackslash{}", "").removesuffix(r" & $-$1.500 \\")
    for mark in "&%{}_$#":
        row = row.replace(f"\\{mark}", "")
    assert not set(row) & set("\\&%{}_$#")


def test_a_share_reads_the_same_as_a_percentage_and_as_a_decimal():
    for share in (k / n for n in (8, 40, 120, 200) for k in range(n + 1) if 0.02 <= k / n <= 0.99):
        assert int(number(share, percent=True)[:-1]) == round(100 * float(number(share))), share
    assert {number(value) for value in (-0.025, 0.1 - 0.125, 0.975 - 1)} == {"−0.02"}


def test_latex_by_hand():
    table = pd.DataFrame({"claim_id": ["[a] < b"], "ρ": [np.nan], "n": [12]})
    assert as_latex(table).splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"Claim id & $\rho$ & n \\",
        r"\midrule",
        r"{[}a] \textless{} b &  & 12 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_latex_prints_no_p_of_zero_and_no_empty_null():
    table = pd.DataFrame({"p": [1e-4, 0.25], "passes": [True, False], "null": np.nan})
    head, _, *rows = as_latex(table).splitlines()[2:6]
    assert [head, *rows] == [r"p & Passes \\", r"\textless{}0.001 & yes \\", r"0.250 & no \\"]


def test_latex_puts_an_interval_beside_its_estimate():
    table = pd.DataFrame({"id": ["a_b", "c"], "estimate": [0.5, 0.25], "low": [-0.1, None], "high": [0.75, None]})
    head, _, first, second = as_latex(table).splitlines()[2:6]
    assert head == r"Claim & Estimate {[}95\% CI] \\"
    assert (first, second) == (r"a\_b & 0.500 {[}$-$0.100, 0.750] \\", r"c & 0.250 \\")


@pytest.mark.slow
def test_a_run_exports(command, needs_browser, tmp_path):
    folder = RunFolder(tmp_path / "run")
    folder.open({}, {"identity": ""})
    folder.save("rsa", {"short": pd.DataFrame({"a": [1 / 3]}), "long": pd.DataFrame({"a": range(500)})}, 0, "cpu")
    figure = blank_figure("my axis").add_scatter(x=[1, 2], y=[3, 4]).to_plotly_json()
    shown = [nbformat.v4.new_output("display_data", data) for data in ({PLOTLY: figure}, {"text/markdown": "*Why.*"})]
    for page, outputs in (("index", []), ("traversal/rsa", shown)):
        executed_notebook(folder, page).parent.mkdir(parents=True, exist_ok=True)
        cells = [nbformat.v4.new_code_cell("", outputs=outputs)]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), executed_notebook(folder, page))
    assert command("export", folder.path, "--figures", "svg,PNG,pdf").exit_code == 0
    out = folder.path / "export"
    assert (
        pd.read_csv(out / "tables/rsa.short.csv").a[0] == 1 / 3 and len(pd.read_csv(out / "tables/rsa.long.csv")) == 500
    )
    assert sorted(path.name for path in out.glob("tables/*.tex")) == ["claims.tex", "rsa.short.tex"]
    assert "my axis" in "".join(ElementTree.parse(out / "figures/rsa-1.svg").getroot().itertext())
    assert (out / "figures/rsa-1.png").read_bytes().startswith(b"\x89PNG")
    width = re.search(rb"/MediaBox \[0 0 ([\d.]+)", (out / "figures/rsa-1.pdf").read_bytes())[1]
    assert float(width) / 72 == pytest.approx(3.25, abs=0.03)  # inches
    assert pd.read_csv(out / "figures/captions.csv").to_numpy().tolist() == [["rsa-1", "Why."]]
