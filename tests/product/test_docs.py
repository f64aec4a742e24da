"""The manual's commands and programs run, and print what it says. They are the test of the public API."""

import contextlib
import json
import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import onnx
import psutil
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import core
from benchmarks import plot
from core.plan.groups import TITLES
from tests import toys
from tests.app.driver import health
from tests.dask_cluster import waited_for
from tests.folder import tiny
from tests.helpers import ROOT, SAMPLES

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", SAMPLES / "README.md", *MANUAL]
MOST_WORDS = 15_000
SCHEDULER_PORT, DASHBOARD_PORT = "8786", "8787"
# The fixture that a command with these words needs. It skips the test on a machine that cannot have it.
NEEDS = {"--device webgpu": "webgpu", "cuda_stub": "census"}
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
    toys.text_classifier(folder / "minilm")
    (folder / "sentences.txt").write_text("the cat sat\nthe dog ran\n")
    toys.colour_classifier(folder / "resnet50")
    toys.photos(folder / "photos")
    (folder / "labels.csv").write_text("file,label\n" + "".join(f"{name}.JPG,{name}\n" for name in toys.COLOURS))
    return folder


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The working folder has what the manual uses of a checkout, and its environment is active."""
    for name, target in {"sample_models": SAMPLES, "tests": ROOT / "tests", ".venv": sys.prefix}.items():
        (tmp_path / name).symlink_to(target)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_background():
    """Starts a shell's command, which is killed after the test with all that it has started."""
    started = []
    yield lambda line: started.append(psutil.Popen(f"exec env {line}", shell=True, stderr=subprocess.DEVNULL))
    for process in reversed(started):
        for one in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                one.kill()
        process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize("page", pages_with("sh"), ids=name_of)
def test_commands(page, users_files, cli, in_background, tmp_path, monkeypatch, request):
    """`make` is tried dry here: CI runs its targets, or the next two tests do. `pip install` and a real `ui` are in
    test_packaging.py."""
    if page.stem not in ("tutorial", "verdicts"):  # These start from the checkout alone.
        shutil.copytree(users_files, tmp_path, dirs_exist_ok=True)
    served, printed, port = [], "", free_port()
    monkeypatch.setattr("os.execv", lambda _, command: served.append(command) or sys.exit(0))
    for language, text in blocks(page):
        for line in text.replace(SCHEDULER_PORT, str(port)).replace(DASHBOARD_PORT, "0").splitlines():
            words = shlex.split(line, comments=True) if language == "sh" else []
            for fixture in (fixture for sign, fixture in NEEDS.items() if sign in " ".join(words)):
                request.getfixturevalue(fixture)
            if language == "text":
                assert is_in(printed, line), f"{line}\nis not in:\n{printed}"
            elif words[:2] == ["halfwise", "ui"]:
                with pytest.raises(SystemExit):
                    cli(*words[1:])
                assert "--server.address=127.0.0.1" in served[-1]
            elif words[:1] == ["halfwise"]:
                status, out, err = cli(*words[1:])
                assert status == int(line.endswith("# exits 1")), err
                printed = out + err
            elif words[-1:] == ["&"]:
                in_background(shlex.join(words[:-1]))
                waited_for(lambda: is_listening(port))
            elif words and words[0] != "pip":
                command, home = (["env", *words, "--dry-run"], ROOT) if "make" in words else (["sh", "-c", line], None)
                done = subprocess.run(command, cwd=home, capture_output=True, text=True)
                assert done.returncode == 0, f"{line}\n{done.stderr}"
                printed = done.stdout


def make(*words):
    """The command for a target, in the environment that runs this test and with nothing set up again."""
    ready = (f"--assume-old={target}" for target in ("install", "stub", "vulkan"))
    return ["make", f"--directory={ROOT}", f"VENV={sys.prefix}", *ready, *words]


def test_make_run_serves_the_workbench(in_background):
    port = free_port()
    in_background(shlex.join(make("run", f"ARGS=--port {port} --no-browser")))
    assert waited_for(lambda: health(f"http://127.0.0.1:{port}")) == b"ok"


