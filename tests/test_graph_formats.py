"""Files that are easy to misread, the formats of other tools, and the options that settle a doubt."""

import json
import re
from pathlib import Path
from random import Random

import networkx as nx
import pandas as pd
import pytest
import scipy.io
from test_graph_files import LABELS, arcs, expect, random_graph
from typer.testing import CliRunner

from searcheval.errors import InputError
from searcheval.store.folder import RunFolder
from searcheval.store.settings import load_settings
from searcheval.store.suites import graph_note, suite_tasks
from searcheval.study.cli.app import app
from searcheval.tasks.graph_files import read_graph, summary

MISREAD = Path(__file__).parent / "data" / "misread"
TRIPS = "from,to,distance_km,minutes\n" + "".join(f"n{i},n{i + 1},{i + 2},{i + 50}\n" for i in range(12))


@pytest.fixture
def read(tmp_path):
    def read(text, name="graph.txt", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_graph(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("name", "nodes", "spec"),
    [
        ("neighbour-weight-pairs.txt", 5, "1|2|40 / 1|3|15 / 2|4|25 / 2|5|60 / 3|4|70 / 4|5|10"),
        ("neighbour-weight-pairs-sink.txt", 5, "1|2|7 / 1|3|2 / 2|4|1 / 3|2|3 / 3|5|9 / 4|5|2"),
        ("count-line-and-query.txt", 6, "0|1|5 / 0|2|2 / 1|3|4 / 2|3|9 / 2|4|3 / 3|5|1 / 4|5|8 / 1|2|1"),
        ("lone-node.sif", 5, "geneA|geneB / geneB|geneC / geneC|geneE"),
        ("counts-on-two-lines.txt", 5, "0|1 / 1|2 / 2|3 / 3|4 / 0|4"),
        ("counts-on-two-lines-weighted.txt", 5, "0|1|3 / 0|2|6 / 1|3|2 / 2|3|4 / 3|4|1 / 1|4|9"),
        ("unmatched-bracket.csv", 4, "Oak Lane|Ferry [north]|3 / Oak Lane|Old Granary [eas|5 / Ferry [north]|Chapel|2"),
        ("dimacs.gr", 4, "1|2|6 / 2|3|2 / 1|3|11 / 3|4|5 / 4|1|7"),
        ("matrix-market.mtx", 4, "2|1 / 3|2 / 4|3 / 4|1"),
    ],
)
def test_files_that_are_easy_to_misread(read, name, nodes, spec):
    text = (MISREAD / name).read_text()
    saved = ["My network\n\n" + text, text.replace("\n", "\r\n\r\n"), "# note\n" + text]
    for found in (read_graph(MISREAD / name), read(text), *map(read, saved)):
        expect(found, spec, directed=name == "dimacs.gr")
        assert len(found.nodes) == nodes


def test_a_start_and_a_goal_are_reported_and_prose_is_refused():
    assert summary(read_graph(MISREAD / "count-line-and-query.txt")).items() >= {"start": "0", "goal": "5"}.items()
    with pytest.raises(InputError, match="line 1: this is a sentence"):
        read_graph(MISREAD / "prose.txt")


@pytest.mark.parametrize(
    ("text", "nodes", "spec"),
    [
        ("4 3\n0 1\n1 2\n2 3\n0 3", 4, "0|1 / 1|2 / 2|3"),
        ("5 4\n0 1\n1 2\n2 3\n3 4\n0 4", 5, "0|1 / 1|2 / 2|3 / 3|4"),
        ("6 2 3\n0 1\n1 2\n0 2\n0 5\n4 1", 6, "0|1 / 1|2"),
        ("9 2\n0 1 4\n1 2 5\n0", 9, "0|1|4 / 1|2|5"),
        ("4,2,\n1,2,4\n2,4,5\n1,4,", 4, "1|2|4 / 2|4|5"),
        ("3 3\n0 1\n1 3\n3 2", 4, "0|1 / 1|3 / 3|2"),
        ("a b:2 c:3\nb c:4", 3, "a|b|2 / a|c|3 / b|c|4"),
        ("A pp B C\nD\nB pd E", 5, "A|B / A|C / B|E"),
        ("A likes B\nB likes C\nD", 4, "A|B / B|C"),
        ("c colours\np edge 3 2\ne 1 2\ne 2 3", 3, "1|2 / 2|3"),
        ("*Vertices 3\n*Arcs\n*Edges\n1 2 4\n2 3", 3, "1|2|4 / 2|3"),
        ('*Vertices 3\n% note\n1 "x"\n2 "x"\n3 "y"\n*Edgeslist\n1 2 3', 3, "1|2 / 1|3"),
        ("Room 1: Room 2 7, Room 3 9\nRoom 2: Room 3 4", 3, "Room 1|Room 2|7 / Room 1|Room 3|9 / Room 2|Room 3|4"),
        ("D E(2)\nL J(3)\nB F(4) E(7)\nJ E(5) D(6)", 6, "D|E|2 / L|J|3 / B|F|4 / B|E|7 / J|E|5 / J|D|6"),
        ("New York,5\nSan Jose,7", 4, "New York|5 / San Jose|7"),
        ("from,to\nWar and Peace and More,From Here to There", 2, "War and Peace and More|From Here to There"),
    ],
)
def test_others_of_their_kinds(read, text, nodes, spec):
    found = read(text)
    expect(found, spec)
    assert len(found.nodes) == nodes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("6 8\n0 1 5\n0 2 2\n1 3 4\n0 5", "no weight"),
        ("4 3\n1 2\n2 3\n3 4", "line 1: an edge, or the counts"),
        ("1 2 40 3 15\n2 4 25\n3 4 70", "line 1: cannot tell the labels from the weights"),
        ("Room 1 Room 2 7\nRoom 2 Room 3 8", "line 1: put quotes"),
        ("Yuma: San Jose(2) Erie(4)\nSan Jose: Troy(5)", "line 1: 'San Jose(2) Erie'"),
        ("Yuma: San Jose Erie\nErie: Troy\nSan Jose: Troy", "line 1: 'San Jose Erie'"),
        ("Ann is linked to Bob.\nBob is linked to Cy.", "line 1: this is a sentence"),
        ("1 2,7 3,2\n2 4\n3 2,3 5,9\n4 5,2", "line 2"),
        ("0,0 0,1\n0,1 1,1", "line 1: '0 0' looks like part of a list"),
        ("Boston,New York, NY\nSalem,Boston", "line 1: this may be a node and its neighbours"),
        ("A -> B 3\nB -> C\nC -> D 2", "line 2"),
        ("A,B,3,7\nB,C,4,8\nB,D,5,9", "column '3' or '4'; choose with --weight"),
        ("from,to,lanes,toll\nA,B,2,5", "'lanes' or 'toll'"),
        ('[{"source": 1, "target": 2, "length": 5, "travel_time": 9}]', "'length' or 'travel_time'"),
        ("graph { a -- b [weight=8]; b -- c }", "edge 2: no weight"),
        ("p sp 3 3\na 1 2 5\na 2 3 1", "line 1: announces 3 edges"),
        ("p sp 3 1\na 1 4 5", "line 2: expected"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 1,5", "line 3: expected 3 plain numbers"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 1", "Truncated"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 2", "must be square"),
        ("*Vertices 2\n*Edges\n1 3", "line 3: expected nodes from 1 to 2"),
        ("*Vertices 2\n*Edges\n1 2 far", "line 3: the weight 'far'"),
        ("PK\x03\x04 and no more", "no Excel workbook"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_what_does_not_fit_is_refused(read, text, cause):
    with pytest.raises(InputError, match=f"graph.txt.*{re.escape(cause)}"):
        read(text)


def test_the_format_settles_a_doubt(read):
    text = "1 2 3\n2 4 5\n3 6 7"
    expect(read(text, format="edgelist"), "1|2|3 / 2|4|5 / 3|6|7")
    expect(read(text, format="adjlist"), "1|2 / 1|3 / 2|4 / 2|5 / 3|6 / 3|7")
    assert read(text, format="matrix").self_loops == 3
    expect(read("Ann knows Bob\nCy knows Di", format="SIF"), "Ann|Bob / Cy|Di")
    expect(read("4 3\n0 1\n1 2\n2 3", format="edgelist"), "4|3 / 0|1 / 1|2 / 2|3")
    for format, cause in (("gml", "not in the format gml"), ("csv2", "choose from edgelist"), ("matrix", "square")):
        with pytest.raises(InputError, match=cause):
            read("A,B\nB,C", format=format)


def test_the_weight_is_chosen_by_name(read):
    with pytest.raises(InputError, match="'distance_km' or 'minutes'; choose with --weight"):
        read(TRIPS)
    assert [read(TRIPS, weight=name).edges[0][2] for name in ("distance_km", "MINUTES", "none")] == [2, 50, 1]
    assert read("A,B,3,7\nB,C,4,8", weight="4").edges[0][2] == 7
    assert read("graph { a -- b [len=2, penwidth=4] }", weight="penwidth").edges[0][2] == 4
    assert not read("A B 3\nA C", weight="none").weighted
    with pytest.raises(InputError, match="choose from distance_km, minutes, none"):
        read(TRIPS, weight="km")


def test_a_study_takes_the_weight_says_what_it_read_and_records_only_what_is_set(tmp_path):
    (path := tmp_path / "trips.csv").write_text(TRIPS)
    settings = load_settings(graph=path, weight="minutes", profile="smoke")
    assert min(weight for task in suite_tasks(settings, "base", 2).values() for *_, weight in task.edges) >= 50
    assert "13 nodes, 12 edges, undirected" in graph_note(settings) and "'n2' -- 'n3' at 52" in graph_note(settings)
    plain = load_settings(graph=path, profile="smoke").recorded()
    assert settings.recorded() == plain | {"weight": "minutes"} and not {"weight", "format"} & plain.keys()
    (folder := RunFolder(tmp_path / "run")).open(plain, {"identity": "x"})
    with pytest.raises(InputError, match="weight"):
        folder.check_settings(settings.recorded())


@pytest.mark.slow
def test_the_commands_take_the_options(tmp_path):
    (path := tmp_path / "trips.csv").write_text(TRIPS)
    shown = CliRunner().invoke(app, ["graph", str(path), "--weight", "none", "--format", "edgelist", "--json"])
    assert not json.loads(shown.stdout)["weighted"]
    for command in ("run", "sweep"):
        words = f"{command} --model control --profile smoke --chapters behaviour --dry-run --weight minutes --start n0"
        done = CliRunner().invoke(app, [*words.split(), "--graph", str(path)], catch_exceptions=False)
        assert done.exit_code == 0 and "'n0' -- 'n1' at 50" in done.stderr


def test_pajek_and_matrix_market_as_networkx_and_scipy_write_them(tmp_path):
    for seed in range(10):
        graph = random_graph(Random(seed), LABELS)
        nx.write_pajek(graph, tmp_path / "a.net")
        numbered = nx.convert_node_labels_to_integers(graph, 1)
        matrix = nx.to_scipy_sparse_array(numbered)
        scipy.io.mmwrite(tmp_path / "a.mtx", matrix if seed % 2 else matrix.toarray())
        for name, own in (("a.net", graph), ("a.mtx", numbered)):
            found = read_graph(tmp_path / name)
            assert (arcs(found.graph), set(found.nodes)) == (arcs(own), set(map(str, own)))
            assert found.directed == own.is_directed() and not found.repeated_edges


def test_a_workbook(tmp_path):
    edges = pd.DataFrame({"From": ["007", "NA"], "To": ["NA", "New York, NY"], "km": [1.5, 2]})
    for sheet, first in (("Edges", edges[:1]), ("Roads", edges[["km"]]), ("Other", edges)):
        with pd.ExcelWriter(tmp_path / f"{sheet}.xlsx") as book:
            first.to_excel(book, sheet_name="First")
            edges.to_excel(book, sheet_name=sheet, startrow=2, startcol=1, index=False)
    for sheet in ("Edges", "Roads"):
        expect(read_graph(tmp_path / f"{sheet}.xlsx"), "007|NA|1.5 / NA|New York, NY|2")
    with pytest.raises(InputError, match="2 sheets"):
        read_graph(tmp_path / "Other.xlsx")
    data = (tmp_path / "Edges.xlsx").read_bytes()
    at = data.index(b"xl/workbook.xml") + 15
    (tmp_path / "damaged.xlsx").write_bytes(data[:at] + b"\xff" * 20 + data[at + 20 :])
    with pytest.raises(InputError, match="no Excel workbook"):
        read_graph(tmp_path / "damaged.xlsx")


MARKUP = [
    '<graphml><key id="w" for="edge" attr.name="Weight" attr.type="int"><default>2</default></key>'
    '<graph edgedefault="undirected"><node id="a"/><edge id="e" source="c" target="007" directed="true"/>'
    '<edge id="e" source="a" target="c"><data key="w">9</data></edge>'
    '<edge id="e" source="a" target="c"><data key="w">1</data></edge></graph></graphml>',
    '<gexf xmlns="http://gexf.net/1.3"><graph defaultedgetype="directed"><nodes><node id="a"/></nodes><edges>'
    '<edge source="c" target="007" weight="2"/><edge source="a" target="c" type="undirected"/></edges></graph></gexf>',
    "Graph [ directed 1 node [ id a ] node [ id c ] node [ id 007 ] edge [ source c target 007 weight 2e+00 ]\n"
    "edge [ source a target c weight 9 ] edge [ source a target c weight 1 ] edge [ source c target a weight 1 ] ]",
]


@pytest.mark.parametrize("text", MARKUP, ids=["graphml", "gexf", "gml"])
def test_markup_keeps_the_order_of_edges_repeats_and_mixed_directions(read, text):
    """A stored run's tasks depend on the order."""
    assert read(text).edges == (("c", "007", 2), ("a", "c", 1), ("c", "a", 1))


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", "Århus Éire Zoë"),
        ("cp1252", "Málaga Logroño Cádiz"),
        ("cp1252", "Orléans Besançon Nîmes"),
        ("cp1252", "Tromsø Bodø Ålesund"),
        ("cp1251", "Москва Тверь Псков"),
        ("cp932", "東京 大阪 京都"),
        ("utf-16-be", "a b ë"),
    ],
)
def test_encodings(read, encoding, labels):
    a, b, c = labels.split()
    assert read(f"from,to\n{a},{b}\n{b},{c}\n", encoding=encoding).nodes == (a, b, c)
