"""What the trace viewer and the playground show, against plain transformers."""

import base64

import numpy as np
import pytest
import torch
from IPython.utils.capture import capture_output
from transformers import AutoModelForCausalLM

from searcheval.errors import InputError
from searcheval.model.models import CONTROL_FOLDER
from searcheval.model.run import open_run
from searcheval.study.playground import playground
from searcheval.traversal.interventions.playground_trial import EDITS, Treatment, experiment, nth_trial
from searcheval.traversal.reports.viewer_data import look_tables
from searcheval.traversal.trials import Attempt, attempts
from searcheval.views.viewer import viewer_data


@pytest.fixture
def run():
    return open_run("control", topology="tree", profile="smoke")


@torch.no_grad()
def test_attention_similarity_and_drift_are_those_of_plain_transformers(run):
    (replay,) = attempts(run, "replay", [nth_trial(run, 0)])
    tables, tokens, nodes = look_tables(run, {"one": replay}), replay.tokens, replay.trial.task.nodes
    row, step = tables["layers"].query("step == 2 and layer == 2").iloc[0], tables["steps"].iloc[2]
    pieces = tables["trials"].pieces[0]
    assert "".join(pieces) == tokens.text and "".join(pieces[: step["query"]]).rstrip().endswith("Next:")
    assert pieces[step["query"]].strip() == step.next == replay.trial.walk.path[2]

    network = AutoModelForCausalLM.from_pretrained(CONTROL_FOLDER, attn_implementation="eager", dtype=torch.float32)

    def state(text):
        ids = torch.tensor([run.model.tokenizer.encode(text).ids])
        return network(ids, output_hidden_states=True).hidden_states[2][0, -1]

    attention = network(torch.tensor([tokens.ids[: step["query"]]]), output_attentions=True).attentions[1]
    np.testing.assert_allclose(row.attention, attention[0, :, -1].mean(0), atol=1e-4)
    two_steps = tokens.text[: tokens.text.rindex("Step 3")]
    first, third = (state(f"{two_steps}Step 3\nCurrent: {node}") for node in (nodes[0], nodes[2]))
    assert row.similarity[1] == pytest.approx(float(torch.cosine_similarity(first, third, 0)), abs=1e-4)
    start = state(tokens.text[: tokens.text.index("\nVisited", replay.start)])
    end = state(two_steps)  # for this model, the blank line is part of the step's last token
    assert row.drift == pytest.approx(float(torch.cosine_similarity(end, start, 0)), abs=1e-4)

    frame = viewer_data(tables)[0]["frames"][2][1]
    shades = np.frombuffer(base64.b64decode(frame["attention"]), np.uint8) / 255
    np.testing.assert_allclose(shades**2 * frame["range"][2], row.attention[1:], atol=0.005)


@pytest.mark.parametrize(
    "text", ["", "I do not know.", "Current: Room 99\nNext: Room 98\n\nCurrent: \nVisited: x\nNext:"]
)
def test_a_trace_with_nothing_to_read_is_still_shown(run, text):
    trial = nth_trial(run, 0)
    prompt = trial.walk.prompt.tokens
    attempt = Attempt(trial, "free", run.model.tokenizer.extend(prompt, text), len(prompt.text))
    (shown,) = viewer_data(look_tables(run, {"one": attempt}))
    assert "".join(shown["pieces"]) == prompt.text + text and len(shown["frames"]) == len(shown["steps"]) > 0


@pytest.mark.parametrize(
    ("step", "error", "wrong", "marked"),
    [
        ("Current: {0}\nVisited: none\nFrontier: {1}\nNext: {1}", "", "", ""),
        ("Current: {0}\nVisited: {2}\nFrontier: {1}\nNext: {1}", "state_corruption", "visited", "{2}"),
        ("Current: {0}\nVisited: none\nFrontier: {2}\nNext: {2}", "hallucinated_edge", "frontier, next", "{2} {2}"),
        ("Current: {0}\nVisited: none\nFrontier: {1}\nNext: {0}", "hallucinated_edge", "next", "{0}"),
        ("Current: {0}\nVisited: none\nFrontier: {1}\nNext: whichever", "serialization", "next", ""),
    ],
)
def test_the_wrong_fields_of_a_step_are_marked(step, error, wrong, marked):
    run = open_run("control", topology="line", profile="smoke")
    trial = nth_trial(run, 0)
    prompt, path = trial.walk.prompt.tokens, trial.walk.path
    tokens = run.model.tokenizer.extend(prompt, f"Step 1\n{step.format(*path)}\n\n")
    tables = look_tables(run, {"one": Attempt(trial, "free", tokens, len(prompt.text))})
    row, pieces = tables["steps"].iloc[1], tables["trials"].pieces[0]
    assert (row.error, row.wrong) == (error, wrong)
    assert " ".join(pieces[at].strip() for at in row.marked) == marked.format(*path)


@pytest.mark.parametrize("kind", EDITS)
@pytest.mark.slow
def test_an_edit_acts_from_its_step_on_and_not_at_strength_zero(run, kind):
    def drift(strength):
        layers = experiment(run, nth_trial(run, 0), Treatment(kind, (0, 1), strength, step=3))["layers"]
        return layers[layers.layer == layers.layer.max()].pivot(index="step", columns="trial", values="drift")

    nothing, something = drift(0), drift(1)
    np.testing.assert_allclose(nothing.edited, nothing.untreated, atol=1e-4)
    assert something.edited[1] == pytest.approx(something.untreated[1], abs=1e-4)
    assert something.edited[3] != pytest.approx(something.untreated[3], abs=1e-4)


def test_hiding_the_graph_stops_the_control_model(run):
    tables = experiment(run, nth_trial(run, 0), Treatment(next(iter(EDITS)), (0, 1)))
    assert tables["trials"].set_index("trial").error_step.gt(0).to_dict() == {"edited": True, "untreated": False}
    with pytest.raises(InputError, match="no whole step 12"):
        experiment(run, nth_trial(run, 0), Treatment(next(iter(EDITS)), step=12))


@pytest.mark.parametrize(("graph", "said"), [("tree", "Untreated, the outcome is"), ("no.csv", "That cannot be run")])
@pytest.mark.slow
def test_the_playground_runs_at_the_press_of_its_button(graph, said, monkeypatch):
    shown = []
    monkeypatch.setattr("searcheval.views.prose.display", lambda what, **_: shown.append(what.data))
    columns, button, _ = playground().children
    columns.children[0].children[1].value = graph
    with capture_output():
        button.click()
    assert said in shown[0] and not button.disabled
