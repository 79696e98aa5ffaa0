import copy
import pickle

from gti_framework.base.notes import Note, get_note_code, has_note


def test_note_serves_as_its_message():
    note = Note("constant_nodes", "Constant: a.")
    assert [note] == ["Constant: a."]
    assert (" ".join([note]), type(note.message)) == ("Constant: a.", str)


def test_code_survives_pickling_and_copying():
    note = Note("time_limit", "Stopped.")
    for clone in (pickle.loads(pickle.dumps(note)), copy.deepcopy(note)):
        assert (clone.code, clone.message) == ("time_limit", "Stopped.")


def test_plain_string_has_no_code():
    assert get_note_code("time_limit") is None
    assert not has_note(["time_limit"], "time_limit")
    assert has_note(["Other.", Note("time_limit", "Stopped.")], "time_limit")
