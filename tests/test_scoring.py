from dataclasses import replace
from itertools import pairwise, product
from random import Random

import pytest

from searcheval.errors import InputError
from searcheval.model.modes import on_course
from searcheval.tasks.graphs import make_task
from searcheval.tasks.planner import optimal_paths
from searcheval.tasks.prompts import write_scratchpad
from searcheval.tasks.replies import Reply, mark
from searcheval.tasks.scoring import score, score_path
from searcheval.tasks.task import Task, relabel
from searcheval.tasks.walkers import baseline, label_prefix_chance, label_walk, legal_walk

#  A - B - C - G - H     A B C G is best, A B D E G is longer, and F is a dead end.
#     / \     /
#    F   D - E
TASK = Task(tuple("ABCDEFGH"), tuple((u, v, 1) for u, v in ["AB", "BC", "CG", "GH", "BD", "DE", "EG", "BF"]), "A", "G")


def steps(path):
    return write_scratchpad(TASK, path).text.partition("Path:")[0]


def block(current, visited, frontier, chosen):
    return f"Current: {current}\nVisited: {visited}\nFrontier: {frontier}\nNext: {chosen}\n\n"


def verdict(text, truncated=False):
    result = score(TASK, text, truncated)
    return result.outcome, result.error_step


@pytest.mark.parametrize(
    ("third", "expected"),
    [
        (block("C", "A, B", "G", "G"), ("optimal", None)),
        (block("C", "C, B, A", "G", "G"), ("optimal", None)),
        (block("C", "A, B", "G", "G, B"), ("serialization", 3)),
        (block("C", "???", "G", "H"), ("serialization", 3)),
        (block("C", "A, B", "G", "whichever is best"), ("serialization", 3)),
        ("Current: C\nVisited: A, B\nNext: G\n", ("serialization", 3)),
        ("Step 3\nI am lost.\n", ("serialization", 3)),
        (block("C", "A, B", "G", "H"), ("hallucinated_edge", 3)),
        (block("C", "A", "H", "H"), ("hallucinated_edge", 3)),
        (block("C", "A, B", "G", "Z"), ("hallucinated_edge", 3)),
        (block("C", "A", "G", "G"), ("state_corruption", 3)),
        (block("C", "A, B", "B, G", "G"), ("state_corruption", 3)),
        (block("C", "A, B", "G, Z", "G"), ("state_corruption", 3)),
        (block("C", "A, B", "G", "B"), ("state_corruption", 3)),
        (block("F", "A, B", "G", "G"), ("state_corruption", 3)),
        (block("D", "A, B", "E", "E"), ("state_corruption", 3)),
        (block("C", "A, B", "None", "None"), ("state_corruption", 3)),
        (block("C", "A, B", "G", "None"), ("premature_stop", 3)),
        ("", ("premature_stop", 3)),
    ],
)
def test_first_error_and_its_precedence(third, expected):
    assert verdict(steps("ABC") + third) == expected


@pytest.mark.parametrize(
    ("path", "outcome", "step", "prefix3", "distance"),
    [
        ("ABCG", "optimal", None, True, 0),
        ("ABDEG", "suboptimal", None, True, 2),
        ("ABF", "dead_end", None, False, 2),
        ("ABC", "premature_stop", 3, False, 1),
        ("A", "premature_stop", 1, False, 3),
        ("ABG", "hallucinated_edge", 2, False, 1),
        ("BCG", "state_corruption", 1, False, 1),
        ("ABABCG", "state_corruption", 2, False, 2),
        ("ABCGH", "state_corruption", 4, True, 1),
    ],
)
def test_a_path_scores_alike_bare_stated_or_walked(path, outcome, step, prefix3, distance):
    results = [score_path(TASK, path), score(TASK, "Path: " + ", ".join(path))]
    results += [score(TASK, write_scratchpad(TASK, path).text)] if path[0] == "A" else []
    for result in results:
        assert (result.path, result.outcome, result.error_step) == (tuple(path), outcome, step)
        assert (result.prefix3, result.edit_distance, result.coverage) == (prefix3, distance, len(set(path)) / 8)
        assert result.valid == (outcome in ("optimal", "suboptimal"))


