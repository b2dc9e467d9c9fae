"""Graph files: as people save them, against NetworkX, and damaged."""

import csv
import json
import subprocess
import sys
from pathlib import Path
from random import Random

import networkx as nx
import pandas as pd
import pytest

from searcheval.errors import InputError
from searcheval.tasks.formats import graph_listing
from searcheval.tasks.graph_files import as_json, describe_file, read_graph
from searcheval.tasks.planner import optimal_paths, path_value

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public sample files are not beside the project")
LABELS = ["007", "7", "NA", "Zoë", "New York, NY", "<b>x</b>", "None", "none", "1.10", "東京", "O'Hare", "a;b", "C#"]


@pytest.fixture
def read(tmp_path):
    def read(text, name="graph.txt", directed=None, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_graph(tmp_path / name, directed)

    return read


def arcs(graph):
    """Every way along an edge, with its weight."""
    return {(str(u), str(v)): float(w) for u, v, w in graph.to_directed().edges(data="weight", default=1) if u != v}


def expect(found, spec, directed=False):
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_weighted_edges_from((*edge.split("|"), 1)[:3] for edge in spec.split(" / "))
    assert (arcs(found.graph), found.directed) == (arcs(graph), directed), found.notes


PLAIN = [
    "A,B\nB,C\nC,D",
    "source,target\nA,B\nB,C\nC,D\n",
    "A B\nB\tC\n\nC   D\n",
    "A;B;\nB;C;\n;;\nC;D;\n",
    "A,B;\nB,C;\nC,D;",
    "sep=;\nFrom;To\nA;B\nB;C\nC;D",
    "My graph\n\nnode1,node2\nA,B\nB,C\nC,D",
    "My graph,\nExported today,\nA,B\nB,C\nC,D\n,\nTotal: 3 edges,",
    "Friends, 2024 edition\n\nA B\nB C\nC D",
    "# a comment, with a comma\n% another\nA B # the first\nB C\n// third\nC D",
    ",u,v\n0,A,B\n1,B,C\n2,C,D",
    ",0,1\n0,A,B\n1,B,C\n2,C,D",
    "0,1\nA,B\nB,C\nC,D",
    "0,A,B\n1,B,C\n2,C,D",
    '"from" "to"\n"1" "A" "B"\n"2" "B" "C"\n"3" "C" "D"',
    "Id,Target,Source,Type,Label,timeset,Weight\n0,B,A,Undirected,,,1.0\n1,C,B,Undirected,,,1.0\n2,D,C,Undirected,,,1",
    "source,target,year\nA,B,2020\nB,C,2021\nsource,target,year\nC,D,2020",
    '"A,B"\n"B,C"\n"C,D"',
    ",A,B\n,B,C\n,C,D",
    "'A','B'\n'B','C'\n'C','D'",
    "| from | to |\n|---|---|\n| A | B |\n| B | C |\n| C | D |",
    "A B {}\nB C {}\nC D {}",
    "A,B,friend\nB,C,foe\nC,D,friend",
    "A pp B\nB pp C\nC pd D",
    "A - B\nB - C\nC - D",
    "A-B\nB-C\nC-D",
    "A -- B -- C;\nC <-> D;",
    "A: B\nB: A, C\nC: B, D\nD: C",
    "A: [B]\nB: [C]\nC: [D]\nD: []",
    "B:A,C\nC:D",
    "B: A, C\nC: D\nA: none\nD: -",
    "B -- [A, C]\nC -- [D]\nD -- []",
    "B -- A C\nC -- D",
    "1. A - B\n2. B - C\n3. C - D",
    "The edges\n* A,B\n* B,C\n* C,D",
    "- B: A, C\n- C: D",
    "(A,B) (B,C)\n(C,D)",
    "A-B, B-C, C-D",
    "departure,arrival,origin,destination\n8h,9h,A,B\n9h,10h,B,C\n10h,11h,C,D",
    "start_time,end_time,start_station_name,end_station_name\n8,9,A,B\n9,10,B,C\n10,11,C,D",
    "from,to,start_stop,end_stop\n8:00,9:00,A,B\n9:00,10:00,B,C\n10:00,11:00,C,D",
    "source_type,source_id,target_type,target_id\nuser,A,user,B\nuser,B,page,C\npage,C,page,D",
    "from_lat,from_city,to_lat,to_city\n1.5,A,2.5,B\n2.5,B,3.5,C\n3.5,C,4.5,D",
    "from_land,from_city,to_land,to_city\nUK,A,UK,B\nUK,B,UK,C\nUK,C,FR,D",
    "source,from,to\nweb,A,B\nweb,B,C\nbook,C,D",
    "start_time,end_time,pickup,dropoff\n8,9,A,B\n9,10,B,C\n10,11,C,D",
    "from,to,time\nA,B,1600000000\nB,C,1600000005\nC,D,1600000009",
    "employee,manager\nA,\nB,A\nC,B\nD,C",
    "parent,child\nA,B\nB,C\nC,D\nNULL,A",
    "B A C\nD C\nA",
    "B,A,C\nD,C,",
    'node,neighbors\nB,"A,C"\nD,C',
    "node\tneighbors\nB\tA C\nD\tC",
    ",A,B,C,D\nA,0,1,0,0\nB,1,0,1,0\nC,0,1,0,1\nD,0,0,1,0",
    "Matrix,,,,\nnode,A,B,C,D\nD,,,1,\nC,,1,,1\nB,1,,1,\nA,,1,,",
    "  A B C D\nA 0 1 0 0\nB 1 0 1 0\nC 0 1 0 1\nD 0 0 1 0",
    "A,B,C,D\n0,1,0,0\n1,0,1,0\n0,1,0,1\n0,0,1,0",
    "A 0 1 0 0\nB 1 0 1 0\nC 0 1 0 1\nD 0 0 1 0",
    ",A,B,C,D\nA,False,True,False,False\nB,True,False,True,False\nC,False,True,False,True\nD,False,False,True,False",
    '[["A","B"],["B","C"],["C","D"]]',
    "[('A', 'B'), ('B', 'C'), ('C', 'D')]",
    "('A', 'B')\n('B', 'C')\n('C', 'D')",
    "graph = {'B': ['A', 'C'], 'C': {'D'}}",
    '{"from":"A","to":"B"}\n{"from":"B","to":"C"}\n{"from":"C","to":"D"}',
    '{"nodes":[{"name":"A"},{"name":"B"},{"name":"C"},{"name":"D"}],'
    '"links":[{"source":0,"target":1},{"source":1,"target":2},{"source":2,"target":3}]}',
    '[{"data":{"id":"A"}},{"data":{"source":"A","target":"B"}},{"data":{"source":"B","target":"C"}},'
    '{"data":{"source":"C","target":"D"}}]',
    'strict graph "G" {\nnode [shape=box]; rankdir=LR\nA:n -- B /* -- D */ subgraph x { C -- {B; d} } d [label="D"] }',
    "graph [ node [ id A ] node [ id B ] node [ id C ] node [ id D ]\n"
    "edge [ source A target B ] edge [ source B target C ] edge [ source C target D graphics [ w 2 ] ] ]",
]
WEIGHTED = [
    "A,B,1.5\nB,C,2\nC,D,1250",
    "A,B,1.5\nB,C,2\nC,D,1250\x1a",
    "from,to,weight\nA,B,１．５\nB,C,２\nC,D,1250",
    "Von;Nach;Gewicht\nA;B;1,5\nB;C;2\nC;D;1.250",
    'source,target,weight\nA,B,1.5\nB,C,2\nC,D,"1,250"',
    "A B 1,5\nB C 2\nC D 1250",
    "A\tB\t1,5\nB\tC\t2\nC\tD\t1 250",
    "weight,target,source\n1.5,B,A\n2,C,B\n1.25E+03,D,C",
    "Stadt,Ort,Strecke\nA,B,1.5\nB,C,2\nC,D,1250",
    ",Stadt,Ort,Strecke\n0,A,B,1.5\n1,B,C,2\n2,C,D,1250",
    "# weight source target\n1.5 A B\n2 B C\n1250 C D",
    "A B {'weight': 1.5}\nB C {'color': 'red', 'weight': 2}\nC D {'weight': np.float64(1250.0)}",
    "A B 1.5 1600000000\nB C 2 1600000001\nC D 1250 1600000002",
    "A -- B: 1.5\nB -- C (2)\nC -- D [weight=1250]",
    "A - B 1.5\nB - C 2\nC - D 1250",
    "B: A:1.5, C:2\nC: D:1250",
    "B: A 1.5, C 2\nC: D 1250",
    "A: B 1.5\nB: C 2\nC: D 1250",
    "B: A (1.5) C (2)\nC: D (1250)",
    "B: [('A', 1.5), ('C', 2)]\nC: [('D', 1250)]\nD: []",
    "B -- A (1.5), C (2)\nC -- D (1250)",
    "B -- (A, 1.5), (C, 2)\nC -- (D, 1250)",
    "B A 1.5 C 2\nC D 1250",
    "A - B, 1.5\nB - C, 2\nC - D, 1250",
    "A-B 1.5\nB-C 2\nC-D 1250",
    "A-B: 1.5\nB-C: 2\nC-D: 1250",
    "edge,weight\nA-B,1.5\nB-C,2\nC-D,1250",
    "A-B;1,5\nB-C;2\nC-D;1250",
    "(A, B, 1.5), (B, C, 2), (C, D, 1250)",
    "from,to,time\nA,B,1.5\nB,C,2\nC,D,1250",
    "flight,departure,arrival,origin,destination,distance\nF,8:00,9:00,A,B,1.5\nG,9:00,9:30,B,C,2\nH,1:00,2:00,C,D,1250",
    ";A;B;C;D\nA;0;1,5;inf;inf\nB;1,5;0;2;inf\nC;inf;2;0;1250\nD;inf;inf;1250;0",
    '{"A":{"B":1.5},"B":{"C":{"weight":2}},"C":[["D",1250]]}',
    '{"graph":{"directed":false,"edges":[["A","B",1.5],["B","C",2],["C","D",1250]]}}',
    "graph { edge [len=2]; A -- B [len=1.5]; B -- C; C -- D [len=1250] }",
    'graph { A -- B [label="1.5"]; B -- C [label=2]; C -- D [label=1250] }',
]


@pytest.mark.parametrize("text", PLAIN)
def test_one_graph_in_many_forms(read, text):
    found = read(text)
    expect(found, "A|B / B|C / C|D")
    assert sorted(found.nodes) == list("ABCD") and not found.weighted


@pytest.mark.parametrize("text", WEIGHTED)
def test_one_weighted_graph_in_many_forms(read, text):
    expect(read(text), "A|B|1.5 / B|C|2 / C|D|1250")


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("A -> B\nC <- B", "A|B / B|C"),
        ("0 -> 1\n1 -> 2\n2 -> 3", "0|1 / 1|2 / 2|3"),
        ("0 -> [1, 2]\n1 -> [3]\n3 -> []", "0|1 / 0|2 / 1|3"),
        ("A <- [B, C]", "B|A / C|A"),
        ("A -> B C\nB -> D", "A|B / A|C / B|D"),
        ("A -> B\nB -> none", "A|B"),
        ("0 -> 1 2\n1 -> 0 2\n2 -> 0 1", "0|1 / 0|2 / 1|0 / 1|2 / 2|0 / 2|1"),
        ("0 -> 1 5\n1 -> 2 7", "0|1|5 / 1|2|7"),
        ("0 -> 1 -> 2 -> NULL\n1 -> 2 -> NULL", "0|1 / 0|2 / 1|2"),
        ("0 -> 1 -> 2\n1 -> 3", "0|1 / 1|2 / 1|3"),
        ("Salem -> Boston\nBoston -> New York", "Salem|Boston / Boston|New York"),
        ("Salem -> Boston 16\nBoston -> New York 215", "Salem|Boston|16 / Boston|New York|215"),
        ("(0, 0) -> (0, 1)\n(0, 1) -> (1, 1)", "(0, 0)|(0, 1) / (0, 1)|(1, 1)"),
        ("- A -> B\n- B -> C", "A|B / B|C"),
        ("- 1 2\n- - 3\n- - -", "0|1 / 0|2|2 / 1|2|3"),
        ("Room 1 -> Room 2, Room 3\nRoom 2 -> Room 3", "Room 1|Room 2 / Room 1|Room 3 / Room 2|Room 3"),
        ("1 -> 2, 3\n2 -> 3, 4", "1|2 / 1|3 / 2|3 / 2|4"),
        ("New York, NY -> Boston, MA\nBoston, MA -> Salem", "New York, NY|Boston, MA / Boston, MA|Salem"),
        ("# Directed graph\n# FromNodeId\tToNodeId\n0\t1\n1\t2", "0|1 / 1|2"),
        ("Target,Source,Type\nB,A,Directed\nC,B,Undirected", "A|B / B|C / C|B"),
        ("0 1 0\n0 0 1\n0 0 0", "0|1 / 1|2"),
        ("[[0, 5, 0], [0, 0, 2], [7, 0, 0]]", "0|1|5 / 1|2|2 / 2|0|7"),
        ("[[0 1 0]\n [0 0 1]\n [0 0 0]]", "0|1 / 1|2"),
        ("0,1,2\n0,1,0\n0,0,1\n0,0,0", "0|1 / 1|2"),
        (",0,1\n0,0,1\n1,0,0", "0|1"),
        ("digraph{a->b[dir=both];b->c}", "a|b / b|a / b|c"),
        ('DiGraph { a, "b" + "c":p:n -> subgraph { <<b>d</b>> -> e } }\nDrawn by me', "a|d / a|e / bc|d / bc|e / d|e"),
        ('*Vertices 3\n1 "a b"\n*Arcs\n1 2 1,5 c Blue\n*Edges\n2 3 c Red', "a b|2|1.5 / 2|3 / 3|2"),
    ],
)
def test_directed_forms(read, text, spec):
    expect(read(text), spec, directed=True)


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("A,B", "A|B"),
        ("0 - 1\n1 - 2\n2 - 5\n5 - 7", "0|1 / 1|2 / 2|5 / 5|7"),
        ("0: 1 2\n1: 3 4", "0|1 / 0|2 / 1|3 / 1|4"),
        ("0: (1, 4), (2, 1)\n1: (3, 5)", "0|1|4 / 0|2|1 / 1|3|5"),
        ("Hall: Room 1, Room 2\nLobby: Room 2", "Hall|Room 1 / Hall|Room 2 / Lobby|Room 2"),
        ('Hall: "Room 1"\nLobby: "none"', "Hall|Room 1 / Lobby|none"),
        ("A: none\nnone: B", "A|none / none|B"),
        ("(0,1) (1,2) (2,3) (0,3)", "0|1 / 1|2 / 2|3 / 0|3"),
        ("source,target\nitem-1,5\nitem-2,5", "item-1|5 / item-2|5"),
        ("[[1,2],[0,3],[0,3],[1,2]]", "0|1 / 0|2 / 1|3 / 2|3"),
        ("[[1,2],[3],[3],[]]", "0|1 / 0|2 / 1|3 / 2|3"),
        ("[[0,1],[1,2],[2,3],[3,0]]", "0|1 / 1|2 / 2|3 / 3|0"),
        ('"a)",":("\n":(","b:"', "a)|:( / :(|b:"),
        ("id,name,parent_id\n1,root,\n2,a,1.0\n3,b,2.0", "2|1 / 3|2"),
        ("source_type,target_type,n\nx,y,2\ny,z,3", "x|y|2 / y|z|3"),
        ("start,end\nstart,mid\nmid,end", "start|end / start|mid / mid|end"),
        ("node1,node2\nnode3,node4\nnode4,node5", "node1|node2 / node3|node4 / node4|node5"),
        ("a,b\nc,d\nd,e", "a|b / c|d / d|e"),
        ("source,target\nsource,a\na,target", "source|a / a|target"),
        ("x,1\n1,2\n2,3", "x|1 / 1|2 / 2|3"),
        ("a,b\n1,2\n2,3", "1|2 / 2|3"),
        ("#py,#js\n#js,go\n# note\ngo,#py", "#py|#js / #js|go / go|#py"),
        ("source,target\n#1,go\ngo,c\n#c,go", "#1|go / go|c"),
        ("GO:1,GO:2\nGO:2,GO:3", "GO:1|GO:2 / GO:2|GO:3"),
        ("New York   San Jose   3\nSan Jose   Reno       4", "New York|San Jose|3 / San Jose|Reno|4"),
        ('"New York, NY" Boston\nBoston "San Jose"', "New York, NY|Boston / Boston|San Jose"),
        ("New York, NY\tBoston\nBoston\tSalem", "New York, NY|Boston / Boston|Salem"),
        ("(0, 0)\t(0, 1)\n(0, 1)\t(1, 1)", "(0, 0)|(0, 1) / (0, 1)|(1, 1)"),
        ('="007",="7"\n="7",NA', "007|7 / 7|NA"),
        ("0 1 4\n1 2 5\n2 0 6", "0|1|4 / 1|2|5 / 2|0|6"),
        ("0,1,1\n1,2,1\n0,2,1", "0|1 / 1|2 / 0|2"),
        ("0 1 3\n1 0 2\n2 1 3\n3 0 2", "0|1 / 1|2 / 2|3 / 3|0"),
        ("3 2\n1 2 5\n2 3 7", "1|2|5 / 2|3|7"),
        ("Karate club\n1 2 5\n1 3 7", "1|2|5 / 1|3|7"),
        ("from,to\n1,2.0\n2,3.0", "1|2 / 2|3"),
        ("Zoe\u0308,A\nZoë,B", "Zoë|A / Zoë|B"),
        ("from,to,length\n-,-,km\nA,B,2", "A|B|2"),
        (",0,1,2\n0,0,1,5\n1,1,2,6\n2,2,3,7\n3,3,4,8", "0|1|5 / 1|2|6 / 2|3|7 / 3|4|8"),
        (",1,0,0\n1,,1,0\n0,1,,1\n0,0,1,", "0|1 / 1|2 / 2|3"),
        ("Dept: A,Dept: B\nDept: B,Dept: C", "Dept: A|Dept: B / Dept: B|Dept: C"),
        ("person,friend\nAnn,Bob\nBob,Cy", "Ann|Bob / Bob|Cy"),
        ("0,1\n1,2\n2", "0|1 / 1|2"),
        ("Road network\n\nA B\nB C\nC D", "A|B / B|C / C|D"),
        ("from,to,weight\nA,B,3 km\nB,C,4.5 km\n,,7.5", "A|B|3 / B|C|4.5"),
        ('{"nodes": ["a", "b"], "matrix": [[0, 2], [2, 0]]}', "a|b|2"),
        (f"{1:.18e} {20:.18e}", "1|20"),
        ("A,B,0\nB,C,2", "A|B|0 / B|C|2"),
        ("<b>x</b>,graph\ngraph,[y]", "<b>x</b>|graph / graph|[y]"),
    ],
)
def test_what_only_looks_like_something_else(read, text, spec):
    expect(read(text), spec)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("1 2 3\n2 3 1\n3 4 2", "read as an edge and its weight"),
        ("1 2 3\n2 4 5\n3 6 7", "read as an edge and its weight"),
        ("Salem -> Boston\nBoston -> New York", "'New York' was read as one label"),
        ("employee,manager\nAnn,\nBob,Ann", "none above it: 1 row (first at line 2)"),
        ("1 2 3\n2 1\n3 1", "read as a node and its neighbours"),
        ("who,whom\nAnn,Bob\nBob,Cy", "If it is a header"),
        ('A,B,"1,250"\nB,C,3', "sets off thousands"),
        ("A;B;1,250\nB;C;3", "is a decimal mark"),
        ("A B\nB A\nB C", "does not say that it is directed"),
        ("Ann,Bob\nbob,Cy", "'Bob' and 'bob'"),
        ("Our team\n\nsource,target\nA,B", "Line 1, 'Our team', was skipped"),
    ],
)
def test_a_choice_between_readings_is_reported(read, text, note):
    assert note in " ".join(read(text).notes)


