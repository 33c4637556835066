"""`nht verify` passes a real record, and fails an altered one."""

import copy
import json

import pytest
from helpers import MODULAR, ROOT, nht, replace

from nhtlib.training import _sealed, train
from nhtlib.training._compare import compare
from nhtlib.training._store import RECORD_FORMAT


def test_it_passes_a_record_and_fails_it_once_altered_even_under_a_new_checksum(project):
    train(MODULAR, "smoke")
    (path,) = project.runs.iterdir()
    before = path.read_bytes()
    assert "equal, bit for bit" in nht(project.root, "verify")
    assert path.read_bytes() == before

    replace(path, '"val_acc":[0.', '"val_acc":[0.1')
    assert "has been altered" in nht(project.root, "verify", path.stem, succeeds=False)
    _sealed.write(path, RECORD_FORMAT, path.read_bytes().partition(b"\n")[2])
    assert "differs in curves" in nht(project.root, "verify", path, succeeds=False)
    assert "no run of 'cifar'" in nht(project.root, "verify", "cifar", succeeds=False)


@pytest.mark.parametrize(
    ("part", "name", "change", "agrees"),
    [
        ("curves", "sq_norm", lambda v: [v[0], *(1.1 * x for x in v[1:])], True),
        ("curves", "sq_norm", lambda v: [v[0], *(1.3 * x for x in v[1:])], False),
        ("curves", "sq_norm", lambda v: [1.001 * v[0], *v[1:]], False),
        ("curves", "clean_acc", lambda v: [x + 0.2 for x in v], False),
        ("curves", "step", lambda v: [2 * x for x in v], False),
        ("final", "clean_acc", lambda x: x + 0.02, True),
        ("final", "clean_acc", lambda x: x + 0.2, False),
        ("final", "clean_acc", lambda x: None, False),
    ],
)
def test_another_machine_gets_a_tolerance_and_the_same_one_none(part, name, change, agrees):
    stored = json.loads(min(ROOT.glob("data/runs/cifar-*.json")).read_bytes())
    fresh = copy.deepcopy(stored)
    fresh[part][name] = change(fresh[part][name])
    assert not compare(stored, fresh).agrees
    fresh["origin"]["hardware"] = "another"
    assert compare(stored, fresh).agrees == agrees
