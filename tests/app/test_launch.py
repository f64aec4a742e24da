"""`halfwise ui` and the server that it starts agree on its options."""

from dataclasses import replace
from pathlib import Path

import pytest

import core
from core.internal import LaunchOptions, is_loopback


def test_the_server_gets_every_option_but_streamlits_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("link").symlink_to(tmp_path)
    names = {"model": "--root", "inputs": "a b.py:samples", "plan": "-plan.json", "mixed": "x=y.onnx"}
    own = LaunchOptions(transfer=True, root=Path("link"), jobs=2, cluster="tcp://127.0.0.1:1", memory="2 GB")
    given = replace(own, port=1, host="::1", browser=False, **{field: Path(name) for field, name in names.items()})
    expected = replace(own, root=Path.cwd(), **{field: Path.cwd() / name for field, name in names.items()})
    assert LaunchOptions.parse(*given.server_arguments()) == expected


def test_a_wrong_command_line_is_one_message():
    with pytest.raises(core.InputError, match=r"--jobs.*Start it with halfwise ui"):
        LaunchOptions.parse("--jobs", "many")


def test_only_loopbacks_names_are_loopback():
    hosts = ["localhost", "127.0.0.2", "::1", "0.0.0.0", "localhost.invalid", "", None]
    assert list(filter(is_loopback, hosts)) == hosts[:3]
