from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("example", ["producer", "consumer"])
def test_the_readme_shows_the_compiled_example(example):
    _heading, code = (ROOT / "examples" / f"{example}.cu").read_text().split("\n", 1)
    assert f"```cuda\n{code}```" in (ROOT / "README.md").read_text()
