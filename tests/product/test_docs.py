"""The manual's commands run, and print what it says. Digits may differ between machines, and are not compared."""

import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from typer.main import get_command

import core
from core.cli.commands import app
from tests.helpers import ROOT, SAMPLES

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", SAMPLES / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their commands name model.onnx and its inputs, for which the overflow sample stands in.
ON_THE_SAMPLE = ["convert", "measuring", "fixing", "blame", "overrides", "tune", "speed", "plan-format", "architecture"]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings: one that repeats gets a number."""
    headings = re.findall(r"^#+ +(.+?) *$", prose(page), re.MULTILINE)
    slugs = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{number}" if number else slug for slug, count in slugs.items() for number in range(count)}


def links(page):
    """Each link within the project: as it is written, its file and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        yield link, (page.parent / file).resolve() if file else page, anchor


def masked(text):
    return " ".join(re.sub(r"\d[\d,]*", "0", text).split())


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{name}.md" for name in ("walkthrough", "verdicts", *ON_THE_SAMPLE))]
)
def test_commands(page, cli, tmp_path, monkeypatch):
    """`make` is tried dry. `pip install` and a real `halfwise ui` are in test_packaging.py."""
    (tmp_path / "sample_models").symlink_to(SAMPLES)
    if (ROOT / page).stem in ("README", *ON_THE_SAMPLE):
        shutil.copytree(SAMPLES / "overflow_transformer", tmp_path, dirs_exist_ok=True)
    served = []
    monkeypatch.setattr("os.execv", lambda _, command: served.append(command) or sys.exit(0))
    printed, ran = "", 0
    for language, text in blocks(page):
        for line in text.splitlines():
            words = shlex.split(line, comments=True) if language == "sh" else []
            if not words:
                assert masked(line) in masked(printed)
            elif words[:2] == ["halfwise", "ui"]:
                with pytest.raises(SystemExit):
                    cli(*words[1:])
                assert "--server.address=127.0.0.1" in served[-1]
            elif words[0] == "halfwise":
                status, out, err = cli(*words[1:])
                assert status == int(line.endswith("# exits 1")), err
                printed, ran = out + err, ran + 1
            elif words[0] == "make":
                subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
            elif words[0] != "pip":
                subprocess.run(line, shell=True, check=True)
    assert ran


def test_the_librarys_examples(tmp_path, monkeypatch):
    (tmp_path / "sample_models").symlink_to(SAMPLES)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(text for _, text in blocks("docs/library.md")).replace("import halfwise.core", "import core"), {})
    assert (tmp_path / "tuned.onnx").exists()


def test_the_op_table_is_the_one_in_use():
    listed = {}
    for colour, ops in re.findall(
        r"^\| (always|follow|never) \|.*\| (.*) \|$", (ROOT / "docs/colours.md").read_text(), re.M
    ):
        own, _, contributed = ops.partition("com.microsoft:")
        listed |= dict.fromkeys(re.findall(r"\w+", own), colour)
        listed |= {f"com.microsoft.{op}": colour for op in re.findall(r"\w+", contributed)}
    assert listed == dict(core.OP_TABLE)


def test_every_option_is_in_the_manual():
    text = (ROOT / "docs/cli.md").read_text()
    for command in get_command(app).commands.values():
        for option in command.params:
            names = [name for name in (*option.opts, *option.secondary_opts) if name.startswith("-")]
            assert not names or any(name in text for name in names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [link for link, file, _ in links(page) if not file.exists()] == []
    assert [link for link, file, anchor in links(page) if anchor and anchor not in anchors(file)] == []


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for _, file, _ in links(PAGES[0])}
