"""No run of onnxruntime leaves a proved range: on random graphs, with random and extreme inputs."""

import itertools
import math
import random
import re

import numpy as np
import onnx
import pytest

from tests.helpers import normal, parse, ranges_of, session, sweep

B, T, D = 2, 3, 8
LOWEST = float(np.finfo("f").min)

# Each block maps x, and perhaps y, both [B, T, D], to z of that shape. `$` starts a name of its own. $w is a matrix, $v
# and $u are vectors, $p is a positive vector and $k a number.
NORMS = [
    "z = LayerNormalization(x, $v, $u)",
    "z = LayerNormalization<axis=1>(x, $wide)",
    "z = SimplifiedLayerNormalization(x, $v)",
    "z = com.microsoft.SkipLayerNormalization(x, y, $v, $u)",
    """$m = ReduceMean<axes=[-1]>(x) $c = Sub(x, $m) $s = Pow($c, two) $q = ReduceMean<axes=[2]>($s) $e = Add($q, eps)
        $r = Sqrt($e) $n = Div($c, $r) $g = Mul($n, $v) z = Add($g, $u)""",
    """$s = Mul(x, x) $q = ReduceMean<axes=[-1]>($s) $e = Add(eps, $q) $r = Sqrt($e) $i = Reciprocal($r) $n = Mul(x, $i)
        z = Mul($v, $n)""",
    "$s = Pow(x, two) $q = ReduceSum($s, last) $d = Div($q, $k) $e = Add($d, eps) $i = Pow($e, root) z = Mul($i, x)",
    "$s = Pow(x, two) $q = ReduceMean<axes=[1]>($s) $e = Add($q, eps) $r = Sqrt($e) z = Div(x, $r)",
    "$r = ReduceL2<axes=[-1]>(x) $c = Clip($r, eps) $e = Expand($c, shape) z = Div(x, $e)",
    "$a = Abs(x) $e = Add($a, eps) z = Div(x, $e)",
]
NOT_QUITE_NORMS = [
    "$s = Mul(y, y) $q = ReduceMean<axes=[-1]>($s) $e = Add($q, eps) $r = Sqrt($e) z = Div(x, $r)",
    "$r = ReduceL2<axes=[-1]>(x) $c = Clip($r, eps, two) z = Div(x, $c)",
    "$r = ReduceL2<axes=[-1]>(x) z = Div(x, $r)",
    "$s = Mul(x, x) $q = ReduceMean<axes=[-1]>($s) $e = Add($q, eps) z = Div(x, $e)",
    "$s = Mul(x, x) $q = ReduceMean<axes=[-1]>($s) $d = Sub($q, two) $e = Max($d, eps) $r = Sqrt($e) z = Div(x, $r)",
]
_HEADS = (
    "$q = Reshape(x, heads) $a = Transpose<perm=[0,2,1,3]>($q) $t = Transpose<perm=[0,2,3,1]>($q) $s = MatMul($a, $t)"
)
_JOIN = (
    "$h = Reshape(y, heads) $b = Transpose<perm=[0,2,1,3]>($h) $o = MatMul($d, $b) $j = Transpose<perm=[0,2,1,3]>($o)"
)
PRODUCTS = [
    "z = MatMul(x, $w)",
    "$m = MatMul(x, $w) z = Add($m, $v)",
    "$t = Transpose($w) z = MatMul(x, $t)",
    "$f = Reshape(x, flat) $g = Gemm<transB=1, alpha=-2.0, beta=0.5>($f, $w, $v) z = Reshape($g, shape)",
    "$t = Transpose<perm=[0,2,1]>(x) $m = MatMul($w, $t) z = Transpose<perm=[0,2,1]>($m)",
    "$m = MatMul(x, $v) $n = Unsqueeze($m, last) z = Mul($n, $u)",
    'z = Einsum<equation="btd,de->bte">(x, $w)',
    f"{_HEADS} $d = Softmax($s) {_JOIN} z = Reshape($j, shape)",
    f"{_HEADS} $e = Softmax($s) $n = IsNaN($e) $d = Where($n, zero, $e) {_JOIN} z = Reshape($j, shape)",
    f"{_HEADS} $d = Softmax<axis=2>($s) {_JOIN} z = Reshape($j, shape)",
    f"{_HEADS} $e = Softmax($s) $d = Transpose<perm=[0,1,3,2]>($e) {_JOIN} z = Reshape($j, shape)",
    "$s = Softmax(x) z = MatMul($s, $w)",
    "z = com.microsoft.MultiHeadAttention<num_heads=2>(x, y, y, $triple)",
    "z = com.microsoft.Attention<num_heads=2>(x, $packed, $triple)",
    *(
        f"$t = Transpose<perm=[0,2,1]>(x) $c = {conv} z = Transpose<perm=[0,2,1]>($c)"
        for conv in (
            "Conv<pads=[1,1]>($t, $kernel, $v)",
            "Conv<pads=[2,0], group=2>($t, $halves)",
            "ConvTranspose<pads=[1,1]>($t, $kernel, $v)",
            "BatchNormalization($t, $v, $u, $u, $p)",
            "InstanceNormalization($t, $v, $u)",
            "AveragePool<kernel_shape=[3], pads=[1,1], count_include_pad=1>($t)",
            "MaxPool<kernel_shape=[3], pads=[1,1]>($t)",
        )
    ),
    "$l = LSTM<hidden_size=8>(x, $gates, $gates) z = Reshape($l, shape)",
]
UNARY = ["Sigmoid", "Tanh", "Relu", "Erf", "Exp", "Abs", "Neg", "Softplus", "HardSwish", "Elu", "Softsign", "Sin"]
UNARY += ["Floor", "LogSoftmax", "Softmax", "LeakyRelu", "com.microsoft.FastGelu", "com.microsoft.QuickGelu"]
OTHERS = [
    *(f"z = {op}(x)" for op in UNARY),
    *(f"z = {op}(x, {other})" for op in ("Add", "Sub", "Mul", "Div", "Min", "Max") for other in ("y", "$v", "$k")),
    "z = Mul(x, x)",
    "$a = Abs(x) $b = Add($a, $p) z = Log($b)",
    "$a = Abs(x) $b = Add($a, $p) z = Pow($b, $v)",
    "$s = Sigmoid(x) z = Mul(x, $s)",
    "$d = Div(x, sqrt2) $e = Erf($d) $a = Add($e, one) $m = Mul(x, $a) z = Mul($m, half)",
    "$n = Neg($k) z = Clip(x, $n, $k)",
    "$a = Add(x, offset) z = Sub($a, offset)",
    "$g = Greater(x, y) z = Where($g, x, $v)",
    "$i = Cast<to=3>(x) $j = Mul($i, $i) z = Cast<to=1>($j)",
    "$h = Cast<to=10>(x) z = Cast<to=1>($h)",
    "$a, $b = Split<axis=2>(x) z = Concat<axis=-1>($b, $a)",
    "$a = Slice(x, three, far, last) $b = Slice(y, first, three, last) $n = Neg($a) z = Concat<axis=2>($n, $b)",
    "z = Slice(x, last, before, last, last)",
    "z = Gather<axis=2>(x, order)",
    "$r = Reshape(x, heads) $t = Transpose<perm=[0,1,3,2]>($r) z = Reshape($t, shape)",
    "$t = Transpose<perm=[0,2,1]>(x) z = Reshape($t, shape)",
    "$g = Gather<axis=1>(x, first) z = Expand($g, shape)",
    "$s = ReduceSum(x, last) z = Mul($s, $v)",
    "$s = ReduceMean<axes=[1]>(x) z = Sub(x, $s)",
    "$s = ReduceMax<axes=[0], keepdims=0>(x) z = Add($s, y)",
    "z = CumSum(x, axis)",
    """$s = ReduceSum<keepdims=0>(given) $c = Greater($s, zero) z = If($c) <
        then_branch = a () => (float[B,T,8] $a) { $a = Mul(x, $v) },
        else_branch = b () => (float[B,T,8] $b) { $b = Add(y, $u) }>""",
    *(
        f"""z = Loop(count, , x) <body = l (int64 $i, bool $c, float[B,T,8] $s) => (bool $d, float[B,T,8] $t) {{
            $d = Identity($c) {body} }}>"""
        for body in ("$m = Mul($s, $v) $t = Add($m, y)", "$m = Tanh($s) $t = Mul($m, $v)")
    ),
]
STARTS = ["z = Identity(given)", "z = Gather(table, ids)", "z = Cast<to=1>(pixels)", "z = Tanh(given)"]
SHAPES = {"w": (D, D), "v": (D,), "u": (D,), "p": (D,), "k": (), "wide": (T, D), "kernel": (D, D, 3)}
SHAPES |= {"halves": (D, D // 2, 3), "triple": (3 * D,), "packed": (D, 3 * D), "gates": (1, 4 * D, D)}
NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "root": -0.5, "sqrt2": 2**0.5, "eps": 1e-6, "offset": 3e7}
LISTS = {"first": [0], "last": [-1], "three": [3], "far": [99], "before": [-99], "order": [7, 0, 0, 3, 2, -1, 5, 4]}
LISTS |= {"shape": [B, T, D], "flat": [-1, D], "heads": [0, 0, 2, D // 2], "axis": 2, "count": 4}


def graph_of(blocks, seed, *, dynamic=False):
    """The blocks in a chain, where each `y` is an earlier result."""
    chance, lines = random.Random(seed), []
    constants = NUMBERS | {name: np.int64(values) for name, values in LISTS.items()} | {"table": normal(16, D, scale=9)}
    for at, block in enumerate(blocks):
        names = {"x": f"z{at - 1}", "y": f"z{chance.randrange(at or 1)}", "z": f"z{at}"}
        lines.append(
            re.sub(r"(?<![\w$])[xyz]\b", lambda found, names=names: names[found[0]], block).replace("$", f"b{at}_")
        )
        for name, shape in SHAPES.items():
            if re.search(rf"\${name}\b(?! =)", block) and not re.search(rf"\${name} =", block):
                values = normal(*shape, scale=chance.choice([0.01, 0.3, 1, 30]), seed=chance.randrange(999))
                constants[f"b{at}_{name}"] = abs(values) + np.float32(1e-3) if name in "pk" else values
    sizes = "B, T" if dynamic else f"{B}, {T}"
    ports = f"float[{sizes}, {D}] given, int64[{sizes}] ids, int16[{sizes}, {D}] pixels"
    return parse(f"g ({ports}) => (float[B, T, {D}] z{len(blocks) - 1}) {{ {' '.join(lines)} }}", **constants)


def samples(proto, seed):
    """Noise, one-hot rows, signs, flat rows and the weights' own columns, each at sizes from tiny to huge."""
    chance = np.random.default_rng(seed)
    matrices = [onnx.numpy_helper.to_array(one) for one in proto.graph.initializer if one.dims == [D, D]]
    for size, _ in itertools.product((1e-30, 1e-3, 1, 50, 1e7, 1e18, 3e38), range(2)):
        noise = chance.uniform(-1, 1, (B, T, D))
        aligned = [matrix.T[chance.integers(D, size=(B, T))] / abs(matrix).max() for matrix in matrices[:2]]
        for given in (
            noise,
            np.sign(noise),
            np.eye(D)[chance.integers(D, size=(B, T))],
            1 - abs(noise) / 1e6,
            *aligned,
        ):
            pixels = np.clip(given * size, -32768, 32767).astype(np.int16)
            yield {"given": np.float32(given * size), "ids": chance.integers(16, size=(B, T)), "pixels": pixels}


def check(proto, build, seed):
    """Holds every value of the main graph to its ranges. Returns the last one's proved and reached peaks."""
    proved, reachable = ranges_of(build(proto))
    fused, last = session(proto), proto.graph.output[0].name
    makers = {name: node.op_type for node in proto.graph.node for name in node.output}
    names = list(makers)
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    plain, reached = session(proto, optimise=False), 0.0
    for sample in samples(proto, seed):
        values = dict(zip(names, (one.astype(float) for one in plain.run(None, sample))))
        for name, one in values.items():
            for low, high in (ranges.ends.get(name, (-math.inf, math.inf)) for ranges in (proved, reachable)):
                assert not ((one < low) | (one > high)).any(), (name, low, high, makers[name])
            if not np.isfinite(one).all():  # fp32 itself has failed, and nothing is claimed from here on.
                break
        else:
            reached = max(reached, abs(values[last]).max())
            assert not abs(fused.run(None, sample)[0]).max() > proved.peak(last) * 1.001
    return proved.peak(last), reached


@pytest.mark.parametrize("block", [*NORMS, *NOT_QUITE_NORMS, *PRODUCTS, *OTHERS], ids=lambda block: block[-48:])
def test_each_block_after_a_norm_and_before_a_layer(block, build):
    peak, _ = check(graph_of([STARTS[0], NORMS[0], "z = Add(x, $v)", block, PRODUCTS[0]], 0), build, 0)
    unlimited = ("Exp(x)", "$t = Add($m, y)")
    assert math.isfinite(peak) or any(part in block for part in unlimited)


@pytest.mark.parametrize("block", [*NORMS[:-1], *NOT_QUITE_NORMS], ids=lambda block: block[-48:])
def test_a_norm_limits_any_input_and_its_bound_can_be_reached(block, build):
    peak, reached = check(graph_of([STARTS[0], "z = Neg(x)", "z = Neg(x)", block, PRODUCTS[0]], 1), build, 1)
    assert peak / 8 < reached <= peak if block in NORMS else peak == math.inf


@sweep(40)
def test_random_graphs(seed, build):
    chance = random.Random(seed)
    kinds = chance.choices([NORMS, NOT_QUITE_NORMS, PRODUCTS, OTHERS], [4, 1, 6, 12], k=chance.randint(2, 9))
    blocks = [chance.choice(STARTS), *map(chance.choice, kinds)]
    check(graph_of(blocks, seed, dynamic=seed % 2), build, seed)
