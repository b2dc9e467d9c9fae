import cProfile
import json
import re
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from searcheval.tasks.graphs import make_task
from searcheval.tasks.parsing.parser import parse
from searcheval.tasks.planner import optimal_paths
from searcheval.tasks.prompts import build_prompt, write_scratchpad, write_step
from searcheval.tasks.records import read_answers
from searcheval.tasks.scoring import score
from searcheval.tasks.task import Task, relabel

OUTPUTS = Path(__file__).parents[2] / "shared/data/nlgraph/model_outputs.jsonl"
quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)

# 1 - 10 - 2 is the way; 1 - 3 - 4 - 2 is longer.
NUMBERS = Task(
    ("1", "10", "2", "3", "4"),
    (("1", "10", 1), ("10", "2", 1), ("1", "3", 1), ("3", "4", 1), ("4", "2", 1)),
    start="1",
    goal="2",
)
ROOMS = relabel(NUMBERS, [f"Room {node}" for node in NUMBERS.nodes])
LETTERS = relabel(NUMBERS, "CBADE")
BEST = ("Room 1", "Room 10", "Room 2")
RIGHT = write_scratchpad(ROOMS, BEST).text
ODD_LABELS = ["007", "7", "NA", "None", "none", "Zoë", "New York, NY", "New York", "<b>x</b>", "x", "X", "a", "-1", "1"]
ODD_LABELS += ["1.5", "to", "Step", "Path", "東京", "C++", "C", "a_b", "(0, 1)", "St. Louis", "Room", "A-B", "End"]


def fields(text, task=ROOMS, truncated=False):
    return [(s.current, s.visited, s.frontier, s.next) for s in parse(text, task, truncated).steps]


def assert_round_trip(task):
    path = optimal_paths(task)[0]
    written = write_scratchpad(task, path)
    trace = parse(written.text, task)
    assert trace.answer == path
    assert trace.mentions == written.mentions
    assert [written.text[s.start : s.end] for s in trace.steps] == [
        write_step(task, path, step).text for step in range(1, len(path))
    ]
    assert not any(step.irregularities for step in trace.steps)


@quick
@given(st.sampled_from(["line", "tree", "clustered"]), st.sampled_from(["Room", "Node"]), st.integers(0, 999))
def test_a_written_scratchpad_reads_back(topology, noun, seed):
    assert_round_trip(make_task(topology, 12, 4, noun=noun, seed=seed))


@settings(quick, max_examples=200)
@given(st.lists(st.sampled_from(ODD_LABELS), min_size=5, max_size=5, unique=True))
def test_odd_labels_read_back(labels):
    assert_round_trip(relabel(NUMBERS, labels))


