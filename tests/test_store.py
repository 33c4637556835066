"""Records and checkpoints on disk."""

import json
import math

import pytest
from helpers import MODULAR, write_record
from hypothesis import given
from hypothesis import strategies as st

from nhtlib import NhtError
from nhtlib.core.project import Project
from nhtlib.tasks.spec import make_spec
from nhtlib.training.store import Run

ROWS = [{"step": 0, "loss": math.nan}, {"step": 10, "loss": 0.123456789}]


def stored(folder, seed=0):
    run = Run(Project(folder), make_spec(MODULAR | {"seed": seed}), "m")
    write_record(run, {"status": "finished", "final": ROWS[-1]}, ROWS)
    run.write_checkpoint(b"state\r\n\x00")
    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("store"))


def test_a_record_is_plain_json(run):
    record = json.loads(run.record.read_text())
    assert record["format"] == 1
    assert record["curves"] == {"step": [0, 10], "loss": [None, 0.1234568]}
    assert record["curves"] == run.read_record()["curves"]
    assert run.read_checkpoint() == b"state\r\n\x00"


@given(st.data(), st.booleans())
def test_any_flipped_bit_or_cut_is_noticed(run, data, cut):
    files = [(run.record, run.record_state, "damaged", "intact")]
    files += [(run.working("checkpoint"), run.read_checkpoint, None, b"state\r\n\x00")]
    for path, state, *expected in files:
        whole = path.read_bytes()
        at = data.draw(st.integers(len('{"format": 1'), len(whole) - 2))
        path.write_bytes(whole[:at] + (b"" if cut else bytes([whole[at] ^ 1]) + whole[at + 1 :]))
        found = state()
        path.write_bytes(whole)
        assert [found, state()] == expected


def test_a_record_survives_a_trip_through_windows(tmp_path):
    run = stored(tmp_path)
    expected = run.read_record()
    run.record.write_bytes(b"\xef\xbb\xbf" + run.record.read_bytes().replace(b"\n", b"\r\n"))
    assert run.read_record() == expected


def test_another_runs_files_are_never_served(tmp_path):
    run, other = stored(tmp_path), stored(tmp_path, seed=1)
    other.record.replace(run.record)
    other.working("checkpoint").replace(run.working("checkpoint"))
    assert (run.record_state(), run.read_checkpoint()) == ("damaged", None)


def test_a_newer_format_is_refused_rather_than_trained_over(tmp_path):
    run = stored(tmp_path)
    run.record.write_text(run.record.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(NhtError, match="format 2, newer than this nhtlib"):
        run.record_state()
