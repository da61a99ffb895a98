"""The code in the docs runs, a page as one program, and their links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def program_of(page):
    """The page with all but its Python blocks blanked, so that line numbers stay true."""
    lines, is_code = [], False
    for line in page.read_text("utf-8").splitlines():
        if line.startswith("```"):
            is_code, line = line == "```python", ""
        lines.append(line if is_code else "")
    return "\n".join(lines)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if program_of(page).strip()], ids=lambda page: page.name
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    script = tmp_path / f"{page.stem}.py"
    script.write_text(program_of(page), "utf-8")
    assert "np" in runpy.run_path(str(script), run_name="__main__")


def test_the_generated_pages_are_current():
    tool = runpy.run_path(ROOT / "tools" / "write_docs.py")
    for name in tool["PAGES"]:
        assert (ROOT / "docs" / name).read_text("utf-8") == tool["current_page"](name), (
            "run `make docs`"
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