def test_edge_and_visit_are_two_columns_scored_past_the_first_error():
    result = score_path(TASK, "ACBCZ")
    assert [(s.edge_exists, s.unvisited, s.valid, s.invented) for s in result.steps] == [
        (False, True, False, False),
        (True, True, True, False),
        (True, False, False, False),
        (False, True, False, True),
    ]


def test_an_unreadable_move_does_not_spoil_later_steps():
    result = score(TASK, steps("ABCG").replace("Next: C", "Next: ???"))
    assert [s.error for s in result.steps] == [None, "serialization", None]
    assert result.path == ("A", "B")


def test_a_closing_block_is_not_a_move():
    arrived = score(TASK, steps("ABCG") + block("G", "A, B, C", "None", "None") + "Step 5: done.")
    stuck = score(TASK, steps("ABF") + block("F", "A, B", "None", "None"), truncated=True)
    assert (arrived.outcome, len(arrived.steps), stuck.outcome, len(stuck.steps)) == ("optimal", 3, "dead_end", 2)


def test_steps_and_answer_that_disagree():
    assert verdict(steps("ABDEG") + "Path: A, B, C, G") == ("state_corruption", 5)
    assert verdict(steps("ABCG") + "Path: A, B, G") == ("hallucinated_edge", 4)
    short = score(TASK, steps("AB") + "Path: A, B, C, G")
    assert (short.optimal, short.outcome, short.error_step) == (True, "premature_stop", 2)


def test_running_out_of_tokens_is_censored_not_wrong():
    early = score(TASK, steps("AB") + "Step 2\nCurrent: B\nVisited: A\nFrontier: C", truncated=True)
    assert (early.outcome, early.error, early.prefix3, len(early.steps)) == ("out_of_tokens", None, None, 1)
    assert score(TASK, steps("ABDE"), truncated=True).prefix3 is True
    assert verdict("<think>Let me see", truncated=True) == ("out_of_tokens", None)
    assert verdict(steps("ABCG") + "Path: A, B", truncated=True) == ("optimal", None)
    assert verdict(steps("AC"), truncated=True) == ("hallucinated_edge", 1)
    assert verdict(steps("AB") + "Current: B\nVisited: H\nFron", truncated=True) == ("state_corruption", 2)
    assert verdict(steps("AB") + "Path: A, B\nAnd so", truncated=True) == ("premature_stop", 2)
    assert verdict("Current: A\nla la\nla la\nla", truncated=True) == ("serialization", 1)


TOWNS = ["Sion", "Brig", "Thun", "Biel", "Bern", "Zug", "Chur", "Bernex"]
ROADS = relabel(TASK, TOWNS)
BEGUN = "Step 1\nCurrent: Sion\nVisited: None\nFrontier: Brig\nNext: Brig\n\n"
SALAD = (
    "Mission administr codified aeration plunder shone Benedwifeinism wobestyles inhibits Tantucky approaches plants"
)


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("Step 1: Start at Sion. Step 2: Move to Thun", "hallucinated_edge"),
        ("Step 1: Start at Sion. Step 2: Move to Bern. Step 3: Mo", "hallucinated_edge"),
        ("1. Go to Brig.\n2. From Brig, drive to Chur.\n3.", "hallucinated_edge"),
        ("Step 1: Sion -> Brig\nStep 2: Brig -> Paris\nStep", "hallucinated_edge"),
        ("The shortest path is Sion, Thun, ", "hallucinated_edge"),
        ("Path: Sion, Brig, Sion, Br", "state_corruption"),
        (BEGUN + "Step 2\nCurrent: Brig\nVisited: Sion\nFrontier: Thun, Biel, Zug\nNext: Chur", "hallucinated_edge"),
        (BEGUN + "Step 2\nCurrent: Brig\nVisited: " + ", ".join([*TOWNS, "Genf", "Basel"]), "state_corruption"),
        (BEGUN + "Path: Sion, Chur.\n\nThis is the best, since", "premature_stop"),
        (BEGUN + "It is the best way.\n" * 7, "premature_stop"),
        ("".join(f"Step {n}: Look for the road that leads on. " for n in range(1, 14)), "serialization"),
        ("<think>" + "Wait, let me check that again.\n" * 7, "serialization"),
        ("".join(f"- Room {n}\n" for n in range(40)), "serialization"),
        ("\n" * 200, "premature_stop"),
        (SALAD, "serialization"),
        ("We need the shortest possible route. Step 1: Start at Sion. Step 2: Move to Thun. St", "hallucinated_edge"),
        ("Let me try to solve this. Step 1: Start at Sion. Step 2: Move to Thun. St", "hallucinated_edge"),
        ("Step 1: Start at Sion. Step 2: Move to Brig. Step 3: Move to Sion. Step 4: Move", "state_corruption"),
        ("Step 1: Start at Thun. Step 2: Move to Brig. Step 3: Move", "state_corruption"),
    ],
    ids=range(19),
)
def test_a_cut_off_text_that_has_failed_stays_in_the_denominator(text, outcome):
    found = score(ROADS, text, truncated=True)
    assert found.outcome == outcome and not on_course(found)
    assert mark(ROADS, [Reply("", text, ending="budget")])[1].solved is False