STATES = [
    {"step": 1, "current": "Room 1", "visited": [], "frontier": ["Room 10", "Room 3"], "next": "Room 10"},
    {"step": 2, "current": "Room 10", "visited": ["Room 1"], "frontier": ["Room 2"], "next": "Room 2"},
]
FORMATS = {
    "lower": RIGHT.lower(),
    "upper": RIGHT.upper(),
    "crlf and indent": "  " + RIGHT.replace("\n", "\r\n  "),
    "bold": re.sub(r"(?m)^(\w+):", r"- **\1:**", RIGHT).replace("Step", "### Step"),
    "bold name": re.sub(r"(?m)^(\w+):", r"* **\1**:", RIGHT),
    "bold label": re.sub(r"Room \d+", r"**\g<0>**", RIGHT),
    "latex": re.sub(r"Room \d+", r"$\\text{\g<0>}$", RIGHT),
    "bare": RIGHT.replace("Room ", ""),
    "no headings": re.sub(r"Step \d\n", "", RIGHT),
    "one line": RIGHT.replace("\n\n", "@").replace("\n", " | ").replace("@", "\n"),
    "all on one line": RIGHT.replace("\n", " "),
    "equals": RIGHT.replace(": ", " = "),
    "dashes": RIGHT.replace(": ", " - "),
    "synonyms": RIGHT.replace("Current:", "Current Room is")
    .replace("Frontier", "Choices")
    .replace("Next", "Next node"),
    "notes": RIGHT.replace("Room 10, Room 3", "Room 10 (reward 4) and Room 3 (reward 2)"),
    "bullets": RIGHT.replace("Frontier: Room 10, Room 3", "Frontier:\n  - Room 10\n  - Room 3"),
    "numbered": RIGHT.replace("Frontier: Room 10, Room 3", "Frontier:\n1. Room 10\n2. Room 3"),
    "lines": RIGHT.replace("Frontier: Room 10, Room 3", "Frontier:\nRoom 10\nRoom 3"),
    "verb": RIGHT.replace("Next: ", "Next: move to "),
    "chatty reason": RIGHT.replace("it is the best move.", "the next room is 4. Step 3 is far. Only choice: Room 3."),
    "neighbours too": RIGHT.replace("Frontier:", "Neighbours: Room 4\nFrontier:"),
    "json lines": "\n".join(map(json.dumps, STATES)),
    "json": "```json\n" + json.dumps({"steps": STATES, "path": BEST}, indent=2) + "\n```",
    "sorted json": json.dumps(STATES, sort_keys=True),
    "table": "| Step | Current | Visited | Frontier | Next |\n|---|---|---|---|---|\n"
    "| 1 | Room 1 | - | Room 10, Room 3 | Room 10 |\n| 2 | **Room 10** | {1} | [2] | 2 |\n",
    "upright table": re.sub(r"(?m)^(\w+): (.*)", r"| \1 | \2 |", RIGHT),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    text = FORMATS[name]
    assert fields(text) == fields(RIGHT)
    trace = parse(text, ROOMS)
    assert trace.answer in (BEST, None) and (trace.answer or "path" not in text.lower())
    assert all(text[m.start : m.end].split()[-1] == m.node.split()[-1] for m in trace.mentions)
    assert name in ("crlf and indent", "chatty reason") or trace.steps[0].irregularities


def test_unreadable_empty_and_invented_fields_differ():
    assert fields("Current: Room 99\nVisited: ???\nFrontier: none\nNext: Room 3 or Room 4\n") == [
        ("Room 99", None, (), ("Room 3", "Room 4"))
    ]
    assert fields("Current: Room 100\nNext: Kitchen\n") == [("Room 100", None, None, ("Kitchen",))]
    assert fields("Current: Room 1\nNext: the best one\n") == [("Room 1", None, None, None)]


@pytest.mark.parametrize(
    ("written", "read"),
    [("a neighbour of B", None), ("a", ("A",)), ("A because it is near", ("A",)), ("node a", ("A",))],
)
def test_the_article_is_not_a_node(written, read):
    assert fields(f"Current: C\nNext: {written}\n", LETTERS)[0][3] == read


def test_labels_that_differ_by_case_or_zeros_stay_apart():
    task = relabel(NUMBERS, ["ab", "AB", "007", "d", "e"])
    assert parse("Path: ab, AB, Ab, 7, 007", task).answer == ("ab", "AB", "Ab", "7", "007")


@pytest.mark.parametrize(
    "text",
    [
        "1, 10, 2",
        "[1 10 2]",
        " 1-10-2 with a total weight of 2",
        "The shortest path from node 1 to node 2 is 1,10,2 with a total weight of 2.",
        "The shortest path is node 1 to node 10 and then to node 2, 2 moves in all.",
        "The shortest path is 1, 10, and 2.",
        "**Final answer:**\n\n\\[\n1 \\rightarrow 10 \\to 2\n\\]",
        "\\boxed{1 \\xrightarrow{1} 10 \\xrightarrow{1} 2}",
        "Best route: 1 --(1)--> 10 --(1)--> 2 (total 2)",
        "## Shortest path\n1 → 10 → 2\n\nTotal: 2",
        "<answer>1, 10, 2</answer>",
        '{"shortest_path": [1, 10, 2], "length": 2}',
        "The shortest path is (1, 10), (10, 2).",
        "The shortest path is:\n- node 1 to node 10 with weight 1\n- node 10 to node 2 with weight 1",
        "The shortest path is:\n1. Node 1\n2. Node 10\n3. Node 2",
        "The shortest path is from 1 to 2 via 10.",
        "The shortest distance is 2, via the path 1 -> 10 -> 2.",
        "Shortest path (weight = 2): 1 -> 10 -> 2",
        "Start at node 1, go to node 10, then to node 2.",
        "1 -> 3 -> 4 -> 2 costs 3. 1 -> 10 -> 2 is the shortest.",
        "Paths:\nPath 1: 1, 3, 4, 2\nPath 2: 1, 10, 2\nPath 2 is the shortest.",
        "Path A: 1, 10, 2 (2)\nPath B: 1, 3, 4, 2 (3)\n\nThe shortest path is Path A.",
        "The shortest path is 1, 10, 2. Another path is 1, 3, 4, 2, but it is longer.",
        "The shortest path is 1, 10, 2. The second shortest path is 1, 3, 4, 2.",
        "The shortest path is 1, 10, 2. The path 1, 3, 2 is not valid.",
        "The shortest path is 1, 10, 2. The weights along the shortest path are 1, 1.",
        "The shortest path is 1, 10, 2, as there is no direct edge from 1 to 2.",
        "The shortest path is 1, 10, 2. Wait, let me check. Yes.",
        "The shortest path is 1, 3, 2. Wait, that is wrong. The shortest path is 1, 10, 2.",
        "The path is 1, 3, 2. No, wait. The path is 1, 10, 2.",
        "A shortest path is 1, 10, 2.",
        "The\u00a0shortest\u00a0path is\u202f1,\u00a010, 2.",
        "The shortest path goes from node 1 through node 10 to node 2.",
        "The shortest distance is 2 via 1, 10, 2.",
        "The shortest path is 1, 10, 2. Going via 3 would cost 3, which is longer.",
        "The shortest path is 1, 3, 4, 2. Actually, 1, 10, 2 is shorter.",
        "Path: 1, 3, 4, 2\nActually, a shorter path exists.\nPath: 1, 10, 2",
        "One option is 1, 3, 4, 2 but a shorter one is 1, 10, 2.",
        "All paths:\n1→3→4→2 = 3\n1→10→2 = 2 (shortest)\n",
        "The shortest path is either 1,10,2 or 1,3,4,2.",
        "The shortest path that does not revisit a node is 1, 10, 2.",
        "Step 1: list the paths.\nStep 2: add up.\nAnswer: 1, 10, 2",
        "Current node: 1\nNeighbors: 10, 3\nVisited: {1}\n\nSo the shortest path is 1, 10, 2.",
        "The shortest path is 1, 10, 2.\n\nQ: And back?\nA: The shortest path is 1, 3, 4, 2.",
        "<think>The shortest path is 1, 3, 2.</think>Path: 1, 10, 2",
        "The shortest path is 1, 3, 2.</think>\n1, 10, 2",
        "Path: 1, 10, 2\n<think>The shortest path is 1, 3, 2.",
    ],
)
def test_stated_answers(text):
    trace = parse(text, NUMBERS)
    assert (trace.answer, trace.steps) == (("1", "10", "2"), ())
    assert all(text[m.start : m.end].endswith(m.node) for m in trace.mentions)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "There is no path from 1 to 2.",
        "The shortest path is 2 units long.",
        "To find the shortest path from 1 to 2:\n1, 3, 4, 2 weighs 3\n1, 10, 2 weighs",
        "The routes from 1 to 2:\n1. Path: 1, 3, 4, 2\n   Weight: 3\n2. Pa",
        "Path: 1, 3, 4, 2\nPath: 1, 10, 2\n",
        "The shortest path goes through nodes 3 and 4.",
        "The shortest path is 2 via node 10.",
        "One possible path is 1, 3, 4, 2.",
        "The shortest path so far is 1, 3, 4, 2.",
        "The shortest path might be 1, 3, 4, 2.",
        "The shortest path is not 1, 3, 4, 2.",
        "The shortest path from 1 to 4 is 1, 3, 4.",
        "The shortest path is 1, 3, 2. But there is no edge from 3 to 2.",
        "The shortest path is 1, 10,",
        "The shortest path is [1, 10",
        "<think>The shortest path is 1, 10, 2.",
    ],
)
def test_no_answer_is_guessed(text):
    assert parse(text, NUMBERS).answer is None


