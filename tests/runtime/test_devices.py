"""Choosing a device, and the failures of a machine without a GPU, against the real onnxruntime-gpu."""

import functools
import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import psutil
import pytest

import core
from core.emulate.candidate import Candidate
from core.perf import profiler
from core.runtime import devices, providers
from core.runtime.devices import cuda, engines, plugins, probe, vulkan, webgpu
from core.runtime.devices.backend import CUDA, FOR_REFERENCE, TENSORRT, Backend
from core.runtime.devices.nvidia import Driver, find_driver
from core.system import sessions
from tests import cuda_stub
from tests.helpers import ROOT, SAMPLES, command, normal, sample_model, with_ranges

MODEL = SAMPLES / "digits_cnn" / "model.onnx"
without_gpu = pytest.mark.skipif(find_driver() is not None, reason="this machine has an NVIDIA driver")
gpu_wheel = pytest.mark.skipif("onnxruntime-gpu" not in cuda.installed_runtimes(), reason="no GPU wheel here")


@without_gpu
@pytest.mark.parametrize("device", ["cuda", "tensorrt", "cuda:1"])
def test_a_named_device_never_falls_back(device, cli):
    outcome = cli("compare", MODEL, "--device", device)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (3, "", 1)
    assert "No NVIDIA driver" in outcome.err and "nvidia-smi" in outcome.err
    assert list(cli("tune", MODEL, "--device", device, "-o", "o.onnx", "--max-error", 1, "--json").json) == ["error"]


@without_gpu
def test_auto_falls_back_with_one_line(cli):
    outcome = cli("compare", MODEL, "--inputs", MODEL.with_name("inputs.npz"), "--json")
    assert (
        outcome.err == "note: CUDA does not work here, so error is emulated on the CPU. No NVIDIA driver was found.\n"
    )
    assert (outcome.json["device"], outcome.json["emulated"], outcome.json["latency_ms"]) == ("cpu", True, None)


@without_gpu
@gpu_wheel
@pytest.mark.parametrize(("kind", "provider"), [("cuda", CUDA), ("tensorrt", TENSORRT)])
def test_a_provider_that_is_listed_but_does_not_load_is_caught_quietly(kind, provider, capfd, tmp_path, monkeypatch):
    monkeypatch.setenv("HALFWISE_CACHE_DIR", str(tmp_path / "halfwise"))
    assert provider in sessions.ort().get_available_providers()
    cause = devices.session_problem(Backend(kind))
    assert ("missing" in cause and "pip install" in cause) or "No NVIDIA driver" in cause
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("driver", "runtimes", "words"),
    [
        (Driver("580", 13, ()), {"onnxruntime-gpu": "1"}, "sees no GPU"),
        (Driver("580", 13, ("A",)), {"onnxruntime-gpu": "1"}, "no GPU 1"),
        (
            Driver("580", 13, ("A", "B")),
            {"onnxruntime-gpu": "1", "onnxruntime": "1"},
            "pip uninstall -y onnxruntime onnxruntime-gpu",
        ),
        (Driver("580", 13, ("A", "B")), {"onnxruntime": "1"}, "CPU build"),
        (Driver("550", 12, ("A", "B")), {"onnxruntime-gpu": "1"}, 'pip install "onnxruntime-gpu[cuda,cudnn]<1.27"'),
        (Driver("450", 11, ("A", "B")), {"onnxruntime-gpu": "1"}, "13. Upgrade the driver"),
    ],
)
def test_faults_of_the_installation(driver, runtimes, words):
    assert words in cuda.setup_problem(Backend("cuda", 1), driver, runtimes, 13)
    assert cuda.setup_problem(Backend("cuda", 1), Driver("580", 13, ("A", "B")), {"onnxruntime-gpu": "1"}, 13) is None


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("with error: libcudnn.so.9: cannot open shared object file", "cuDNN is missing"),
        ("with error: libcublasLt.so.13: cannot open shared object file", "CUDA 13 are missing"),
        ("with error: libnvinfer.so.10: cannot open shared object file", "tensorrt-cu13-libs>=10,<11"),
        ('which depends on "cudnn64_9.dll" which is missing', "cuDNN is missing"),
        ("providers_cuda.so: undefined symbol: cuCtxPushCurrent_v2. Require cuDNN 9.*", "driver is too old"),
        ("cuDNN is unavailable for CUDA Execution Provider: cuDNN library was not found", "cuDNN is missing"),
        ("CUDA failure 2: out of memory", "out of memory"),
    ],
)
def test_the_runtimes_log_is_explained(log, words):
    assert words in cuda.explain(Backend("cuda"), probe.Failure(log), 13)


