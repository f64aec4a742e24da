"""Choosing a device, and the failures of a machine without a GPU, against the real onnxruntime-gpu."""

import pytest

import core
from core import runtime
from core.measure import devices
from core.measure.backend import CUDA, TENSORRT, Backend
from core.measure.nvidia import Driver, find_driver
from tests.helpers import SAMPLES

MODEL = SAMPLES / "digits_cnn" / "model.onnx"
without_gpu = pytest.mark.skipif(find_driver() is not None, reason="this machine has an NVIDIA driver")
gpu_wheel = pytest.mark.skipif("onnxruntime-gpu" not in devices.installed_runtimes(), reason="no GPU wheel here")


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
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert provider in runtime.ort().get_available_providers()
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
        (Driver("550", 12, ("A", "B")), {"onnxruntime-gpu": "1"}, "up to CUDA 12"),
    ],
)
def test_faults_of_the_installation(driver, runtimes, words):
    assert words in devices.setup_problem(Backend("cuda", 1), driver, runtimes, 13)
    assert (
        devices.setup_problem(Backend("cuda", 1), Driver("580", 13, ("A", "B")), {"onnxruntime-gpu": "1"}, 13) is None
    )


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
    assert words in devices.explain(Backend("cuda"), log, 13)


def test_tensorrt_is_strongly_typed_with_a_cache_for_each_model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first, second = (Backend("tensorrt", 1).providers(tf32=False, engine_key=key) for key in "ab")
    (_, options), cuda, cpu = first
    assert not any(options[f"trt_{name}_enable"] for name in ("fp16", "bf16", "int8"))
    assert (
        options["trt_engine_cache_enable"] and options["trt_engine_cache_path"] != second[0][1]["trt_engine_cache_path"]
    )
    assert (cuda, cpu) == ((CUDA, {"device_id": 1, "use_tf32": 0}), runtime.CPU)


@without_gpu
def test_doctor_says_why_and_shows_no_gpu_figure(cli):
    report = cli("doctor", "--json").json
    assert report["versions"]["halfwise"] == core.__version__
    assert [(item["name"], item["works"], bool(item["problem"])) for item in report["devices"]] == [
        ("cpu", True, False),
        ("cuda", False, True),
        ("tensorrt", False, True),
    ]
    assert len(report["samples"]) == 6
    for row in report["samples"]:
        assert row["error"] is row["speedup"] is row["problem"] is None and 0 < row["emulated_error"] < 2e-2
