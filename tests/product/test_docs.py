"""The manual's commands and programs run, and print what it says. They are the test of the public API."""

import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter

import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import core
from tests.folder import tiny
from tests.helpers import ROOT, SAMPLES

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", SAMPLES / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their commands need a GPU, a cluster, large downloads or PyTorch.
NOT_RUN = ["docs/benchmarks.md", "docs/gpu.md", "docs/scaling.md", "sample_models/README.md"]
NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?"
# CPUs sum in different orders, which moves an fp32 value's last digits and flips a few roundings to fp16. So two kinds
# of figure have a relative tolerance. All others, such as counts, sizes, scales and bounds, must match exactly.
TOLERANCES = {"peak": 1e-3, "error": 0.2}
MEASURED = re.compile(rf"(?<=reaches )(?P<peak>{NUMBER})|(?<!within )(?<!bound )\b(?P<error>\d\.\d+e-\d+)")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def pages_with(language):
    return [page for page in PAGES if language in dict(blocks(page))]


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


def is_in(printed, line):
    """Whether `printed` holds this line of the manual, apart from spacing and the `TOLERANCES`."""
    line, pattern, wanted, end = " ".join(line.split()), "", [], 0
    for figure in MEASURED.finditer(line):
        pattern, end = f"{pattern}{re.escape(line[end : figure.start()])}({NUMBER})", figure.end()
        wanted.append(pytest.approx(float(figure[0].replace(",", "")), rel=TOLERANCES[figure.lastgroup], abs=0))
    matches = re.finditer(rf"(?<!\S){pattern}{re.escape(line[end:])}(?!\S)", " ".join(printed.split()))
    return any([float(figure.replace(",", "")) for figure in match.groups()] == wanted for match in matches)


@pytest.mark.parametrize(
    ("printed", "agrees"),
    [
        ("So 25 of 25  nodes: it reaches 317,774, and is off by 1.9e-6, within 5.0e-3. More.", True),
        ("24 of 25 nodes: it reaches 317,775, and is off by 1.8e-6, within 5.0e-3.", False),
        ("125 of 25 nodes: it reaches 317,775, and is off by 1.8e-6, within 5.0e-3.", False),
        ("25 of 25 nodes: it reaches 319,000, and is off by 1.8e-6, within 5.0e-3.", False),
        ("25 of 25 nodes: it reaches 317,775, and is off by 2.4e-6, within 5.0e-3.", False),
        ("25 of 25 nodes: it reaches 317,775, and is off by 1.8e-6, within 5.1e-3.", False),
    ],
)
def test_only_measured_figures_may_differ(printed, agrees):
    assert is_in(printed, "25 of 25 nodes: it reaches 317,775, and is off by 1.8e-6, within 5.0e-3.") == agrees


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    """The files that the manual's commands name as the reader's own. Samples and tiny models stand in for them."""
    folder = shutil.copytree(SAMPLES / "overflow_transformer", tmp_path_factory.mktemp("manual") / "files")
    (folder / "samples").mkdir()
    shutil.copy(folder / "inputs.npz", folder / "samples")
    shutil.copy(folder / "model.onnx", folder / "retrained.onnx")
    onnx.save(convert_float_to_float16(onnx.load(folder / "model.onnx"), keep_io_types=True), folder / "theirs.onnx")
    core.resolve(core.open_model(folder / "model.onnx")).save(folder / "plan.json")
    tiny.copy("t5", folder, (tiny.PLAIN, tiny.WITH_PAST)).rename(folder / "flan-t5-small")
    tiny.prompts(folder)
    return folder