def test_tensorrt_may_lower_nothing_itself_and_has_a_cache_for_each_model(tmp_path, monkeypatch):
    monkeypatch.setenv("HALFWISE_CACHE_DIR", str(tmp_path / "halfwise"))
    first, second = (Backend("tensorrt", 1).providers(FOR_REFERENCE, key) for key in "ab")
    (_, options), fallback, cpu = first
    assert not any(options[f"trt_{name}_enable"] for name in ("fp16", "bf16", "int8"))
    assert (
        options["trt_engine_cache_enable"] and options["trt_engine_cache_path"] != second[0][1]["trt_engine_cache_path"]
    )
    assert (fallback, cpu) == ((CUDA, {"device_id": 1, "use_tf32": 0}), sessions.CPU)


@without_gpu
def test_doctor_says_why_and_shows_no_gpu_figure(cli, monkeypatch):
    monkeypatch.setattr(webgpu, "find_backend", lambda: Backend("webgpu"))
    monkeypatch.setattr(devices, "problem", devices.problem.__wrapped__)
    report = cli("doctor", "--json").json
    assert report["versions"]["halfwise"] == core.__version__
    assert [(item["name"], item["works"], bool(item["problem"])) for item in report["devices"][:3]] == [
        ("cpu", True, False),
        ("cuda", False, True),
        ("tensorrt", False, True),
    ]
    emulated = [row for row in report["samples"] if row["device"] == "cpu"]
    assert len(emulated) == 6 and report["devices"][3]["name"] == "webgpu"
    for row in emulated:
        assert row["error"] is row["speedup"] is row["problem"] is None and 0 < row["emulated_error"] < 2e-2


def test_looking_again_finds_a_device_that_was_fixed(monkeypatch):
    monkeypatch.setattr(devices, "problem", functools.cache(devices.problem.__wrapped__))
    monkeypatch.setattr(devices, "session_problem", lambda _: None)
    for problem in ("No driver.", None):
        monkeypatch.setattr(cuda, "setup_problem", lambda *_, problem=problem: problem)
        assert providers.probe_devices()[1].problem == problem


def test_a_device_that_computes_fp16_in_fp32_cannot_verify(monkeypatch):
    """The CPU provider really is such a device. Here it stands in for TensorRT's weakly typed provider."""
    found = probe.disobedience(Backend())
    assert "computes fp16 nodes in fp32" in found
    monkeypatch.setattr(devices, "try_out", lambda _: found)
    cause = devices.session_problem(Backend("tensorrt"))
    assert "cannot verify a plan" in cause and cause.endswith("pip install onnxruntime-ep-nv-tensorrt-rtx.")
    assert "pip install" not in devices.session_problem(Backend("tensorrt", rtx=True))


@pytest.mark.gpu
def test_a_device_that_lowers_the_fp32_island_cannot_verify(webgpu, monkeypatch):
    """WebGPU obeys. With the island's Casts taken out, it computes what a device that lowers everything would."""
    backend = devices.choose("webgpu").backend
    assert probe.disobedience(backend) is None
    monkeypatch.setattr(probe, "_TYPED", probe._TYPED.replace("<to = 1>", "<to = 10>"))
    assert "computes fp32 nodes in fp16" in probe.disobedience(backend)


def test_the_cause_comes_before_a_harmless_warning():
    log = (
        "2026-01-01 10:00:00.1 [W:onnxruntime:Default, device_discovery.cc:1 F] Skipping a PCI path. " * 20
        + "\x1b[1;31m2026-01-01 10:00:00.2 [E:onnxruntime:, bridge.cc:2 G] The kernel image is invalid\x1b[m"
    )
    for raised in ("onnxruntime could not start its provider", "The kernel image is invalid"):
        cause = cuda.explain(Backend("cuda"), probe.failure(raised, log), 13)
        assert cause.startswith("A test session failed on CUDA: The kernel image is invalid") and "PCI" not in cause


