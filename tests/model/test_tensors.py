"""A tensor whose data a file stores twice gets the values that onnxruntime would read, or is refused."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import core
from tests.helpers import normal, parse, session


def matmul(width, **weights):
    return parse(f"g (float[4,8] x) => (float[4,{width}] y) {{ y = MatMul(x, w) }}", **weights)


def field(number, payload):
    """A length-delimited protobuf field, framed by protobuf itself."""
    return bytes([number << 3 | 2]) + onnx.TensorProto(raw_data=payload).SerializeToString()[1:]


def written(how, first, second, folder):
    """A model whose weight is given as `first` and as `second`."""
    proto = matmul(first.shape[1], w=first)
    tensor, other = proto.graph.initializer[0], numpy_helper.from_array(second, "w")
    if how == "raw and external":
        (folder / "w.bin").write_bytes(second.tobytes())
        onnx.external_data_helper.set_external_data(tensor, "w.bin")
    elif how == "raw and floats":
        tensor.float_data.extend(second.ravel())
    elif how == "two initializers":
        proto.graph.initializer.append(other)
    else:
        constant = helper.make_node("Constant", [], ["w"], value=tensor)
        attribute = constant.attribute.pop().SerializeToString() + field(
            5, onnx.TensorProto(raw_data=other.raw_data).SerializeToString()
        )
        node, product = constant.SerializeToString() + field(5, attribute), proto.graph.node.pop().SerializeToString()
        del proto.graph.initializer[:]
        graph = proto.graph.SerializeToString() + field(1, node) + field(1, product)
        proto.ClearField("graph")
        return proto.SerializeToString() + field(7, graph)
    return proto.SerializeToString()


@pytest.mark.parametrize("how", ["raw and external", "raw and floats", "two initializers", "a Constant's field twice"])
@pytest.mark.parametrize("width", [4, 400])
def test_the_export_has_the_runtimes_values(how, width, tmp_path):
    source, feeds = tmp_path / "m.onnx", {"x": normal(4, 8)}
    source.write_bytes(written(how, normal(8, width), normal(8, width, seed=1), tmp_path))
    exported = core.convert(core.resolve(core.open_model(source)), tmp_path / "out.onnx").path
    np.testing.assert_allclose(session(exported).run(None, feeds)[0], session(source).run(None, feeds)[0], atol=0.02)


@pytest.mark.parametrize("second", [{"value": numpy_helper.from_array(np.float32([2]))}, {"value_floats": [2.0]}])
def test_a_constant_with_two_values_is_refused(second, build):
    proto = parse("g (float[1] x) => (float[1] y) { c = Constant <value = float[1] {1}> () y = Add(x, c) }")
    proto.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in second.items())
    with pytest.raises(core.InputError, match="has its value twice"):
        build(proto)


def test_sparse_weights_become_dense_with_a_warning(build):
    proto = matmul(400)
    values, indexes = numpy_helper.from_array(np.float32([1, 2]), "w"), numpy_helper.from_array(np.int64([0, 9]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indexes, [8, 400]))
    assert any("sparse ('w' first)" in text and "12.8 kB" in text for text in core.resolve(build(proto)).warnings)