BOMB = '<?xml version="1.0"?><!DOCTYPE g [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><graphml><node id="&b;"/></graphml>'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no edges"),
        ("source,target\n", "no edges"),
        ("A,A", "no edge between"),
        ("source,target\nA,B\nB,\nC,D", "line 3: the edge 'B,' has no target"),
        ("A,B\nB\nC,D", "line 2"),
        ("source,target,weight\nA,B,2\nB,C,heavy", "line 3: the weight 'heavy'"),
        ("A B 2\nB C 3\nC D inf", "line 3: the weight 'inf'"),
        ("A;B;1,5\nB;C;2.5", "line 2: the weight '2.5' is written unlike"),
        ("source,target\nNew York, NY,Boston\nBoston,Salem", "line 2: 3 cells under a header of 2"),
        ("A,B\nA,New York, NY\nB,C", "line 2"),
        ('A,B\nB,"C\nC,D\n', "line 2: a quote"),
        ("0 1 0 0\n1 0 1 0\n0 1 0 1", "must be square"),
        ("0 1 0 0\n1 0 1\n0 1 0 1\n0 0 1 0", "line 2"),
        (",A,B,C\nA,0,1,0\nB,1,0,1\nD,0,1,0", "must name the same nodes"),
        (",A,B,C\nA,0,1,0\nB,1,0,1", "must name the same nodes"),
        ('{"nodes": [{"id": 1}], "links": [{"source": 1', "line 1, column"),
        ('{"nodes": [1, 2], "links": [{"source": 1}]}', "edge 1 needs"),
        ('{"name": "x"}', "no edges or links"),
        ('{"a":' * 100_000, "nested too deeply"),
        ("digraph {\na -> b\nb -> ", "line 3: not valid DOT"),
        ("graph { a -- b }\ngraph { c -- d }", "line 2"),
        ("graph [\nedge [ source 1 target 2 ]\nedge [", "line 3"),
        ("<?xml version='1.0'?>\n<graphml>\n<graph>", "line 3: not valid XML"),
        (BOMB, "entities"),
        (",A,B,C\nA,0,1,0\nB,1,#DIV/0!,1\nC,0,1,0", "line 3: the weight '#DIV/0!'"),
        ("0,1,0,0\n1,0,one,0\n0,1,0,1\n0,0,1,0", "line 2: the weight 'one'"),
        (",A,B,C,Remark\nA,0,1,0,new\nB,1,0,1,old\nC,0,1,0,old", "see 'Remark'"),
        ("0,1,0\n1,0,1\n0,1,0\n0,0,1", "must be square"),
        ("A,B\n#REF!,C", "line 2: #REF! is a spreadsheet's error"),
        ("New York Boston 215\nBoston Salem 16", "line 1: cannot tell the labels from the weights"),
        ("A: B 3, C\nB: C 1", "line 1: no weight"),
        ("A -> B\nB -> [C, D", "line 2: '[C' looks like part of a list"),
        ("A B\nB: C\nC D\nD E\nE F", "line 2: 'B:'"),
        ("A -> B, C -> D", "line 1: a list between two arrows"),
        ("A -> B; B -> C", "line 1: several edges"),
        ("item-1,5\nitem-2,7", "line 1: 'item-1' may be an edge or a label"),
        ("A-B 3\nB-C 4\nC-D far", "line 3: not an edge like line 1"),
        ("[[1,2],[0,2,3],[0,3],[1,2]]", "may be edges or neighbours"),
        ("from_x,from_y,to_x,to_y\n1,2,3,4\n3,4,5,7", "call them source and target"),
        ("1 Alpha\n2 Beta\n#\n1 2", "Trivial Graph Format"),
        ("A-B 3\nB-C\nC-D 2", "line 2: no weight"),
        ("1 2 5\n1 3\n3 4 2", "line 2: no weight"),
        ("source,target,weight\nA,B,\nB,C,3", "line 2: no weight"),
        ("New York Boston\nBoston Salem\nSalem Reno", "line 1: this may be a node and its neighbours"),
        ("1 2 3\n2 4\n3 4", "--format adjlist"),
        ("graph [ edge [ source A target B ] ]", "undefined source 'A'"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files_are_refused_in_one_line(read, text, cause):
    with pytest.raises(InputError, match="graph.txt") as error:
        read(text)
    assert cause in str(error.value) and "\n" not in str(error.value)


def test_loops_and_repeats_are_counted_and_direction_can_be_set(read):
    text = "A B 5\nB A 2\nA B 7\nB B 1\nB C 1"
    found, one_way = read(text), read(text, directed=True)
    expect(found, "A|B|2 / B|C")
    expect(one_way, "A|B|5 / B|A|2 / B|C", directed=True)
    assert (found.self_loops, found.repeated_edges, one_way.repeated_edges) == (1, 2, 1)
    expect(read("digraph { A -> B }", directed=False), "A|B")
    assert read("0 1 1\n1 0 0\n1 0 0").repeated_edges == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_as_excel_saves(read, encoding):
    expect(read("sep=;\r\nVon;Nach;km\r\nZoë;007;1,5\r\n;;\r\n", encoding=encoding), "Zoë|007|1.5")


def write_table(graph, path, delimiter):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(u, v, *own.values()) for u, v, own in graph.edges(data=True)]
        csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)


