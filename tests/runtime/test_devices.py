"""Choosing a device, and the failures of a machine without a GPU, against the real onnxruntime-gpu."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import psutil
import pytest

import core
from core.emulate.candidate import Candidate
from core.perf import profiler
from core.runtime import devices
from core.runtime.devices import cuda, plugins, probe
from core.runtime.devices.backend import CUDA, ENGINE_CACHE_BYTES, FOR_REFERENCE, TENSORRT, Backend, engine_folder
from core.runtime.devices.nvidia import Driver, find_driver
from core.system import sessions
from tests import cuda_stub
from tests.helpers import ROOT, SAMPLES, command, normal, parse, sample_model, with_ranges
from tests.runtime.fakes import NO_VULKAN, nvidia_driver, runtime_in_children, vulkan_gpu, with_module

MODEL = SAMPLES / "digits_cnn" / "model.onnx"
without_gpu = pytest.mark.skipif(find_driver() is not None, reason="this machine has an NVIDIA driver")
LAYER = "g (float[4,8] x) => (float[4,8] y) { y = MatMul(x, w) }"
HANGING = "threading.Event().wait()"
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
def test_a_provider_that_is_listed_but_does_not_load_is_caught_quietly(kind, provider, capfd):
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


def test_tensorrt_may_lower_nothing_itself_and_has_a_cache_for_each_model():
    first, second = (Backend("tensorrt", 1).providers(FOR_REFERENCE, key) for key in "ab")
    (_, options), fallback, cpu = first
    assert not any(options[f"trt_{name}_enable"] for name in ("fp16", "bf16", "int8"))
    assert (
        options["trt_engine_cache_enable"] and options["trt_engine_cache_path"] != second[0][1]["trt_engine_cache_path"]
    )
    assert (fallback, cpu) == ((CUDA, {"device_id": 1, "use_tf32": 0}), sessions.CPU)


@gpu_wheel
def test_looking_again_finds_a_device_that_was_fixed(tmp_path):
    """It has a process of its own, since looking again would make this one forget its probes."""
    script = """import ctypes, pathlib, sys
from core.runtime import providers
from tests.runtime import fakes
load, gpus = ctypes.CDLL, {}
ctypes.CDLL = lambda name, *more: fakes.libcuda(gpus) if name == "libcuda.so.1" else load(name, *more)
with fakes.runtime_in_children(pathlib.Path(sys.argv[1]), "CUDAExecutionProvider"):
    before = providers.list_devices()[1]
    gpus["A"] = "8.0"
    assert "sees no GPU" in before.problem and providers.list_devices()[1] == before
    assert providers.probe_devices()[1].works"""
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT, env=os.environ | NO_VULKAN, check=True)


def test_a_device_that_computes_fp16_in_fp32_cannot_verify(tmp_path):
    """The CPU provider really is such a device. The stand-in is TensorRT's weakly typed provider."""
    assert "computes fp16 nodes in fp32" in probe.type_violation(Backend())
    with runtime_in_children(tmp_path, TENSORRT, canary=22500):
        cause = devices.session_problem(Backend("tensorrt"))
        on_h100 = devices.session_problem(Backend("tensorrt", gpu="H100", capability="9.0"))
    assert "cannot verify a plan" in cause and cause.endswith("pip install onnxruntime-ep-nv-tensorrt-rtx.")
    assert "no other route" in on_h100 and "pip install" not in on_h100


def test_a_device_that_lowers_the_fp32_island_cannot_verify(tmp_path, rtx_plugin):
    with runtime_in_children(tmp_path, plugins.TENSORRT_RTX.provider, island="numpy.inf"):
        cause = devices.session_problem(Backend("tensorrt", rtx=True))
    assert "computes fp32 nodes in fp16" in cause and "pip install" not in cause


@pytest.mark.gpu
def test_the_probes_island_overflows_where_it_is_lowered(webgpu, monkeypatch):
    """WebGPU obeys. With the island's Casts taken out, it computes what a device that lowers everything would."""
    backend, parse_model = devices.choose("webgpu").backend, onnx.parser.parse_model
    assert probe.type_violation(backend) is None
    monkeypatch.setattr(onnx.parser, "parse_model", lambda text: parse_model(text.replace("<to = 1>", "<to = 10>")))
    assert "computes fp32 nodes in fp16" in probe.type_violation(backend)


def test_the_cause_comes_before_a_harmless_warning():
    log = (
        "2026-01-01 10:00:00.1 [W:onnxruntime:Default, device_discovery.cc:1 F] Skipping a PCI path. " * 20
        + "\x1b[1;31m2026-01-01 10:00:00.2 [E:onnxruntime:, bridge.cc:2 G] The kernel image is invalid\x1b[m"
    )
    for raised in ("onnxruntime could not start its provider", "The kernel image is invalid"):
        cause = cuda.explain(Backend("cuda"), probe.failure(raised, log), 13)
        assert cause.startswith("A test session failed on CUDA: The kernel image is invalid") and "PCI" not in cause


