"""The manual keeps up with the product."""

import re
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parent.parent
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def test_every_warning_has_an_entry():
    source = "".join(file.read_text() for file in (PROJECT / "src").rglob("*.py"))
    codes = set(re.findall(r'(?:Notice\(|warn\(|Trouble\.\w+: \()\s*"([a-z]+(?:-[a-z]+)*)",', source))
    manual = (PROJECT / "docs" / "troubleshooting.md").read_text()
    assert "unsampled-time" in codes
    assert {code for code in codes if f"`{code}`" not in manual} == set()


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    links = [
        (page.parent / file if file else page, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert links
    assert [
        link for link in links if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))
    ] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_man_page_is_that_of_the_present_flags():
    made = subprocess.check_output([sys.executable, PROJECT / "scripts/make_man_page.py"], text=True)
    assert (PROJECT / "docs/pyprof.1").read_text() == made, "run scripts/make_man_page.py > docs/pyprof.1"
