"""Files that repeat what is stated elsewhere still agree with it."""

import re
from pathlib import Path

from aedflow.io.yaml_loader import read_yaml
from docs.settings_reference import PAGE_PATH, render_page

ROOT = Path(__file__).parents[1]


def test_settings_page_matches_the_settings_models():
    assert PAGE_PATH.read_text() == render_page(), "run docs/settings_reference.py"


def test_the_conda_environment_has_the_pinned_versions():
    conda_requirements = read_yaml(ROOT / "envs/aedflow.yaml")["dependencies"][-1]["pip"]
    assert conda_requirements
    assert set(conda_requirements) <= set((ROOT / "envs/pins.txt").read_text().splitlines())


def test_rules_page_names_every_rule():
    source = "\n".join(path.read_text() for path in ROOT.glob("workflow/rules/*.smk"))
    rule_names = set(re.findall(r"^ *(?:rule|checkpoint) (\w+):", source, re.M))
    assert "aggregate" in rule_names
    page = (ROOT / "docs/reference/rules.md").read_text()
    assert not rule_names - set(re.findall(r"`(\w+)`", page))


def test_every_link_in_the_manual_resolves():
    def read_prose(page):
        return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)

    def list_anchors(page):
        headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    broken_links = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {file}#{anchor}")
    assert not broken_links