@pytest.mark.parametrize(
    "text",
    [
        "Step 1: Start at Sion. Step 2: Move to Brig. Step 3: Move to Thun",
        "Step 1: Start at Sion. Step 2: Move to Brig. Step 3: Move to Biel. Step 4: Move to Bern",
        "Step 1: Start at Sion. Step 2: Move to Br",
        "We start at Sion and need to go to Chur. First",
        "Go from Sion to Chur by the shortest way. Sion has",
        "Move to Thun. Wait, there is no such road, so",
        "From Sion we can:\n- move to Brig\n- move to Sion's other",
        "Move to Brig. Take the bridge across, which ends in Thun. Move to Chur",
        "We use Dijkstra. Move to Brig. Move to Zug. Move to Biel. Now",
        "The shortest path is Sion, Brig, Th",
        "Wir beginnen und suchen zuerst alle Straßen, die von dort wegführen, bevor wir Möglichkeiten vergleichen",
        "我们从起点出发，先列出所有相邻的城市，再比较每一条路线的长度。" + "然后选择其中最短的一条继续前进",
        BEGUN + "Step 2\nCurrent: Brig\nVisited: Sion\nFrontier: Thun, Bi",
        "Step 1: Start at Sion. Step 2: Move to Thun via Brig. Step 3: Move",
        "Step 1: We move from Sion to Chur along the fewest roads. First list the roads",
        "Step 1: Move to Brig. Step 2: Move to Thun. Once more. Step 1: Move to Brig. Step 2: Move",
        "Step 1: Start at Chur, and work backwards. Step 2:",
    ],
    ids=range(17),
)
def test_a_cut_off_text_that_is_on_course_is_censored(text):
    found = score(ROADS, text, truncated=True)
    assert found.outcome == "out_of_tokens" and on_course(found)


@pytest.mark.parametrize("rule", ["breadth", "program"])
def test_gibberish_is_not_censored_in_any_regime(rule):
    assert mark(ROADS, [Reply("", SALAD, rule, "budget")])[1].solved is False


def test_nothing_to_read():
    assert (verdict(" \n"), verdict("Graphs are fun.")) == (("premature_stop", 1), ("serialization", 1))
    result = score(TASK, "")
    assert (result.path, result.edit_distance, result.prefix3, result.steps) == (None, None, False, ())


@pytest.mark.parametrize(
    ("path", "backtracks", "valid", "optimal"),
    [("ABFBCG", 1, True, True), ("ABFBDEG", 1, True, False), ("ABDBCG", 0, False, False), ("ABFB", 1, False, False)],
)
def test_backtracking_is_allowed_only_from_a_dead_end(path, backtracks, valid, optimal):
    for result in (score_path(TASK, path), score(TASK, steps(path))):
        assert (result.valid, result.error, result.error_step) == (False, "state_corruption", 3)
        assert (result.backtracks, sum(step.backtrack for step in result.steps)) == (backtracks, backtracks)
        assert (result.valid_with_backtracking, result.optimal_with_backtracking) == (valid, optimal)