@pytest.fixture(scope="module")
def doctor_on_stub(census):
    """On the stub libraries, cuDNN cannot run a Conv, and TensorRT aborts its process."""
    variables = cuda_stub.environment() | NO_VULKAN
    return json.loads(
        subprocess.run(command("doctor", "--json"), env=variables, capture_output=True, check=True).stdout
    )


def test_doctor_survives_a_provider_that_crashes_and_leads_with_cudnn(doctor_on_stub):
    _, on_cuda, tensorrt, _ = doctor_on_stub["devices"]
    assert on_cuda["problem"].startswith("cuDNN fails on Stub GPU (CUDA)") and len(on_cuda["problem"]) < 300
    assert not tensorrt["works"] and "onnxruntime-ep-nv-tensorrt-rtx" in tensorrt["problem"]


def test_doctor_says_why_and_shows_no_gpu_figure(doctor_on_stub):
    assert doctor_on_stub["versions"]["halfwise"] == core.__version__
    assert [(item["name"], item["works"], bool(item["problem"])) for item in doctor_on_stub["devices"]] == [
        ("cpu", True, False),
        ("cuda", False, True),
        ("tensorrt", False, True),
        ("webgpu", False, True),
    ]
    assert [row["device"] for row in doctor_on_stub["samples"]] == ["cpu"] * 6
    for row in doctor_on_stub["samples"]:
        assert row["error"] is row["speedup"] is row["problem"] is None and 0 < row["emulated_error"] < 2e-2


ON_CUDA = """
import contextlib, io, json, pathlib, sys
import onnxruntime, core
from core.cli import main
from core.emulate.candidate import Candidate
from core.evaluate.evaluator import Evaluator
from core.runtime import devices
from tests.runtime.fakes import runtime_in_children

layer, convolution, inputs = sys.argv[1:]
# The stub computes nothing, so it would fail its probe.
with runtime_in_children(pathlib.Path(layer).parent, "CUDAExecutionProvider"):
    backend = devices.choose("cuda").backend
found = {"capability": backend.capability}

class Watched(onnxruntime.InferenceSession):
    def __init__(self, *arguments, providers, **options):
        seen.extend([one["use_tf32"], one.get("cudnn_conv_algo_search")] for _, one in providers[:-1])
        super().__init__(*arguments, providers=providers, **options)
onnxruntime.InferenceSession = Watched

def compare(*arguments):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(printed := io.StringIO()):
        return main(["compare", *arguments, "--device", "cuda", "--no-latency", "--no-profile"]), printed.getvalue()

seen = found["comparing"] = []
compare(layer)

seen = found["searching"] = []
model = core.open_model(layer)
evaluator = Evaluator(model, core.load_inputs(model, samples=1, seed=1), backend)
mixed = Candidate.of_plan(core.resolve(model))
list(evaluator.rank([(mixed, core.Progress())]))
evaluator.evaluate(mixed, core.Progress(), forgiving=True)
evaluator.evaluate(mixed, core.Progress(), forgiving=True, detailed=True)

seen = []
print(json.dumps(found | {"convolution": compare(convolution, "--inputs", inputs)}))
"""


@pytest.fixture(scope="module")
def on_stub(census, tmp_path_factory):
    """What one process finds on the stub libraries. Each session is listed with its TF32 and its cuDNN search."""
    onnx.save(parse(LAYER, w=normal(8, 8)), layer := tmp_path_factory.mktemp("stub") / "layer.onnx")
    script = sys.executable, "-c", ON_CUDA, layer, MODEL, MODEL.with_name("inputs.npz")
    return json.loads(subprocess.check_output(script, cwd=ROOT, env=cuda_stub.environment()))


def test_the_driver_is_asked_for_the_compute_capability(on_stub):
    assert on_stub["capability"] == "8.6"


def test_a_comparison_has_tf32_off_for_the_reference_alone(on_stub):
    assert on_stub["comparing"] == [[0, None], [1, None]]


def test_a_search_ranks_without_tf32_and_only_its_result_waits_for_cudnns_own_search(on_stub):
    reference, fp32, ranked, tried, final = on_stub["searching"]
    assert (fp32, ranked, tried) == ([0, "HEURISTIC"], [0, "HEURISTIC"], [1, "HEURISTIC"])
    assert (reference, final) == ([0, None], [1, None])


def test_a_failure_of_cudnn_is_the_devices(on_stub):
    status, message = on_stub["convolution"]
    assert status == 3 and "halfwise doctor" in message and "these inputs" not in message