def test_doctor_survives_a_provider_that_crashes_and_leads_with_cudnn(census):
    """On the stub libraries, cuDNN cannot run a Conv, and TensorRT aborts its process."""
    done = subprocess.run(command("doctor", "--json"), env=cuda_stub.environment(), capture_output=True, check=True)
    _, on_cuda, tensorrt, _ = json.loads(done.stdout)["devices"]
    assert on_cuda["problem"].startswith("cuDNN fails on Stub GPU (CUDA)") and len(on_cuda["problem"]) < 300
    assert not tensorrt["works"] and "onnxruntime-ep-nv-tensorrt-rtx" in tensorrt["problem"]


ON_CUDA = """
import json, sys
from core.system import sessions
from core.runtime import devices
devices.problem = lambda _: None  # The stub computes nothing, so it would fail its probe.
real, seen = sessions.new_session, []
def spy(model, options, providers=(sessions.CPU,)):
    seen.extend([one["use_tf32"], one.get("cudnn_conv_algo_search")] for _, one in providers[:-1])
    return real(model, options, providers)
sessions.new_session = spy
import atexit; atexit.register(lambda: print(json.dumps(seen), file=sys.stderr))
"""


def on_stub(*arguments):
    arguments = command(*arguments, "--device", "cuda", "--no-latency", "--no-profile", prelude=ON_CUDA)
    return subprocess.run(arguments, env=cuda_stub.environment(), capture_output=True, text=True)