def write_json(convert):
    return lambda graph, path: path.write_text(json.dumps(convert(graph), indent=1))


def write_dot(graph, path):
    quoted = nx.relabel_nodes(graph, lambda node: f'"{node}"')
    path.write_text(nx.nx_pydot.to_pydot(quoted).to_string(), encoding="utf-8")


# These state their direction, and keep nodes with no edges.
WHOLE = {
    "graphml": nx.write_graphml,
    "gexf": nx.write_gexf,
    "gml": nx.write_gml,
    "dot": write_dot,
    "edges": write_json(nx.node_link_data),
    "links": write_json(lambda graph: nx.node_link_data(graph, edges="links")),
    "adjacency": write_json(nx.adjacency_data),
    "cytoscape": write_json(nx.cytoscape_data),
    "ours": lambda graph, path: path.write_text(as_json(graph)),
}
LISTS = {
    "pandas": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path),
    "german": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path, sep=";", decimal=",", index=False),
    "matrix": lambda graph, path: nx.to_pandas_adjacency(graph).to_csv(path),
    "csv": lambda graph, path: write_table(graph, path, ","),
    "spaces": lambda graph, path: write_table(graph, path, " "),
    "edgelist": lambda graph, path: nx.write_edgelist(graph, path, delimiter="\t"),
    "dicts": write_json(nx.to_dict_of_dicts),
}


