"""Norms, activations and masks as different exporters write them. `X` is the input, `Y` the result, `_a` a local."""

import re

import numpy as np

from tests.helpers import normal

NUMBERS = {
    **{"zero_f": 0.0, "one": 1.0, "two": 2.0, "three": 3.0, "half": 0.5, "minus_half": -0.5, "eps": 1e-5},
    **{"root_2": 2**0.5, "root_half": 0.5**0.5, "cubic": 0.044715, "root_2_pi": 0.7978845608, "alpha": 1.702},
    "lowest": float(np.finfo("f").min),
}
_CENTRE = "_m = ReduceMean <axes = [-1]> (X) _c = Sub(X, _m) "


def _root(value, square="Pow({0}, two)"):
    return f"_p = {square.format(value)} _v = ReduceMean <axes = [-1]> (_p) _e = Add(_v, eps) _r = Sqrt(_e) "


NORMS = {
    "torch LayerNorm": _CENTRE + _root("_c") + "_d = Div(_c, _r) _g = Mul(_d, gain) Y = Add(_g, bias)",
    "LayerNorm with two Subs": (
        _CENTRE + "_k = Sub(X, _m) " + _root("_c") + "_d = Div(_k, _r) _g = Mul(gain, _d) Y = Add(bias, _g)"
    ),
    "LayerNorm squared by Mul": (
        _CENTRE + _root("_c", "Mul({0}, {0})") + "_d = Div(_c, _r) _g = Mul(_d, gain) Y = Add(_g, bias)"
    ),
    "LayerNorm with no bias": _CENTRE + _root("_c") + "_d = Div(_c, _r) Y = Mul(_d, gain)",
    "LayerNorm with no weights": _CENTRE + _root("_c") + "Y = Div(_c, _r)",
    "tf2onnx LayerNorm": (
        _CENTRE
        + _root("_c", "Mul({0}, {0})")
        + "_i = Reciprocal(_r) _g = Mul(_i, gain) _a = Mul(X, _g) _b = Mul(_m, _g) _o = Sub(bias, _b) Y = Add(_a, _o)"
    ),
    "RMSNorm": _root("X") + "_d = Div(X, _r) Y = Mul(_d, gain)",
    "TorchScript RMSNorm": (
        "_u = Cast <to = 1> (X) "
        + _root("_u")
        + "_i = Div(one, _r) _d = Mul(_u, _i) _w = Cast <to = 1> (_d) Y = Mul(gain, _w)"
    ),
    "torch.export RMSNorm": _root("X") + "_i = Reciprocal(_r) _d = Mul(X, _i) Y = Mul(gain, _d)",
    "RMSNorm by a negative power": (
        "_p = Pow(X, two) _v = ReduceMean <axes = [-1]> (_p) _e = Add(_v, eps) _i = Pow(_e, minus_half) "
        "_d = Mul(X, _i) Y = Mul(_d, gain)"
    ),
}
_ERF = "_a = Div(X, root_2) _e = Erf(_a) _p = Add(_e, one) "
ACTIVATIONS = {
    "GELU": _ERF + "_m = Mul(X, _p) Y = Mul(_m, half)",
    "GELU halved first": _ERF + "_h = Mul(X, half) Y = Mul(_h, _p)",
    "torch.export GELU": _ERF + "_h = Mul(half, _p) Y = Mul(X, _h)",
    "tf2onnx GELU": "_a = Mul(X, root_half) _e = Erf(_a) _p = Add(one, _e) _h = Mul(half, X) Y = Mul(_h, _p)",
    "tanh GELU": (
        "_h = Mul(X, half) _c = Pow(X, three) _m = Mul(_c, cubic) _s = Add(X, _m) _a = Mul(_s, root_2_pi) "
        "_t = Tanh(_a) _p = Add(_t, one) Y = Mul(_h, _p)"
    ),
    "factored tanh GELU": (
        "_h = Mul(X, half) _k = Mul(X, root_2_pi) _m = Mul(X, cubic) _q = Mul(_m, X) _s = Add(_q, one) "
        "_a = Mul(_k, _s) _t = Tanh(_a) _p = Add(_t, one) Y = Mul(_h, _p)"
    ),
    "SiLU": "_s = Sigmoid(X) Y = Mul(X, _s)",
    "QuickGELU": "_a = Mul(X, alpha) _s = Sigmoid(_a) Y = Mul(X, _s)",
}
_PADDING = "_n = Sub(one, keep) _m = Mul(_n, lowest) "
_KEPT = "_b = Greater(keep, zero_f) "
MASKS = {
    "multiplied": _PADDING + "_s = Add(X, _m) Y = Softmax(_s)",
    "selected and added": _KEPT + "_m = Where(_b, zero_f, lowest) _s = Add(X, _m) Y = Softmax(_s)",
    "filled": _KEPT + "_s = Where(_b, X, lowest) Y = Softmax(_s)",
    "constant": "_s = Add(X, upper) Y = Softmax(_s)",
    "two added in turn": _PADDING + "_t = Add(X, upper) _s = Add(_t, _m) Y = Softmax(_s)",
    "two added together": _PADDING + "_t = Add(_m, upper) _s = Add(X, _t) Y = Softmax(_s)",
    "clamped": _PADDING + "_t = Add(X, _m) _s = Max(_t, lowest) Y = Softmax(_s)",
}


def spelt(pattern, data, result):
    names = {"X": data, "Y": result}
    return re.sub(r"\b(X|Y|_[a-z])\b", lambda found: names.get(found[0], result + found[0]), pattern)


def weights(width):
    upper = np.triu(np.full((width, width), NUMBERS["lowest"], "f"), 1)
    vectors = {"gain": 1 + normal(width, scale=0.1), "bias": normal(width, seed=1)}
    return NUMBERS | vectors | {"w": normal(width, width, scale=width**-0.5), "upper": upper}