@pytest.mark.parametrize("page", [page for page in pages_with("sh") if name_of(page) not in NOT_RUN], ids=name_of)
def test_commands(page, users_files, cli, tmp_path, monkeypatch):
    """`make` is tried dry. `pip install` and a real `halfwise ui` are in test_packaging.py."""
    (tmp_path / "sample_models").symlink_to(SAMPLES)
    if page.stem not in ("walkthrough", "verdicts"):  # These start from the checkout alone.
        shutil.copytree(users_files, tmp_path, dirs_exist_ok=True)
    served = []
    monkeypatch.setattr("os.execv", lambda _, command: served.append(command) or sys.exit(0))
    printed, ran = "", 0
    for language, text in blocks(page):
        for line in text.splitlines() if language in ("sh", "text") else ():
            words = shlex.split(line, comments=True) if language == "sh" else []
            if language == "text":
                assert is_in(printed, line), f"{line}\nis not in:\n{printed}"
            elif words[:2] == ["halfwise", "ui"]:
                with pytest.raises(SystemExit):
                    cli(*words[1:])
                assert "--server.address=127.0.0.1" in served[-1]
            elif words[:1] == ["halfwise"]:
                status, out, err = cli(*words[1:])
                assert status == int(line.endswith("# exits 1")), err
                printed, ran = out + err, ran + 1
            elif words[:1] == ["make"]:
                subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
            elif words[:1] != ["pip"]:
                subprocess.run(line, shell=True, check=True)
    assert ran


@pytest.mark.parametrize("page", pages_with("python"), ids=name_of)
def test_programs(page, tmp_path, monkeypatch, capsys):
    """A page's blocks make one program. The comment after a `print` is what it prints."""
    (tmp_path / "sample_models").symlink_to(SAMPLES)
    monkeypatch.chdir(tmp_path)
    program = "\n".join(text for language, text in blocks(page) if language == "python")
    exec(compile(program, f"<{name_of(page)}>", "exec"), {})
    printed = capsys.readouterr().out
    for line in re.findall(r"^ *print\(.*\)  # (.*?)(?: …)?$", program, re.MULTILINE):
        assert is_in(printed, line), f"{line}\nis not in:\n{printed}"


def test_the_public_names_are_those_that_the_manual_shows():
    """The manual shows a name as `hw.NAME`, in the library's table of calls, or as a class in that page's text."""
    library = prose(ROOT / "docs/library.md")
    table = "\n".join(re.findall(r"^\|.*", library, re.MULTILINE))
    shown = {
        *(name for page in (ROOT / "docs").glob("*.md") for name in re.findall(r"\bhw\.(\w+)", page.read_text())),
        *re.findall(r" `(\w+)", table),
        *re.findall(r"(?<!\S)`([A-Z][a-z]\w*)", library),
    }
    assert shown | {"__version__"} == set(core.__all__)
    assert [name for name in core.__all__ if not hasattr(core, name)] == []


def test_the_op_table_is_the_one_in_use():
    listed = {}
    for colour, ops in re.findall(
        r"^\| (always|follow|never) \|.*\| (.*) \|$", (ROOT / "docs/colours.md").read_text(), re.M
    ):
        own, _, contributed = ops.partition("com.microsoft:")
        listed |= dict.fromkeys(re.findall(r"\w+", own), colour)
        listed |= {f"com.microsoft.{op}": colour for op in re.findall(r"\w+", contributed)}
    assert listed == dict(core.OP_TABLE)


def test_every_command_and_option_is_in_the_manual(cli, monkeypatch):
    """One spelling of an option is enough, such as `-o` for `--output`."""
    monkeypatch.setenv("COLUMNS", "300")  # So that each has one line.
    manual, flag = (ROOT / "docs/cli.md").read_text(), r"(?<![\w-])--?[a-z][a-z\d-]*"
    commands = re.findall(r"^\W+([a-z]+)  ", cli("--help").out.partition("Commands")[2], re.MULTILINE)
    assert set(commands) == set(re.findall(r"^halfwise (\w+)", manual, re.MULTILINE))
    shown = {"--help", *re.findall(flag, manual)}
    for command in commands:
        options = re.findall(rf"^[^\w-]*((?:{flag}[ ,/]+)+)", cli(command, "--help").out, re.MULTILINE)
        assert len(options) > 1 and [names for names in options if shown.isdisjoint(re.findall(flag, names))] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert [link for link, file, _ in links(page) if not file.exists()] == []
    assert [link for link, file, anchor in links(page) if anchor and anchor not in anchors(file)] == []


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for _, file, _ in links(PAGES[0])}


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md"])
def test_the_paths_that_the_developers_pages_name_exist(page):
    paths = re.findall(r"`([\w./]*(?:/|\.pyi?))`", (ROOT / "docs" / page).read_text())
    missing = [path for path in paths if not any((ROOT / top / path).exists() for top in ("", "core", "components"))]
    assert len(paths) > 40 and missing == []