def test_a_probe_that_hangs_is_ended(tmp_path):
    before = psutil.Process().children()
    with runtime_in_children(tmp_path, CUDA, opening=HANGING):
        assert devices.session_problem(Backend("cuda"), seconds=0.2).startswith("A test session hung on CUDA")
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize(
    ("opening", "seconds", "words"),
    [
        (HANGING, 0.2, "did not end in 0.2 s"),
        ("raise OSError('No room')", 600, "The profiler failed on CPU: OSError: No room."),
        ("import os; os._exit(7)", 600, "The profiler failed on CPU: it ended with status 7."),
    ],
    ids=["hangs", "raises", "crashes"],
)
def test_a_profiler_that_fails_costs_only_the_profile(opening, seconds, words, build, tmp_path, monkeypatch):
    monkeypatch.setattr(profiler, "PROFILE_SECONDS", seconds)  # No caller can shorten its ten minutes.
    plan = core.resolve(build(LAYER, w=normal(8, 8)))
    core.convert(plan, tmp_path / "o.onnx", unchecked=True)  # So that the load check has the real runtime.
    with runtime_in_children(tmp_path, sessions.CPU, opening=opening):
        result = core.compare(plan, device="cpu", profile=True)
    assert result.passed and result.profile is None and words in result.speed_problem


@pytest.fixture
def rtx_plugin(tmp_path, monkeypatch):
    """The plugin's package, for this process and its children."""
    variables = with_module(tmp_path / "plugin", plugins.TENSORRT_RTX.module, "get_library_path = str")
    monkeypatch.setenv("PYTHONPATH", variables["PYTHONPATH"])
    monkeypatch.syspath_prepend(tmp_path / "plugin")


def test_tensorrt_takes_the_rtx_plugin_where_it_is_installed(rtx_plugin, cache):
    backend = cuda.find_backend("tensorrt", 0)
    assert (backend.provider, backend.label.endswith(("RTX", "RTX)"))) == ("NvTensorRTRTXExecutionProvider", True)
    assert backend.plugin_options("a")["nv_runtime_cache_path"].startswith(str(cache))
    assert not cuda.find_backend("cuda", 0).rtx


@pytest.mark.parametrize(
    ("gpu", "capability", "is_listed"), [("A100", "8.0", False), ("H100", "9.0", False), ("L4", "8.9", True)]
)
def test_the_rtx_plugin_is_only_for_the_gpus_that_it_lists(gpu, capability, is_listed, request):
    with nvidia_driver(**{gpu: capability}):
        cause = cuda.explain(cuda.find_backend("tensorrt", 0), probe.Failure("libnvinfer.so.10: cannot open"), 13)
        assert ("pip install onnxruntime-ep-nv" in cause, "no other route" in cause) == (is_listed, not is_listed)
        request.getfixturevalue("rtx_plugin")
        assert cuda.find_backend("tensorrt", 0).rtx == is_listed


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


def test_the_engine_cache_drops_what_was_used_longest_ago():
    for age, key in enumerate("abcd"):
        folder = engine_folder(key)
        with (folder / "engine").open("wb") as sparse:
            sparse.truncate(ENGINE_CACHE_BYTES * 2 // 5)
        os.utime(folder, (age, age))
    engine_folder("a")
    assert sorted(path.name for path in folder.parent.iterdir()) == ["a", "c", "d"]
    shutil.rmtree(folder.parent)


@pytest.mark.gpu
def test_software_never_passes_for_a_gpu_that_webgpu_does_not_support(webgpu, tmp_path):
    with vulkan_gpu(tmp_path, "Iris"):
        found = devices.session_problem(devices.webgpu.find_backend())
    assert bool(found and "does not support the driver of Iris" in found) == webgpu.software


@pytest.fixture
def laptop(tmp_path):
    """A machine whose only GPU works with WebGPU."""
    if find_driver() or not plugins.WEBGPU.is_installed:
        pytest.skip("needs the WebGPU plugin, and no NVIDIA driver")
    with vulkan_gpu(tmp_path, "Iris"), runtime_in_children(tmp_path, plugins.WEBGPU.provider):
        yield


def test_auto_takes_only_the_targets_own_device(laptop):
    assert devices.choose("auto", "webgpu").backend == Backend("webgpu", gpu="Iris")
    for target, label in (("cuda", "CUDA"), ("tensorrt", "TensorRT")):
        backend, emulated, (note,) = devices.choose("auto", target)
        assert (backend, emulated.name) == (Backend(), target) and note.startswith(f"{label} does not work here")
        assert note.endswith("For a real run on Iris, try the device webgpu.")
    backend, measured, (note,) = devices.choose("webgpu", "cuda")
    assert backend.on_gpu and measured.name == "webgpu" and "the plan is for CUDA" in note


@without_gpu
def test_without_cuda_a_search_for_tensorrt_is_emulated():
    provider = devices.ExecutionProvider(Backend("tensorrt", rtx=True), devices.find_target("tensorrt")).for_searching
    assert (provider.backend, provider.target.name) == (Backend(), "tensorrt") and "by emulation" in provider.notes[0]


def test_bf16_is_refused_on_the_webgpu_device_before_it_is_tried(build):
    model = build(LAYER, w=normal(8, 8))
    plan, inputs = with_ranges(model, {"x": np.ones((4, 8), np.float32)}, dtype="bf16")
    with pytest.raises(core.InputError, match=r"WebGPU has no bf16.*another --device"):
        core.compare(plan, inputs, device="webgpu")
