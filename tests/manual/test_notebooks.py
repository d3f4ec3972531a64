import os

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("nbs/*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_tutorials_asserts_hold(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert any("assert " in cell.source for cell in notebook.cells)
    if "DART_EXEC_LLAMA_URL" in path.read_text() and not os.environ.get("DART_EXEC_LLAMA_URL"):
        pytest.skip("needs a model's server; `.ci/tiny-model` starts one")
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
