"""Whatever the manual points to, and whatever points to the manual, exists."""

import re
import shlex

import typer.main

from helpers import ROOT
from pages import PAGES, blocks
from seqrec.cli.main import app

SOURCES = ("benchmarks", "components", "examples", "manifests", "pipelines", "trainer", ".ci")
SUFFIXES = ("", ".py", ".yaml", ".json", ".html", ".ipynb", ".toml", ".cpp", ".h")


def prose(page):
    return re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    found = re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose(page))
    return [link for link in found if "://" not in link]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def leads_somewhere(link, folder):
    path, _, anchor = link.partition("#")
    target = folder / path
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_and_anchor():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in PAGES
        for link in links(page)
        if not leads_somewhere(page.name + link if link[0] == "#" else link, page.parent)
    ]
    assert not broken


def test_the_paths_that_code_manifests_and_messages_name():
    files = [ROOT / "Dockerfile", ROOT / "Makefile", ROOT / "pyproject.toml", *PAGES]
    files += [
        path
        for folder in SOURCES
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix in SUFFIXES
    ]
    named = [
        (file, path)
        for file in files
        for path in re.findall(r"\bdocs/[\w/-]+\.(?:md|py|png)(?:#[\w-]+)?", file.read_text())
    ]
    assert {"alerts.yaml", "quickstart.ipynb"} <= {file.name for file, _ in named}
    assert not [(file, path) for file, path in named if not leads_somewhere(path, ROOT)]


def test_the_index_has_every_page():
    index = ROOT / "docs/README.md"
    listed = {(index.parent / link.partition("#")[0]).resolve() for link in links(index)}
    assert not {page.resolve() for page in ROOT.glob("docs/**/*.md") if page != index} - listed


def test_commands_that_need_a_cluster_or_a_cloud_have_real_flags():
    seqrec = typer.main.get_command(app)
    shown = "".join(block for page in PAGES for block in blocks(page, "(?:console|sh)"))
    lines = re.findall(r"^(?:\$ )?seqrec (.*)", shown, re.MULTILINE)
    assert any(line.startswith("schedule create") for line in lines)
    for line in lines:
        words = shlex.split(line.removesuffix("\\"), comments=True)
        command = seqrec
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= known, line