def test_a_comparison_has_tf32_off_for_the_reference_alone(build, census):
    model = build("g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    assert json.loads(on_stub("compare", model.path).stderr.splitlines()[-1]) == [[0, None], [1, None]]


RANKING = """
import sys, core
from core.emulate.candidate import Candidate
from core.evaluate.evaluator import Evaluator
model = core.open_model(sys.argv[1])
evaluator = Evaluator(model, core.load_inputs(model, samples=1, seed=1), devices.choose("cuda").backend)
mixed = Candidate.of_plan(core.resolve(model))
list(evaluator.rank([(mixed, core.Progress())]))
evaluator.evaluate(mixed, core.Progress(), forgiving=True)
evaluator.evaluate(mixed, core.Progress(), forgiving=True, detailed=True)
"""


def test_a_search_ranks_without_tf32_and_only_its_result_waits_for_cudnns_own_search(build, census):
    model = build("g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    script = sys.executable, "-c", ON_CUDA + RANKING, model.path
    done = subprocess.run(script, cwd=ROOT, env=cuda_stub.environment(), capture_output=True, text=True, check=True)
    reference, fp32, ranked, tried, final = json.loads(done.stderr.splitlines()[-1])
    assert (fp32, ranked, tried) == ([0, "HEURISTIC"], [0, "HEURISTIC"], [1, "HEURISTIC"])
    assert (reference, final) == ([0, None], [1, None])


HANGING = [sys.executable, "-c", "import threading; threading.Event().wait()"]


def test_a_probe_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(probe, "module_command", lambda _: HANGING)
    monkeypatch.setattr(probe, "PROBE_SECONDS", 0.2)
    assert devices.session_problem(Backend("cuda")).startswith("A test session hung on CUDA")
    assert not any(
        child.cmdline()[:3] == HANGING for child in psutil.Process().children() if child.status() != "zombie"
    )


def test_a_profile_that_hangs_costs_only_the_profile(build, monkeypatch):
    monkeypatch.setattr(profiler, "module_command", lambda _: HANGING)
    monkeypatch.setattr(profiler, "PROFILE_SECONDS", 0.2)
    plan = core.resolve(build("g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", w=normal(8, 8)))
    result = core.compare(plan, device="cpu", profile=True)
    assert result.passed and result.profile is None and "did not end in 0.2 s" in result.speed_problem


def test_a_failure_of_cudnn_is_the_devices(census):
    done = on_stub("compare", MODEL, "--inputs", MODEL.with_name("inputs.npz"))
    assert done.returncode == 3 and "halfwise doctor" in done.stderr and "these inputs" not in done.stderr


def test_tensorrt_takes_the_rtx_plugin_where_it_is_installed(monkeypatch, tmp_path):
    monkeypatch.setenv("HALFWISE_CACHE_DIR", str(tmp_path / "halfwise"))
    (tmp_path / f"{plugins.TENSORRT_RTX.module}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    backend = cuda.find_backend("tensorrt", 0)
    assert (backend.provider, backend.label.endswith(("RTX", "RTX)"))) == ("NvTensorRTRTXExecutionProvider", True)
    assert backend.plugin_options("a")["nv_runtime_cache_path"].startswith(str(tmp_path))
    assert not cuda.find_backend("cuda", 0).rtx


@pytest.mark.parametrize(
    ("gpu", "capability", "is_listed"), [("A100", "8.0", False), ("H100", "9.0", False), ("L4", "8.9", True)]
)
def test_the_rtx_plugin_is_only_for_the_gpus_that_it_lists(gpu, capability, is_listed, monkeypatch, tmp_path):
    monkeypatch.setattr(cuda, "find_driver", lambda: Driver("580", 13, (gpu,), (capability,)))
    monkeypatch.setattr(devices, "try_out", lambda _: "it computes fp16 nodes in fp32")
    own = cuda.find_backend("tensorrt", 0)
    for cause in (devices.session_problem(own), cuda.explain(own, probe.Failure("libnvinfer.so.10: cannot open"), 13)):
        assert ("pip install onnxruntime-ep-nv" in cause, "no other route" in cause) == (is_listed, not is_listed)
    (tmp_path / f"{plugins.TENSORRT_RTX.module}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert cuda.find_backend("tensorrt", 0).rtx == is_listed


def test_the_driver_is_asked_for_the_compute_capability(census):
    script = "from core.runtime.devices.nvidia import find_driver; print(*find_driver().capabilities)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=cuda_stub.environment()) == b"8.6\n"


def test_engines_that_are_timed_are_built_for_the_same_shapes():
    model, inputs = sample_model("digits_cnn")
    ((name, values),) = inputs[0].items()

    def batch(candidate, backend):
        with candidate.deploy_for_timing(inputs[0], backend) as deployed:
            (port,) = onnx.load(deployed.path).graph.input
            assert deployed.open(Backend()).run(None, {name: values})[0].shape[0] == len(values)
            return port.type.tensor_type.shape.dim[0].dim_value

    for candidate in (Candidate.of_model(model), Candidate.of_plan(core.resolve(model))):
        assert (batch(candidate, Backend("tensorrt")), batch(candidate, Backend("cuda"))) == (len(values), 0)


def test_the_engine_cache_drops_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(engines, "CACHE_BYTES", 25_000)
    for age, key in enumerate("abcd"):
        folder = engines.engine_folder(key)
        (folder / "engine").write_bytes(bytes(10_000))
        os.utime(folder, (age, age))
    engines.engine_folder("a")
    assert sorted(path.name for path in folder.parent.iterdir()) == ["a", "c", "d"]


@pytest.fixture
def iris(monkeypatch):
    """With Vulkan mocked to report a GPU."""
    monkeypatch.setattr(webgpu, "find_adapters", lambda: (vulkan.Adapter("Iris", False),))
    with mock.patch.dict(os.environ):
        yield


@pytest.mark.gpu
def test_software_never_passes_for_a_gpu_that_webgpu_does_not_support(webgpu, iris):
    found = devices.session_problem(devices.webgpu.find_backend())
    assert bool(found and "does not support the driver of Iris" in found) == webgpu.software


@pytest.fixture
def laptop(iris, monkeypatch):
    """A machine on which only WebGPU passes its probe."""
    monkeypatch.setattr(devices, "problem", lambda backend: None if backend.kind in ("cpu", "webgpu") else "No driver.")


def test_auto_takes_only_the_targets_own_device(laptop):
    assert devices.choose("auto", "webgpu").backend == Backend("webgpu", gpu="Iris")
    for target, label in (("cuda", "CUDA"), ("tensorrt", "TensorRT")):
        backend, emulated, (note,) = devices.choose("auto", target)
        assert (backend, emulated.name) == (Backend(), target) and note.startswith(f"{label} does not work here")
        assert note.endswith("For a real run on Iris, try the device webgpu.")
    backend, measured, (note,) = devices.choose("webgpu", "cuda")
    assert backend.on_gpu and measured.name == "webgpu" and "the plan is for CUDA" in note


def test_without_cuda_a_search_for_tensorrt_is_emulated(laptop):
    provider = devices.ExecutionProvider(Backend("tensorrt", rtx=True), devices.find_target("tensorrt")).for_searching
    assert (provider.backend, provider.target.name) == (Backend(), "tensorrt") and "by emulation" in provider.notes[0]


def test_bf16_is_refused_on_the_webgpu_device_before_it_is_tried(build):
    model = build("g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    plan, inputs = with_ranges(model, {"x": np.ones((4, 8), np.float32)}, dtype="bf16")
    with pytest.raises(core.InputError, match=r"WebGPU has no bf16.*another --device"):
        core.compare(plan, inputs, device="webgpu")