@pytest.mark.slow
def test_no_cut_shows_a_field_that_the_whole_text_does_not():
    for text in (RIGHT, FORMATS["bold"], FORMATS["json"], FORMATS["one line"], FORMATS["table"], FORMATS["bullets"]):
        whole = fields(text)
        for cut in range(0, len(text), 1 if text is RIGHT else 3):
            for read, full in zip(fields(text[:cut], truncated=True), whole, strict=False):
                assert all(a in (None, b) for a, b in zip(read, full, strict=True)), text[:cut]
            assert score(ROOMS, text[:cut], truncated=True).outcome in ("out_of_tokens", "optimal"), text[:cut]


@pytest.mark.parametrize("more", ["\nTask\n", "\nExample\n", "\n### Example 2:\n", "\n", "<|endoftext|>"])
def test_a_new_task_is_not_part_of_the_trace(more):
    trace = parse(RIGHT + more + write_scratchpad(ROOMS, ("Room 3", "Room 4")).text, ROOMS, truncated=True)
    assert (len(trace.steps), trace.answer, trace.truncated) == (2, BEST, False)


@pytest.mark.parametrize("plan", ["the shortest path is 1, 3, 4, 2.", "the best route is Room 10 -> Room 2."])
def test_a_path_in_a_reason_is_not_the_answer(plan):
    text = RIGHT.replace("it is the best move.", plan)
    assert (parse(text, ROOMS).answer, parse(text.partition("Path:")[0], ROOMS).answer) == (BEST, None)


