import hashlib
import json
import os

import pytest

from searcheval.contents.registry import book_root
from searcheval.errors import InputError
from searcheval.store.folder import RunFolder
from searcheval.store.parameters import frozen_settings, resolve
from searcheval.store.settings import load_settings
from searcheval.study.verify import recorded_settings
from searcheval.views.prose import size_cuts


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SEARCHEVAL_SETTINGS", str(tmp_path / "settings.ini"))
    return tmp_path / "settings.ini"


def shipped():
    return (book_root() / "settings.ini").read_text()


def test_the_caller_beats_the_environment_which_beats_the_file(monkeypatch):
    assert load_settings().model == "tuned-walker"
    monkeypatch.setenv("SEARCHEVAL_MODEL", "gpt2")
    monkeypatch.setenv("SEARCHEVAL_PROFILE", "smoke")
    assert (load_settings().model, load_settings().graphs) == ("openai-community/gpt2", 8)
    assert (load_settings(model="a/b").model, load_settings(profile="paper").graphs) == ("a/b", 40)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"topologies": "ring"}, "choose from line, tree, clustered"),
        ({"profile": "fast"}, "choose from smoke, quick, paper"),
        ({"sed": 1}, "unknown setting 'sed'"),
        ({"graphs": "many"}, "graphs should be a valid integer, not 'many'"),
        ({"graphs": 0}, "graphs should be greater than or equal to 1"),
        ({"token_factor": "nan"}, "token_factor should be"),
        ({"thinking": "maybe"}, "thinking should be a valid boolean"),
        ({"dtype": "half"}, "dtype should be 'auto', 'float32'"),
        ({"votes": 0}, "votes should be greater than or equal to 1"),
        ({"program_budgets": 101}, "program_budgets should be less than or equal to 100"),
        ({"template": "nowhere.txt"}, "nowhere.txt"),
    ],
)
def test_bad_values_are_named(given, message):
    with pytest.raises(InputError, match=message):
        load_settings(**given)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(own_file, encoding):
    own_file.write_text(shipped())
    clean = load_settings()
    own_file.write_bytes(
        shipped().replace("profile = quick", 'Profile = "Quick"  # checked').replace("\n", "\r\n").encode(encoding)
    )
    assert load_settings() == clean


def test_a_broken_file_is_named_with_its_line(own_file):
    own_file.write_text("[study]\nseed = 1\nseed = 2\n")
    with pytest.raises(InputError, match=r"settings.ini.*line 3"):
        load_settings()


def test_the_files_revision_is_not_applied_to_another_model(own_file):
    own_file.write_text(shipped().replace("revision =", "revision = abc"))
    assert (load_settings().revision, load_settings(model="gpt2").revision) == ("abc", "")


@pytest.mark.parametrize("model", ["gpt2", "control"])
@pytest.mark.parametrize("profile", ["smoke", "quick", "paper"])
@pytest.mark.slow
def test_giving_a_setting_its_own_value_changes_nothing(model, profile):
    usual = load_settings(model=model, profile=profile)
    for key in vars(usual).keys() - {"template"}:
        assert load_settings(**{"model": model, "profile": profile, key: getattr(usual, key)}) == usual, key


def test_the_files_model_keeps_its_revision_under_its_short_name(own_file):
    own = shipped().replace("model = tuned-walker", "model = HuggingFaceTB/SmolLM2-135M-Instruct")
    own_file.write_text(own.replace("revision =", "revision = abc"))
    assert load_settings(model="smollm2-135m").revision == "abc"


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "test.jsonl").write_text(json.dumps({"question": "3 and 4?", "answer": "#### 7"}))
    return tmp_path / "data"


def edit_the_answer(data):
    status = (file := data / "test.jsonl").stat()
    file.write_text(file.read_text().replace("7", "8"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_an_edited_answer_in_a_folder_makes_another_run(data):
    settings, folder = resolve(data=data)
    folder.open(settings.recorded(), {"identity": "some"})
    edit_the_answer(data)
    assert resolve(data=data)[1].path != folder.path
    with pytest.raises(InputError, match="holds a run with data"):
        folder.check_settings(load_settings(data=data).recorded())
    with pytest.raises(InputError, match="the run used data"):
        recorded_settings(folder.manifest, {"data": data})


def test_a_run_that_knows_its_folder_by_the_listing_goes_on_and_then_notices_an_edit(data, tmp_path):
    listing = hashlib.sha256(repr([("test.jsonl", (data / "test.jsonl").stat().st_size)]).encode()).hexdigest()
    settings, folder = resolve(data=data, out=tmp_path / "old")
    folder.open(settings.recorded() | {"data": [f"data ({listing[:12]})"]}, {"identity": "some"})
    assert recorded_settings(folder.manifest, {"data": data}) == settings
    folder.open(settings.recorded(), {"identity": "some"})
    edit_the_answer(data)
    with pytest.raises(InputError, match="holds a run with data"):
        folder.check_settings(settings.recorded())


def test_other_settings_get_another_folder():
    paths = [resolve(**given)[1].path for given in ({}, {"topology": "Tree, line, clustered"}, {"settings": "seed=1"})]
    assert paths[0] == paths[1] != paths[2]


def test_a_models_own_section_applies_under_either_of_its_names(own_file):
    own_file.write_text(shipped() + "\n[model gpt2]\nshots = 0\n")
    assert [load_settings(model=name).shots for name in ("gpt2", "openai-community/gpt2", "a/b")] == [0, 0, 1]


RELEASED_QUICK = {"forced_steps": 2, "edit_graphs": 10, "steered_steps": 3, "map_graphs": 3}


@pytest.fixture
def released_quick(tmp_path):
    """A folder with the settings that a `quick` run of commit 1bb24c5 recorded."""
    now = load_settings().recorded()
    was = {key: value for key, value in now.items() if key not in ("complex_graphs", "program_budgets")}
    (folder := RunFolder(tmp_path / "old")).open(was | RELEASED_QUICK, {"identity": "some"})
    return folder


def test_a_larger_quick_run_of_an_earlier_release_is_read_with_its_own_sizes(released_quick):
    was = released_quick.manifest["settings"]
    sizes = RELEASED_QUICK | {"complex_graphs": 0, "program_budgets": 4}  # the changelog's upgrade step
    resumed, read, verified = (
        resolve(out=released_quick.path, settings=sizes)[0],
        frozen_settings(released_quick),
        recorded_settings(released_quick.manifest, {}),
    )
    assert resumed.recorded() == read.recorded() == verified.recorded() == was
    assert (resumed.complex_graphs, resumed.program_budgets, resumed.edit_graphs) == (0, 4, 10)


def test_such_a_run_is_not_continued_with_other_sizes(released_quick):
    with pytest.raises(InputError, match="holds a run with"):
        released_quick.check_settings(resolve(out=released_quick.path)[0].recorded())


def test_a_page_lists_the_changed_sizes_that_the_run_used(released_quick):
    manifest = released_quick.manifest
    shared = "edit_graphs 10 (for 8), map_graphs 3 (for 2)"
    assert size_cuts(manifest | {"chapters": {"rsa": {}}}) == shared
    listed = {name: size_cuts(manifest | {"chapters": {name: {}}}) for name in ("remedies", "regimes", "steering")}
    assert {name: set(text.split(", ")) - set(shared.split(", ")) for name, text in listed.items()} == {
        "remedies": {"forced_steps 2 (for 1)"},
        "regimes": {"complex_graphs 0 (for 4)", "program_budgets 4 (for 2)"},
        "steering": {"steered_steps 3 (for 2)"},
    }
