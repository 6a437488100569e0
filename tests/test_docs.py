"""The examples and every Python snippet in the manual run."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_main_example_prints_a_certificate_and_a_score(capsys):
    names = runpy.run_path(f"{ROOT}/examples/custom_loss.py")
    output = capsys.readouterr().out
    assert "lipschitz" in output
    assert "Verification(ok" in output
    assert names["explained"] > 0.3


def test_the_theorem_example_prints_the_reference_values(capsys):
    runpy.run_path(f"{ROOT}/examples/descent_theorem.py")
    output = capsys.readouterr().out
    for figure in ("at most 0.125", "below 2 ", "at most 0.25", "at most 1.125", "0.9567925"):
        assert figure in output


@pytest.mark.parametrize(
    "page", ["README", "docs/guide", "docs/losses", "docs/proofs", "docs/loop"]
)
def test_a_pages_snippets_run_in_order(page):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / f"{page}.md").read_text("utf-8"), re.S)
    assert snippets
    exec("\n".join(snippets), {"__name__": "snippet"})