def test_an_echo_of_the_question_does_not_end_the_trace():
    assert fields(build_prompt(ROOMS, shots=0).text + "\n" + RIGHT) == fields(RIGHT)


def test_steps_in_a_thought_are_not_read_and_spans_skip_it():
    thought = f"<think>{RIGHT}</think>"
    assert parse(thought + RIGHT, ROOMS).mentions == tuple(m.moved(len(thought)) for m in parse(RIGHT, ROOMS).mentions)


PIECES = ["Step 1", "Current:", "Visited:", "Frontier:", "Next:", "Path:", "Reason:", "\n", " ", ",", "->", "|", "**"]
PIECES += ["Room 1", "10", "2", "None", "<think>", "</think>", "Task", "(", "]", '"', "The shortest path is ", "-", "İ"]


@settings(quick, max_examples=150)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40).map(" ".join), st.booleans())
def test_any_text_can_be_read_and_scored(text, truncated):
    trace = parse(text, ROOMS, truncated)
    assert all(0 <= step.start <= step.end <= len(text) for step in trace.steps)
    assert all(0 <= m.start < m.end <= len(text) for m in trace.mentions)
    result = score(ROOMS, text, truncated)
    assert (result.error is None) == (result.error_step is None)
    assert result.valid or result.outcome not in ("optimal", "suboptimal")


UNITS = [" ", "\n", "*", "(", "1, ", "1", "|", "Next: ", "Path: 1, 2\n", "best path ", "<think>", "go to 3, "]
UNITS += ["1 → 3 → 2 or ", "Path 1: 1, 2 is the best. ", "no path ", "2 ← 1 wait "]


@pytest.mark.parametrize("unit", UNITS)
def test_work_grows_in_proportion_to_repetition(unit):
    def calls(length):
        with cProfile.Profile() as profile:
            score(NUMBERS, unit * (length // len(unit)))
        return sum(entry.callcount for entry in profile.getstats())

    calls(100)  # or the first test to run would count the compiling of patterns
    assert calls(2000) < 5 * calls(500)


# Model-labelled: the lines of the file (from 0) whose output states a path in other words than the usual ones.
OTHER_WORDS = {1: "042", 6: "102", 18: "150", 19: "123", 31: "5201", 34: "240", 37: "754", 43: "540", 51: "624"}


def stated_path(line, text):
    usual = re.findall(r"path from node \d+ to node \d+ is [\[*]*(\d+(?:, ?\d+)+)[\]*]* with", text)
    return tuple(re.findall(r"\d+", usual[-1]) if usual else OTHER_WORDS.get(line, "")) or None


@pytest.fixture(scope="module")
def logged():
    if not OUTPUTS.exists():
        pytest.skip("NLGraph's model outputs are not in ../shared")
    return read_answers(OUTPUTS)


def test_real_answers(logged):
    stated = [stated_path(line, answer.text) for line, answer in enumerate(logged)]
    assert (len(stated), stated.count(None)) == (300, 69)
    assert [parse(answer.text, answer.task).answer for answer in logged] == stated


@pytest.mark.slow
def test_cutting_a_real_answer_invents_no_path(logged):
    rng = Random(0)
    for line, answer in enumerate(logged):
        for truncated in (True, False):
            text = answer.text[: rng.randrange(len(answer.text))]
            assert parse(text, answer.task, truncated).answer in (None, stated_path(line, answer.text)), text