def random_graph(rng, labels):
    n = rng.randint(4, 12)
    graph = nx.gnm_random_graph(n, rng.randint(n, 2 * n), rng.randrange(999), directed=rng.random() < 0.5)
    if rng.random() < 0.5:
        nx.set_edge_attributes(graph, {edge: rng.choice([2.0, 0.25, 30.0, 1e-05]) for edge in graph.edges}, "weight")
    return nx.relabel_nodes(graph, dict(enumerate(rng.sample(labels, n))))


@pytest.mark.parametrize("form", [*WHOLE, *LISTS])
@pytest.mark.parametrize("labels", [LABELS, [str(number) for number in range(12)]], ids=["odd", "numbers"])
@pytest.mark.slow
def test_what_other_libraries_write_reads_back(tmp_path, form, labels):
    for seed in range(8):
        graph, path = random_graph(Random(seed), labels), tmp_path / "graph.txt"
        (WHOLE | LISTS)[form](graph, path)
        found = read_graph(path, None if form in WHOLE else graph.is_directed())
        assert (arcs(found.graph), found.directed) == (arcs(graph), graph.is_directed()), path.read_text("utf-8")
        assert form not in WHOLE or set(found.nodes) == set(graph)


def test_adjacency_lists_and_bare_matrices_read_back(tmp_path):
    for seed in range(40):
        graph, path = random_graph(Random(seed), range(12)), tmp_path / "graph.txt"
        graph = nx.convert_node_labels_to_integers(graph)
        pd.DataFrame(nx.to_numpy_array(graph)).to_csv(path, header=False, index=False, sep=" ,\t"[seed % 3])
        assert arcs(read_graph(path).graph) == arcs(graph)
        nx.write_adjlist(graph, path)
        assert arcs(read_graph(path, graph.is_directed()).graph).keys() == arcs(graph).keys(), path.read_text()


