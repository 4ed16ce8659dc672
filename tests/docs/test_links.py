"""Every link and picture within the repository, and the README's list of pages."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    """(file, anchor) for each that is relative."""
    spans = [span for token in tokens(page) for span in token.children or ()]
    urls = [urlsplit(span.attrs[key]) for span in spans for key in ("href", "src") if key in span.attrs]
    return [(page.parent / unquote(url.path or page.name), url.fragment) for url in urls if not url.scheme]


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page)
    headings = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    assert not [file for file, _ in links(page) if not file.exists()]
    assert not [(file, anchor) for file, anchor in links(page) if anchor and anchor not in anchors(file)]


def test_the_readme_leads_to_every_page():
    assert set(ROOT.glob("docs/*.md")) <= {file for file, _ in links(ROOT / "README.md")}
