import pytest

from searcheval.errors import InputError
from searcheval.store.parameters import resolve
from searcheval.store.settings import book_root, load_settings


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SEARCHEVAL_SETTINGS", str(tmp_path / "settings.ini"))
    return tmp_path / "settings.ini"


def shipped():
    return (book_root() / "settings.ini").read_text()


def test_the_caller_beats_the_environment_which_beats_the_file(monkeypatch):
    assert load_settings().model == "HuggingFaceTB/SmolLM2-135M-Instruct"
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
        ({"graphs": "many"}, "graphs must be a whole number"),
        ({"graphs": 0}, "from 1 to"),
        ({"token_factor": "nan"}, "token_factor must be a number"),
        ({"thinking": "maybe"}, "value of thinking"),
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


def test_other_settings_get_another_folder():
    paths = [resolve(**given)[1].path for given in ({}, {"topology": "Tree, line, clustered"}, {"settings": "seed=1"})]
    assert paths[0] == paths[1] != paths[2]


def test_a_models_own_section_applies_under_either_of_its_names(own_file):
    own_file.write_text(shipped() + "\n[model gpt2]\nshots = 0\n")
    assert [load_settings(model=name).shots for name in ("gpt2", "openai-community/gpt2", "a/b")] == [0, 0, 1]
