"""Files of every format still open, and give the outputs that they gave when they were saved."""

import json
import pickle

import numpy as np
import pytest

from sktop.migrations import FORMAT_VERSION
from tests.saved.objects import GROUPS, outputs_of_group
from tests.saved.write import FOLDER, cases, input_of, outputs_of


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "path",
    sorted(FOLDER.glob("format_*/*.pkl")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
@pytest.mark.parametrize("saved_again", [False, True], ids=["opened", "saved_again"])
def test_a_saved_model_gives_its_outputs(path, saved_again):
    saved = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    loaded = pickle.loads(path.read_bytes())
    if saved_again:
        loaded = pickle.loads(pickle.dumps(loaded))
    if path.stem in GROUPS:
        found = outputs_of_group(path.stem, loaded)
    else:
        found = outputs_of(loaded, input_of(saved["X"]))
    for name, expected in saved["outputs"].items():
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected, atol=1e-6, err_msg=name)
        else:
            assert found[name] == expected, name


def test_every_format_has_its_files():
    for version in range(1, FORMAT_VERSION + 1):
        assert list(FOLDER.glob(f"format_{version}/*.pkl"))
    newest = {path.stem for path in FOLDER.glob(f"format_{FORMAT_VERSION}/*.pkl")}
    assert newest == {*cases(), *GROUPS}


@pytest.mark.filterwarnings("error:warm_start")
def test_a_warm_start_recognises_the_rows_of_a_saved_model():
    model = pickle.loads((FOLDER / "format_1/table.pkl").read_bytes())
    _, X, y = cases()["table"]
    assert len(model.set_params(warm_start=True, max_epochs=1).fit(X, y).history_) == 4