@pytest.mark.parametrize("joint", [": ", " -> "])
@pytest.mark.parametrize("entry", ["{}", "({}, {})", "{} {}", "{} ({})", "{}:{}"])
def test_typed_lists_of_neighbours_read_back(read, joint, entry):
    for seed in range(12):
        rng = Random(seed)
        graph = random_graph(rng, range(12) if seed % 2 else "ABCDEFGHIJKL").to_directed()
        nx.set_edge_attributes(
            graph, {edge: 1 if entry == "{}" else rng.randint(2, 9) for edge in graph.edges}, "weight"
        )
        marker, around = rng.choice(("", "- ", "{}. ")), rng.choice(("{}", "[{}]"))
        lists = {u: ", ".join(entry.format(v, own["weight"]) for v, own in graph[u].items()) for u in graph}
        text = "\n".join(f"{marker.format(i)}{u}{joint}{around.format(lists[u])}" for i, u in enumerate(graph, 1))
        found = read(text, directed=True)
        assert (arcs(found.graph), set(found.nodes)) == (arcs(graph), set(map(str, graph))), text


def test_a_root_with_no_staff_is_a_lone_node(read):
    found = read("employee,manager\nAnn,\nZed,\nBob,Ann")
    assert (set(found.nodes), found.edges) == ({"Ann", "Bob", "Zed"}, (("Bob", "Ann", 1),))


