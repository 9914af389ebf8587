"""Every relative link in the manual, and every mention of one of its pages in the source, leads somewhere."""

import re

from tests.support.manual import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE_FOLDERS = ".ci agent benchmarks deploy dispatcher examples migrations proto scripts tests"


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]


def resolves(link, folder, page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_and_anchor_resolves():
    found = [(page, link) for page in PAGES for link in links(page)]
    assert found
    assert [(page.name, link) for page, link in found if not resolves(link, page.parent, page)] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / link for link in links(index)}
    assert [page for page in PAGES if page.name != "README.md" and page not in listed] == []


def test_every_page_that_the_source_names_exists():
    files = [ROOT / "Makefile", ROOT / "pyproject.toml"]
    files += [file for folder in SOURCE_FOLDERS.split() for file in (ROOT / folder).rglob("*")]
    found = [
        (file, link)
        for file in files
        if file.is_file() and file.parent.name != "__pycache__"
        for link in re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text("utf-8", "replace"))
    ]
    assert found
    assert [(file.name, link) for file, link in found if not resolves(link, ROOT)] == []