def test_a_jump_back_from_a_dead_end_is_backtracking():
    rest = block("B", "A, F", "C, D", "C") + block("C", "A, B, F", "G", "G")
    result = score(TASK, steps("ABF") + block("F", "A, B", "None", "None") + rest)
    assert (result.error, result.backtracks, result.optimal_with_backtracking) == ("state_corruption", 1, True)


def test_objectives_weights_and_direction():
    assert score_path(replace(TASK, edges=(("B", "C", 9), *TASK.edges[:1], *TASK.edges[2:])), "ABDEG").optimal
    assert score_path(replace(TASK, directed=True, start="G", goal="C"), "GC").error == "hallucinated_edge"
    leaf = replace(TASK, objective="reward", goal=None, rewards=(0, 0, 0, 0, 0, 5, 0, 1))
    assert [score_path(leaf, path).outcome for path in ("ABF", "ABCGH")] == ["optimal", "suboptimal"]
    two = replace(leaf, objective="horizon", moves=2)
    outcomes = [score_path(two, path).outcome for path in ("ABF", "ABC", "AB", "ABCG")]
    assert outcomes == ["optimal", "suboptimal", "premature_stop", "state_corruption"]
    assert score_path(two, "ABC").prefix3
    assert score(replace(TASK, goal="A"), "The shortest path is A.").outcome == "optimal"


def test_an_unreachable_goal_has_no_distance_and_coverage_counts_what_can_be_reached():
    result = score_path(replace(TASK, directed=True, start="C", goal="A"), "CGH")
    assert (result.outcome, result.edit_distance, result.coverage) == ("dead_end", None, 1)


def test_validity_agrees_with_its_definition_on_every_short_path():
    for rest in (rest for moves in range(5) for rest in product("ABCDEG", repeat=moves)):
        path = ("A", *rest)
        legal = len(set(path)) == len(path) and all(TASK.graph.has_edge(u, v) for u, v in pairwise(path))
        result = score_path(TASK, path)
        assert result.valid == (legal and path[-1] == "G")
        assert (result.outcome == "optimal") == result.optimal == (result.edit_distance == 0)


@pytest.mark.parametrize("objective", ["shortest", "reward", "horizon"])
@pytest.mark.parametrize("topology", ["line", "tree", "clustered"])
def test_correct_scratchpads_and_legal_walks_have_no_error(topology, objective):
    task, rng = make_task(topology, 8, 3, objective), Random(0)
    assert score(task, write_scratchpad(task, optimal_paths(task)[0]).text).outcome == "optimal"
    assert not any(score_path(task, legal_walk(task, rng)).error for _ in range(20))


def test_the_legal_walker_matches_a_hand_count():
    # At B it has three ways. Two reach G, and one of those is best.
    means = baseline(TASK, "legal", 3000, seed=0)
    expected = {"optimal": 1 / 3, "prefix3": 2 / 3, "step_validity": 1, "edit_distance": 4 / 3, "coverage": 1 / 2}
    assert means == pytest.approx(expected, abs=0.04)
    assert means == baseline(TASK, "legal", 3000, seed=0)


@pytest.mark.parametrize(("goal", "moves"), [("G", 3), ("C", 2), ("B", 1)])
def test_the_label_walkers_chance_is_exact(goal, moves):
    task = replace(TASK, goal=goal)
    hits = [score_path(task, ("A", *rest)).prefix3 for rest in product(task.nodes, repeat=moves)]
    assert label_prefix_chance(task) == pytest.approx(sum(hits) / len(hits))
    walk = label_walk(task, Random(0), moves)
    assert (walk[0], len(walk)) == ("A", moves + 1)


def test_an_unknown_walker_is_refused():
    with pytest.raises(InputError, match="legal, label"):
        baseline(TASK, "drunk", 1, 0)
