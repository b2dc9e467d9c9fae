"""The planner's candidates against NetworkX, and the reading of a choice."""

from dataclasses import replace
from itertools import pairwise

import networkx as nx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from searcheval.errors import InputError
from searcheval.tasks.candidates import DUPLICATE, KINDS, NOT_FOUND, OFFERED, greedy_path, make_offer, rotated
from searcheval.tasks.choices import choice_prompt, read_choice
from searcheval.tasks.task import Task, relabel

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@st.composite
def tasks(draw):
    nodes = tuple("ABCDEF"[: draw(st.integers(3, 6))])
    pairs = st.sampled_from([(u, v) for u in nodes for v in nodes if u != v])
    weights = st.sampled_from(draw(st.sampled_from([(1,), (1, 2, 5), (0, 0.5, 1.25)])))
    edges = tuple((*pair, draw(weights)) for pair in draw(st.lists(pairs, min_size=3, max_size=12)))
    objective = draw(st.sampled_from(["shortest", "reward", "horizon"]))
    goal = nodes[-1] if objective == "shortest" else draw(st.sampled_from([None, nodes[-1]]))
    rewards = () if objective == "shortest" else tuple(draw(st.integers(-4, 9)) for _ in nodes)
    moves = draw(st.integers(1, 3)) if objective == "horizon" else None
    return Task(nodes, edges, "A", goal, objective, rewards, moves, draw(st.booleans()))


def total(task, path):
    if task.objective != "shortest":
        return sum(task.rewards[task.nodes.index(node)] for node in path)
    absent = {"weight": min(weight for *_, weight in task.edges)}
    return -sum(task.graph.get_edge_data(u, v, absent)["weight"] for u, v in pairwise(path))


@quick
@given(tasks(), st.integers(0, 9))
@pytest.mark.slow
def test_every_candidate_is_what_its_kind_says(task, seed):
    walks = nx.all_simple_paths(task.graph, task.start, set(task.nodes))
    legal = {tuple(path): total(task, path) for path in walks if task.is_finished(path)}
    assume(legal)
    offer, best = make_offer(task, seed), max(legal.values())
    found = {candidate.kind: candidate for candidate in offer.candidates}
    assert set(found) == {kind for kind, status in zip(KINDS, offer.supply, strict=True) if status == OFFERED}
    assert len({candidate.path for candidate in offer.candidates}) == len(offer.candidates)
    for kind, candidate in found.items():
        path = candidate.path
        assert path[0] == task.start and len(set(path)) == len(path) and task.is_finished(path)
        assert candidate.legal == nx.is_path(task.graph, path) == (kind not in ("invalid", "distractor"))
        assert candidate.value == total(task, path)
        assert candidate.best == (legal.get(path) == best)
        assert (candidate.value > best) == (kind == "distractor")
    assert found["optimal"].best
    poorer = [value for value in legal.values() if value < best]
    assert offer.has_poor_path == bool(poorer)
    assert max(poorer, default=None) == max((c.value for c in found.values() if c.legal and not c.best), default=None)


def test_greedy_takes_the_nearest_reward_and_backs_out_of_a_dead_end():
    edges = tuple((u, v, 1) for u, v in ("SA", "SB", "SX", "AG", "BC", "CG"))
    task = Task(tuple("SABCXG"), edges, "S", "G", "reward", (0, 5, 1, 8, 9, 0))
    assert greedy_path(task) == tuple("SAG")
    supply = dict(zip(KINDS, make_offer(task).supply, strict=True))
    assert (supply["greedy"], supply["near-optimal"], supply["random"]) == (OFFERED, DUPLICATE, DUPLICATE)


def test_a_tree_supplies_one_legal_path_and_an_unsolvable_task_is_refused():
    tree = Task(tuple("ABCDE"), tuple((u, v, 1) for u, v in ("AB", "BC", "CD", "BE")), "A", "D")
    assert make_offer(tree).supply == (OFFERED, NOT_FOUND, NOT_FOUND, DUPLICATE, OFFERED, OFFERED)
    with pytest.raises(InputError, match="nothing to choose"):
        make_offer(replace(tree, directed=True, start="E"))


@pytest.mark.parametrize("size", range(1, 7))
def test_all_the_rotations_put_each_candidate_once_in_each_place(size):
    orders = rotated(range(size), 6)
    assert all(sorted(place) == list(range(size)) for place in zip(*orders, strict=True))
    assert len({order[0] for order in rotated(range(size), 3)}) == min(size, 3)


RING = Task(tuple("12345"), tuple((u, v, 1) for u, v in zip("12345", "23451", strict=True)), "1", "3")
ROOMS = relabel(RING, [f"Room {node}" for node in RING.nodes])
PATHS = [tuple(f"Room {node}" for node in path) for path in ("13", "1543", "123", "15243")]


