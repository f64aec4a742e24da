"""A wheel, and an install from git, each work outside the checkout."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.app import driver
from tests.helpers import ROOT

ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The files that git would commit, as a repository of their own."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, copy / name)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "copy"],
    ):
        run("git", *step, cwd=copy)
    return copy


def install(source, home):
    """Halfwise's folder in a new environment, which borrows the dependencies of this one."""
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=home)
    (packages,) = home.glob("env/lib/*/site-packages")
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", source, cwd=home)
    assert sorted(entry.name.partition("-")[0] for entry in packages.iterdir()) == ["halfwise", "halfwise"]
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return packages / "halfwise"


@pytest.fixture(scope="module")
def installed(checkout, tmp_path_factory):
    home = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--installer", "uv", "--outdir", home, cwd=checkout)
    (wheel,) = home.glob("*.whl")
    return home, install(wheel, home)


def test_an_install_from_git_is_the_same_as_the_wheels(installed, checkout, tmp_path):
    """So the other tests, which run the wheel's, hold for both."""

    def contents(package):
        files = (file for file in package.rglob("*") if file.is_file() and file.suffix != ".pyc")
        return {file.relative_to(package): hash(file.read_bytes()) for file in files}

    assert contents(install(f"git+{checkout.as_uri()}", tmp_path)) == contents(installed[1])
    assert run("env/bin/halfwise", "--help", cwd=tmp_path) == run("env/bin/halfwise", "--help", cwd=installed[0])


def test_every_file_of_the_product_is_installed(installed, checkout):
    folders = ("core", "components", "pages", ".streamlit")
    wanted = [
        file.relative_to(checkout) for folder in folders for file in (checkout / folder).rglob("*") if file.is_file()
    ]
    assert [
        file for file in [*wanted, Path("app.py")] if not (installed[1] / file).is_file() and file.suffix != ".pyc"
    ] == []


def test_convert_and_the_library(installed):
    home, package = installed
    model = package / "sample_models" / "digits_cnn" / "model.onnx"
    assert json.loads(run("env/bin/halfwise", "convert", model, "-o", "out.onnx", "--json", cwd=home))["heavy_low"] > 0
    script = "import halfwise.core as h; print(h.Worker().submit(h.Job(kind='devices')).result(60)[0].name, h.__file__)"
    assert run("env/bin/python", "-c", script, cwd=home).split() == ["cpu", str(package / "core" / "__init__.py")]


@pytest.mark.browser
def test_ui_draws_the_graph(installed):
    home, package = installed
    server = driver.Server(home / "data")
    model = package / "sample_models" / "digits_cnn" / "model.onnx"
    try:
        command = home / "env/bin/halfwise", "ui", model, "--port", str(server.port), "--no-browser"
        server.start(*command, environment=ENVIRONMENT)
        with driver.chromium(economical=True) as browser:
            tab = driver.Tab(browser, server).open()
            tab.drawn()
            assert tab.graph.locator("[data-id]").count() > 5
            assert tab.outside == tab.errors == []
    finally:
        server.kill()


def resolved(checkout, platform, *requirements):
    """By package, the version that an install would take there."""
    (checkout.parent / "wanted.in").write_text("\n".join(requirements))
    uv = Path(sys.executable).with_name("uv"), "pip", "compile", "--no-header", "--no-annotate"
    pins = run(*uv, "--python-platform", platform, checkout.parent / "wanted.in", cwd=checkout)
    return dict(line.split("==") for line in pins.splitlines() if "==" in line)


def test_it_installs_beside_optimum_and_for_cuda_12(checkout):
    found = resolved(checkout, "x86_64-manylinux_2_34", ".[data,cuda12]", "optimum-onnx[onnxruntime-gpu]>=0.1")
    assert found["onnxruntime-gpu"].startswith("1.26.") and "nvidia-cudnn-cu12" in found and "onnxruntime" not in found


@pytest.mark.parametrize("extra", ["", "cuda", "cuda12"])
@pytest.mark.parametrize(
    ("system", "machine", "wanted"),
    [
        ("linux", "x86_64", "onnxruntime-gpu"),
        ("linux", "aarch64", "onnxruntime-gpu"),
        ("win32", "AMD64", "onnxruntime-gpu"),
        ("win32", "ARM64", "onnxruntime"),
        ("darwin", "arm64", "onnxruntime"),
        ("darwin", "x86_64", "onnxruntime"),
    ],
)
def test_every_machine_gets_one_runtime(system, machine, wanted, extra):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    lines = [*(ROOT / "requirements.txt").read_text().splitlines(), *extras.get(extra, ())]
    runtimes = [Requirement(line) for line in lines if re.match(r"onnxruntime(?!-ep)", line)]
    there = {"sys_platform": system, "platform_machine": machine}
    assert {one.name for one in runtimes if one.marker.evaluate(there)} == {wanted}
