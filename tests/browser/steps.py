"""Steps and names that several journeys share."""

import re

import onnx

from components.panels.strip import POLL_SECONDS

MATMUL = "/net/layer.1/dense/MatMul"
PICKED = re.compile("picked")
SLOW_LINK = 1.5 * POLL_SECONDS  # So that a poll is always on its way.


def open_path(tab, model):
    tab.open("open").fill("open_model", str(model))
    tab.drawn()
    tab.idle()


def weight_type(path, node_id):
    graph = onnx.load(path).graph
    (node,) = (node for node in graph.node if node.name == node_id)
    return next(tensor.data_type for tensor in graph.initializer if tensor.name == node.input[1])
