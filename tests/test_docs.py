import re
from pathlib import Path

import pytest

import lightning_marl as lm
from lightning_marl import callbacks

DOCS = Path(__file__).parents[1] / "docs"
API = (DOCS / "api.md").read_text()
EXAMPLES = re.findall(r"^```python\n(.*?)^```", API, re.MULTILINE | re.DOTALL)


def test_the_api_page_has_its_examples():
    assert len(EXAMPLES) == API.count("```python") > 0


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_of_the_api_page_trains(example):
    names = {"__name__": "example"}
    exec(example, names)
    if "run" in names:
        assert names["run"].summary["status"] == "finished"
    else:
        assert names["model"].iteration == names["model"].trainer.max_steps > 0
        assert not names["model"].diverged.any()


def test_the_api_page_covers_every_public_name():
    quoted = " ".join(re.findall(r"`([^`\n]+)`", API))
    assert {*lm.__all__, *callbacks.__all__} <= set(re.findall(r"\w+", quoted))