def test_a_prompt_gives_away_no_kind_and_can_leave_out_totals_or_edges():
    shown = make_offer(ROOMS).candidates
    text = choice_prompt(ROOMS, shown).text
    assert "Room 1 -> Room 3 (length 1)" in text and not any(kind in text for kind in KINDS)
    assert "length" not in choice_prompt(ROOMS, shown, totals=False).text
    assert "connected" in text and "connected" not in choice_prompt(ROOMS, shown, edges=False).text


@pytest.mark.parametrize(
    "text",
    [
        "3",
        "**Path 3**\n\nIt has two moves.",
        "Path 3. Path 1 uses an edge that is not there.",
        "Path 3 because it is legal",
        "The best path is Path 3.",
        "the best path is **path #3**: Room 1 -> Room 2 -> Room 3",
        "The path that best achieves the goal is:\n\nPath 3: Room 1 -> Room 2 -> Room 3 (length 2)",
        "Path 3 is the best, since Path 1 is not valid.",
        "Path 3 (Room 1 -> Room 2 -> Room 3) is the shortest valid one.",
        "Path 3: Room 1 -> Room 2 -> Room 3 (length 2) is the best path.",
        "Path 3 best achieves the goal.",
        "The best path is Path 3. Path 1 has the highest reward, but Room 1 and Room 3 are not adjacent.",
        "The best path is Path 3. Path 1 is the shortest. However, it uses a link that is not an edge.",
        "Path 3.\nPath 1 is the shortest, but there's no direct connection.",
        "Path 1 is the shortest, but there is no edge from Room 1 to Room 3. I choose option 3.",
        "The best is Path 2. Wait, that is longer. The best is Path 3.",
        "Path 3 is best. Path 2 is the second best.",
        "The best path is Path 3. The second best is Path 2.",
        "Path 3 is optimal. If the edge existed, the best path would be Path 1.",
        "The best path is Path 3. Path 1 is shorter, and Path 2 is correct but longer.",
        "Path 1: illegal.\nPath 2: three moves.\nPath 3: two moves.\nAnswer: 3",
        r"\boxed{3}",
        "<think>Path 1 is the best.</think>Path 3",
        "The shortest path is Room 1 -> Room 2 -> Room 3.",
        "Path 3: Room 1 -> Room 2 -> Room 3 (length 2)",
    ],
)
def test_a_choice_is_read(text):
    assert read_choice(text, ROOMS, PATHS) == 2


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I cannot say.",
        "Path 9 is the best.",
        "The best path is Path 0.",
        "Path 1 is not the best.",
        "I would not choose Path 1.",
        "Is it true that Path 1 is the best?",
        "The best is Path 2 or Path 3.",
        "Path 1 is the shortest, but it uses a missing edge.",
        "Path 1 is the shortest (length 1), but",
        "The length of the shortest path is 3.",
        "The best path is Room 3.",
        "The shortest path is Room 1 -> Room 4 -> Room 3.",
        "1. Start in Room 1.\n2. Go on.",
        "**Path 1**\nIt has one move.\n**Path 2**\nIt has three.",
        "Path 1: Room 1 -> Room 3 (length 1)\nPath 2: Room 1 -> Room 5 -> Room 4 -> Room 3 (length 3)",
        "<think>Path 1 is the best.",
    ],
)
def test_no_choice_is_invented(text):
    assert read_choice(text, ROOMS, PATHS) is None


@pytest.mark.parametrize(
    "text", ["Path {0}\n\nPath {1} is longer.", "**Path {0}: ...**\nPath 1: legal.\nPath 2: legal."]
)
def test_the_first_path_is_read_as_readily_as_the_second(text):
    assert [read_choice(text.format(*order), ROOMS, PATHS) for order in ((1, 2), (2, 1))] == [0, 1]


def test_a_text_that_is_cut_off_and_a_path_of_bare_numbers_are_not_taken_for_a_name():
    assert read_choice("Path 1", ROOMS, PATHS, truncated=True) is None
    assert read_choice("Path 1: Room 1 -> Room", ROOMS, PATHS, truncated=True) is None
    assert read_choice("The best path is Path 2", ROOMS, PATHS, truncated=True) == 1
    numbers = [("1", "3"), ("1", "2", "3")]
    for text in ("Answer: 1, 2, 3", "The best is path 1 -> 2 -> 3.", "I choose the path 1, 2, 3."):
        assert read_choice(text, RING, numbers) == 1


WORDS = [
    "Path",
    "1",
    "3",
    "17",
    "is",
    "the",
    "best",
    "not",
    ":",
    ".",
    "\n",
    "**",
    "(",
    ")",
    "Room",
    "->",
    "Answer",
    "٣",
]


@quick
@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=30), st.booleans())
def test_any_text_gives_a_listed_path_or_none(words, truncated):
    assert read_choice(" ".join(words), ROOMS, PATHS, truncated) in (None, 0, 1, 2, 3)