def test_make_sweeps_runs_as_many_seeds_as_it_is_asked():
    command = make("sweeps", "SEEDS=2", "ARGS=-n0 -v tests/passes/test_rescale_random.py -k any_solution")
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(re.findall(r"\[(\d+)\] PASSED", done.stdout)) == {"0", "1"}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_block_escapes_being_run(page):
    """The one exception is the command line's synopsis, which is held against `--help`."""
    opening = re.findall(r"^ *```(.*)", page.read_text(), re.MULTILINE)[::2]
    assert opening == [""] * (page.name == "cli.md") + [language for language, _ in blocks(page)]
    assert set(dict(blocks(page))) <= {"sh", "text", "python"}


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize("page", pages_with("python"), ids=name_of)
def test_programs(page, capsys):
    """A page's blocks make one program. The comment after a `print` is what it prints."""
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
        *(name for page in MANUAL for name in re.findall(r"\bhw\.(\w+)", page.read_text())),
        *re.findall(r" `(\w+)", table),
        *re.findall(r"(?<!\S)`([A-Z][a-z]\w*)", library),
    }
    assert shown | {"__version__"} == set(core.__all__)
    assert [name for name in core.__all__ if not hasattr(core, name)] == []


def spelled_in(name):
    return set(re.findall(r"`(\w+)`", prose(ROOT / "docs" / name)))


def test_every_reason_code_is_in_the_manual():
    assert TITLES.keys() <= spelled_in("fixing.md")


def test_every_key_of_a_plan_is_in_the_manual():
    schema = json.loads((ROOT / "docs/plan.schema.json").read_text())
    parts = schema, *(schema["$defs"][name] for name in ("NodeEntry", "Override", "Repair"))
    assert {key for part in parts for key in part["properties"]} <= spelled_in("plans.md")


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


def test_the_manual_stays_short():
    """Words are counted as `wc -w` counts them. A method or a design's reason belongs in its module's docstring."""
    assert sum(len(page.read_text().split()) for page in MANUAL) <= MOST_WORDS


def test_the_paths_that_the_architecture_names_exist():
    paths = re.findall(r"`([\w./]*(?:/|\.pyi?))`", (ROOT / "docs/architecture.md").read_text())
    missing = [path for path in paths if not any((ROOT / top / path).exists() for top in ("", "core", "components"))]
    assert len(paths) > 40 and missing == []


def test_the_pages_that_the_code_names_exist():
    files = (file for top in ("core", "components", "pages", "benchmarks") for file in (ROOT / top).glob("**/*.py"))
    own = (file for file in files if not file.is_relative_to(ROOT / "benchmarks/work"))
    named = {name for file in own for name in re.findall(r"\bdocs/\w+\.md", file.read_text())}
    assert named - {name_of(page) for page in MANUAL} == {"docs/operators.md"}  # That one is onnx-tensorrt's.


BENCHMARKS = sorted(set(re.findall(r"`(benchmarks\.\w+)`", (ROOT / "docs/benchmarks.md").read_text())))


def test_the_manual_names_every_benchmark():
    scripts = {file.stem for file in (ROOT / "benchmarks").glob("*.py") if '"__main__"' in file.read_text()}
    assert {f"benchmarks.{name}" for name in (*scripts, "peers")} == set(BENCHMARKS)


@pytest.mark.filterwarnings("ignore:.* found in sys.modules")
@pytest.mark.parametrize("module", BENCHMARKS)
def test_a_benchmark_answers_help(module, monkeypatch, capsys):
    """They take up to half an hour each and download models, so that is as far as they run here."""
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    with pytest.raises(SystemExit) as ended:
        runpy.run_module(module, run_name="__main__")
    assert ended.value.code == 0 and capsys.readouterr().out.startswith("usage:")


def test_the_plot_shows_the_tables_figures():
    """If this fails, run `python -m benchmarks.plot`."""
    texts = ElementTree.parse(plot.IMAGE).iterfind(".//{*}text[@class]")
    drawn = [text.text for text in texts if "bartext" in text.get("class")]
    assert drawn and Counter(drawn) == Counter(label for bars in plot.figure().data for label in bars.text)


def test_the_readmes_figures_are_the_benchmarks():
    rows = re.findall(r"^\|.*", prose(PAGES[0]).partition("## Figures")[2].partition("\n## ")[0], re.MULTILINE)
    figures = set(re.findall(NUMBER, " ".join(rows)))
    assert len(figures) > 20 and figures <= set(re.findall(NUMBER, prose(ROOT / "docs/benchmarks.md")))
