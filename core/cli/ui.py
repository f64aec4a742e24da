"""halfwise ui"""

import os
import socket
import subprocess
import sys
from pathlib import Path

from .. import InputError
from ..internal import LaunchOptions, as_path, is_loopback
from .library import core

APP = Path(__file__).parents[2] / "app.py"
_FIRST_PORT = 8501


def _free_port(host: str, wanted: int | None) -> int:
    cause = None
    for port in [wanted] if wanted else range(_FIRST_PORT, _FIRST_PORT + 100):
        try:
            socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        else:
            return port
    raise InputError(
        f"Cannot listen on {host}, port {wanted or _FIRST_PORT}: {cause}. Choose another --port or --host."
    )


def _check_inputs(model: "core.Model | None", inputs: Path | None) -> None:
    try:
        if model and inputs:
            core.preview_inputs(model, inputs)
    except InputError as error:
        if not error.lacks_setting:  # The Inputs page asks.
            raise


def _check(options: LaunchOptions) -> None:
    """Refuse in the terminal what the server would only refuse in the browser."""
    model, inputs, plan, mixed, root = options.model, options.inputs, options.plan, options.mixed, options.root
    core.Resources(jobs=options.jobs, cluster=options.cluster, memory=options.memory)
    if not is_loopback(options.host) and root is None:
        raise InputError(
            f"On {options.host}, the token crosses the network unencrypted, and it gives access to this user's files. "
            "Name the one folder that the app may use with --root, or keep it on loopback and forward the port "
            "with ssh."
        )
    if root and not os.path.isdir(root):
        raise InputError(f"--root {root} is not a folder. Name one that exists.")
    if options.transfer and not plan:
        raise InputError("--transfer carries a locked plan over to this model. Name that plan with --plan.")
    if model and as_path(model).is_dir():
        folder = core.open_folder(model)
        if mixed or options.transfer:
            raise InputError(
                "In the workbench, --mixed and --transfer are for one model. Name its .onnx file in place of the "
                "folder, or use `halfwise compare` or `convert`, which take them for a folder."
            )
        _check_inputs(folder.components[folder.head] if folder.head else None, inputs)
        if plan:
            core.make_folder_plan(folder, plan_file=plan)
    elif model:
        opened = core.open_model(model)
        _check_inputs(opened, inputs)
        if plan:
            (core.transfer_plan if options.transfer else core.load_plan)(opened, plan)
        if mixed:
            core.open_mixed(opened, mixed)
    elif inputs or plan or mixed:
        raise InputError("--inputs, --plan and --mixed belong to a model. Name the MODEL too.")


def run(options: LaunchOptions) -> int:
    """Open the workbench in a browser."""
    _check(options)
    has_screen = sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    # The other settings are in .streamlit/config.toml, beside the app. These hold whatever the environment says.
    settings = [
        f"--server.address={options.host}",
        f"--server.port={_free_port(options.host, options.port)}",
        f"--server.headless={not (options.browser and has_screen)}",
        "--browser.gatherUsageStats=false",
    ]
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(APP), *settings, "--", *options.server_arguments()]
    if sys.platform != "win32":  # Signals then reach the server itself.
        os.execv(sys.executable, command)
    return subprocess.call(command)