@pytest.mark.slow
def test_damaged_files_raise_nothing_but_input_errors(read):
    rng, outcomes = Random(0), []
    for _ in range(600):
        text = list(rng.choice(PLAIN + WEIGHTED))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text) + 1)
            text[at : at + rng.choice((0, 1, 1, 5, 99))] = rng.choice(["", *',;"\n\t :[]{}#->01', "null", "²"])
        try:
            outcomes.append(bool(read("".join(text)).edges))
        except InputError:
            outcomes.append(False)
    assert 0 < sum(outcomes) < len(outcomes)


@pytest.mark.slow
def test_a_hundred_thousand_edges_are_read_and_the_limit_holds_in_every_format(read, tmp_path, monkeypatch):
    assert len(read("".join(f"n{i},n{i + 1}\n" for i in range(100_000))).edges) == 100_000
    monkeypatch.setattr(graph_listing, "MAX_EDGES", 20)
    for write in (WHOLE | LISTS).values():
        write(nx.complete_graph("abcdefg"), tmp_path / "large.txt")
        with pytest.raises(InputError, match="limit of 20 edges"):
            read_graph(tmp_path / "large.txt")


@needs_data
@pytest.mark.parametrize(
    ("name", "nodes", "reference"),
    [
        ("karate.edgelist", 34, nx.read_edgelist),
        ("hartford_drug.edgelist", 212, nx.read_edgelist),
        ("football.gml", 115, nx.read_gml),
        ("eco-everglades.edges", 69, lambda path: nx.read_weighted_edgelist(path, create_using=nx.DiGraph)),
        ("karate_club.graphml", 34, nx.read_graphml),
        ("friends.adjlist", 8, nx.read_adjlist),
        ("unix.dot", 41, nx.nx_pydot.read_dot),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_public_files_agree_with_networkx_whatever_their_suffix(read, name, nodes, reference):
    found, graph = read((DATA / "graphs" / name).read_text("utf-8")), reference(DATA / "graphs" / name)
    assert set(found.nodes) == set(graph) and len(graph) == nodes
    assert (arcs(found.graph), found.directed) == (arcs(graph), graph.is_directed())
    assert found.self_loops == nx.number_of_selfloops(graph)


@needs_data
def test_each_nlgraph_question_is_a_task_with_the_published_weight():
    path = DATA / "nlgraph" / "shortest_path.json"
    gold = [int(question["answer"].split()[-1]) for question in json.loads(path.read_bytes()).values()]
    assert [-path_value(task, optimal_paths(task)[0]) for task in read_graph(path).tasks] == gold
    assert json.loads(describe_file(path, True))["graphs"] == 380


def test_the_command_reads_standard_input_without_torch():
    code = "import sys; from searcheval.study.cli.app import app; sys.modules['torch'] = None; "
    code += "app(['graph', '-', '--json'])"
    done = subprocess.run([sys.executable, "-c", code], input="A -> B: 2", capture_output=True, text=True, check=True)
    assert json.loads(done.stdout).items() >= {"nodes": 2, "edges": 1, "directed": True, "weighted": True}.items()
