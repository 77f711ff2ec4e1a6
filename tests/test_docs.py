"""The manual keeps up with the product."""

import re
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parent.parent
INTERNALS = PROJECT / "docs" / "internals"
USERS_PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
INTERNAL_PAGES = [INTERNALS / "README.md", *sorted(set(INTERNALS.glob("*.md")) - {INTERNALS / "README.md"})]
PAGES = [*USERS_PAGES, *INTERNAL_PAGES, PROJECT / "CHANGELOG.md", PROJECT / "CONTRIBUTING.md"]


def test_the_users_pages_are_short():
    """Words are counted as by wc -w. Formats and methods belong in docs/internals."""
    assert sum(len(page.read_text().split()) for page in USERS_PAGES) <= 20_000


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
    for readme, *pages in USERS_PAGES, INTERNAL_PAGES:
        paths = [page.relative_to(readme.parent) for page in pages]
        assert [path for path in paths if f"({path})" not in readme.read_text()] == []


def test_every_page_that_the_code_mentions_exists():
    files = [
        file
        for folder in ("src", "scripts", "tests", "examples")
        for file in (PROJECT / folder).rglob("*")
        if file.suffix in (".py", ".c", ".h", ".js", ".sql")
    ]
    mentioned = {path for file in files for path in re.findall(rb"\bdocs/[\w/-]+\.md", file.read_bytes())}
    assert mentioned
    assert {path for path in mentioned if not (PROJECT / path.decode()).exists()} == set()


def test_how_it_works_names_every_folder():
    source = PROJECT / "src" / "pyprof"
    files = [file for file in source.rglob("*") if file.suffix in (".py", ".c", ".h", ".js", ".css")]
    folders = {folder.name for file in files for folder in file.relative_to(source).parents[:-1]}
    page = (INTERNALS / "how-it-works.md").read_text()
    assert "sampler" in folders
    assert {name for name in folders if not re.search(f"[`/]{name}/`", page)} == set()


def test_the_first_steps_quote_the_example_and_its_fix_gives_the_same_words():
    slow, fast = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/first-steps.md").read_text(), re.DOTALL)
    example = (PROJECT / "examples" / "concordance.py").read_text()
    assert slow in example
    assert example.splitlines()[22 - 1].strip() == "if word not in seen:"
    for source in slow, fast:
        exec(source, names := {})
        assert names["distinct"](["to", "be", "or", "to", "be"]) == ["to", "be", "or"]


def test_the_man_page_is_that_of_the_present_flags():
    made = subprocess.check_output([sys.executable, PROJECT / "scripts/make_man_page.py"], text=True)
    assert (PROJECT / "docs/pyprof.1").read_text() == made, "run scripts/make_man_page.py > docs/pyprof.1"
