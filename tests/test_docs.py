import inspect
import re

import pytest

import jmlp
import jmlp.sklearn
from jmlp import plot
from tests.common import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page)), page, "exec"), {"__name__": "__main__"})


def test_every_public_name_is_in_the_manual():
    names = {n for m in (jmlp, jmlp.layers, jmlp.heads, jmlp.sklearn) for n in m.__all__}
    for module in jmlp.diagnostics, jmlp.perceptron, plot:
        own = inspect.getmembers(module, lambda item, m=module: inspect.getmodule(item) is m)
        names |= {name for name, _ in own if not name.startswith("_")}
    for function in jmlp.fit, jmlp.sweep, jmlp.sklearn.MLPClassifier, jmlp.sklearn.MLPRegressor:
        names |= set(inspect.signature(function).parameters)
    code = re.findall(r"```.*?```|`.*?`", "".join(page.read_text() for page in PAGES), re.DOTALL)
    assert not names - set(re.findall(r"\w+", " ".join(code)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
