"""The tiny folders, and copies of them with a fault built in. `tools/tiny_folders.py` wrote them."""

import json
import shutil

import numpy as np
import onnx
import soundfile
from onnx import numpy_helper

from tests.helpers import ROOT, all_nodes

FOLDERS = ROOT / "tests" / "tiny_folders"
ENCODER, MERGED = "encoder_model.onnx", "decoder_model_merged.onnx"
PLAIN, WITH_PAST = "decoder_model.onnx", "decoder_with_past_model.onnx"
DECODERS = MERGED, PLAIN, WITH_PAST
PROMPTS = "hello", "what is 2 + 2?"


def copy(name, to, without=()):
    return shutil.copytree(FOLDERS / name, to / name, ignore=shutil.ignore_patterns(*without))


def prompts(folder):
    (folder / "prompts.txt").write_text("\n".join(PROMPTS))
    return folder / "prompts.txt"


def clip(folder):
    time = np.arange(16_000) / 16_000
    soundfile.write(folder / "clip.wav", 0.3 * np.sin(2000 * time**2), 16_000)
    return folder / "clip.wav"


def configure(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_weights(folder, files, node_ending, change):
    """Changes the weight of each node whose name has that ending."""
    for file in (folder / name for name in files if (folder / name).exists()):
        proto = onnx.load(file)
        read = {name for node in all_nodes(proto.graph) if node.name.endswith(node_ending) for name in node.input}
        for tensor in (tensor for tensor in proto.graph.initializer if tensor.name in read):
            tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor).copy()), tensor.name))
        onnx.save(proto, file)


def overflowing(to, files, without=()):
    """A T5 whose feed-forward layers, in these files, give values far beyond fp16."""
    folder = copy("t5", to, without)
    edit_weights(folder, files, "wo/MatMul", lambda weight: weight * 3e4)
    edit_weights(folder, files, "wi_1/MatMul", lambda weight: weight * 10)
    return folder


def with_noise(folder, output):
    """Gives the encoder's `output` a first channel that fp16 cannot compute, and which the decoders do not read."""
    proto = onnx.load(folder / ENCODER)
    last = next(node for node in proto.graph.node if "last_hidden_state" in node.output)
    last.output[0] = "clean"
    for name, values in (("large", 3000), ("first", np.eye(32)[0] * 9)):
        proto.graph.initializer.append(numpy_helper.from_array(np.float32(values), name))
    steps = [("Mul", "clean large", "phase"), ("Sin", "phase", "wave"), ("Mul", "wave first", "noise")]
    steps += [("Add", "clean noise", output), *[("Identity", "clean", "last_hidden_state")] * (output == "extra")]
    proto.graph.node.extend(onnx.helper.make_node(op, reads.split(), [to], f"noisy_{to}") for op, reads, to in steps)
    if output == "extra":
        proto.graph.output.append(onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, ["b", "s", 32]))
    onnx.save(proto, folder / ENCODER)
    endings = "EncDecAttention/k/MatMul", "EncDecAttention/v/MatMul"
    edit_weights(folder, DECODERS, endings, lambda weight: weight * (1 - np.eye(32, 1, dtype=np.float32)))
    return folder


def with_external_data(file, name):
    onnx.save(onnx.load(file), file, save_as_external_data=True, location=name)


def listing(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
