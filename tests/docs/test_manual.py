"""The manual's examples run, its links lead somewhere, and its reference is current."""

import pydoc
import re
import runpy
import shlex
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import pyplot

import stagewise as sw
from stagewise.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NEED_A_GPU_OR_CLUSTER = ("gpu.md", "dask.md")


def text_of(page):
    return page.read_text(encoding="utf-8")


def prose_of(page):
    return BLOCK.sub("", text_of(page))


def examples_of(page):
    """Python blocks, and the lines of shell blocks that call stagewise."""
    for language, block in BLOCK.findall(text_of(page)):
        block = re.sub(r"(seconds[= ])\d+", r"\g<1>0.2", block)
        if language == "python":
            yield block
        elif language == "sh":
            lines = block.replace("\\\n", " ").splitlines()
            yield from (line for line in lines if line.startswith("stagewise "))


@pytest.fixture
def names(tmp_path, monkeypatch):
    """The tutorial's files and variables, and stand-ins for the other pages' data."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    runpy.run_path(str(ROOT / "examples" / "customers.py"))["main"](600)
    X = pd.read_csv("customers.csv").drop(columns="customer_id")
    y, rng = X.pop("churned"), np.random.default_rng(0)
    model = sw.BoostingClassifier(n_estimators=10).fit(X, y)
    model.save("churn.stagewise")
    counts = rng.poisson(1, len(X))
    yield {
        "sw": sw,
        "np": np,
        "X": X,
        "y": y,
        "new_rows": pd.read_csv("new.csv"),
        "model": model,
        "spend": rng.gamma(5, X["age"]),
        "visits": counts,
        "policies": X.assign(years=rng.uniform(0.1, 1, len(X))),
        "claims": counts,
        "results": X.assign(query=X.index // 10),
        "relevance": counts,
    }
    pyplot.close("all")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(examples_of(page)) and page.name not in NEED_A_GPU_OR_CLUSTER],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, names):
    for example in examples_of(page):
        if example.startswith("stagewise "):
            arguments = shlex.split(example, comments=True)[1:]
            result = CliRunner().invoke(main, arguments, catch_exceptions=False)
            assert result.exit_code == 0, f"{example}\n{result.output}"
        else:
            exec(compile(example, f"an example in {page.name}", "exec"), names)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose_of(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = text_of(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in readme] == []


def test_the_architecture_page_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", text_of(ROOT / "docs" / "architecture.md"))
    assert paths
    assert [path for path in paths if not (ROOT / "src" / "stagewise" / path).exists()] == []


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "reference.py"))
    assert text_of(script["PAGE"]) == script["render"](), "Run python scripts/reference.py"


@pytest.mark.parametrize("kind", [sw.BoostingClassifier, sw.BoostingRanker, sw.ForestRegressor])
def test_help_describes_each_parameter_of_its_estimator(kind):
    described = re.findall(r"^(\w+) : .*\n    \w", pydoc.getdoc(kind), re.MULTILINE)
    assert sorted(described) == sorted(kind().get_params())


def test_help_names_the_losses_of_its_estimator():
    assert "The names are 'log_loss' or 'exponential'." in pydoc.getdoc(sw.BoostingClassifier)
