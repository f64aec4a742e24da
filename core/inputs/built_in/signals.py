"""Images, audio and other float inputs: flat black and white, silence and full scale, noise."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...data.fit import Sample, is_float, numpy_dtype
from ...data.roles import channel_axis, signal_input, with_role
from ...model.graph import Graph
from ...model.model import Model, Port, facts_of, graph_of
from ...targets.op_table import MOVES
from .draft import Draft

ValueRange = tuple[float, float]
_UNIT, _NORMALISED, _BYTES = (0.0, 1.0), (-2.2, 2.7), (0.0, 255.0)  # The second is ImageNet's black and white.
# How models scale their pixels and their audio, the narrowest first.
_PIXEL_SPANS = (_UNIT, (-1.0, 1.0), _NORMALISED, _BYTES, (-128.0, 155.0))
_AUDIO_SPANS = ((-1.0, 1.0), (-32768.0, 32767.0))
_LEAST_CONTRAST = 0.1  # A usual range is assumed only if the user's pixels cover this share of it.
_LEAST_WAVEFORM, _LEAST_ROWS = 1000, 4


def scene(height: int, width: int) -> np.ndarray:
    """An RGB picture from 0 to 1, with what photos have: a gradient, a bright disc, hard edges and some grain."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    pixels = np.stack([0.3 + 0.5 * y, 0.5 + 0.4 * y, 1 - 0.1 * y], axis=-1)
    pixels[y > 0.7 + 0.05 * np.sin(9 * x)] = 0.2, 0.45, 0.1
    pixels[np.hypot(x - 0.75, y - 0.22) < 0.12] = 1, 1, 0.85
    house = (abs(x - 0.3) < 0.17) & (abs(y - 0.6) < 0.2)
    pixels[house] = 0.7, 0.15, 0.1
    pixels[house & (np.sin(60 * x) > 0.3) & (np.sin(45 * y) > 0)] = 0
    return np.clip(pixels + np.random.default_rng(0).normal(0, 0.02, pixels.shape), 0, 1)


def pictures(drawn: np.ndarray, black: float, white: float) -> dict[str, np.ndarray]:
    """By name, a `scene` and two flat pictures in that range. The flat ones are scalars, to be broadcast."""
    flat = {"a black picture": np.array(black), "a white picture": np.array(white)}
    return {"a drawn scene": black + (white - black) * drawn} | flat


def sounds(length: int) -> dict[str, np.ndarray]:
    """Waveforms from -1 to 1, by name."""
    steps, noise = np.arange(length), np.random.default_rng(0).uniform(-1, 1, length)
    phase = 0.045 * steps + 40 * np.sin(steps / 2500)  # At 16 kHz, a pitch that wavers around 115 Hz.
    voice = sum(np.sin(number * phase) / number for number in range(1, 25)) * np.sin(steps / 1300) ** 2
    return {
        "a voice-like sound": 0.2 * voice + 0.003 * noise,
        "silence": np.zeros(length),
        "a full-scale buzz": np.sign(np.sin(steps / 6) + noise / 2),
    }


def drafts(model: Model, base: Sample, seen: Sequence[Sample], *, only_media: bool) -> list[Draft]:
    """`seen` are some of the user's samples. With `only_media`, an input that is no image or audio is left alone."""
    ports = [port for port in with_role(model, "data") if _is_signal(port, base)]
    if images := [port for port in ports if _is_image(port, base)]:
        return _drafts(base, images, lambda port: _pictures(model, port, base, seen))
    if audio := [port for port in ports if _is_audio(port, base)]:
        return _drafts(base, audio, lambda port: _sounds(port, base, seen))
    if only_media:
        return []
    floats = [port for port in ports if is_float(numpy_dtype(port))]
    integers = [port for port in ports if port not in floats]
    ends = _drafts(base, integers, lambda port: _ends_of_type(base[port.name])) if integers else []
    return ends + (_of_floats(model, base, seen, floats) if floats else [])


def _ends_of_type(values: np.ndarray) -> dict[str, np.ndarray]:
    """Counts of 8 or 16 bits may fill their type, however small they are in the user's samples."""
    least, most = np.iinfo(values.dtype).min, np.iinfo(values.dtype).max
    either = np.random.default_rng(0).choice([least, most], values.shape)
    return {"the largest integers": np.array(most), "the largest and the smallest integers": either}


def _of_floats(model: Model, base: Sample, seen: Sequence[Sample], floats: Sequence[Port]) -> list[Draft]:
    if seen:
        largest = max(floats, key=lambda port: base[port.name].size)
        extremes = _drafts(base, floats, lambda port: _extremes(port, base, seen))
        return extremes + _drafts(base, [largest], lambda port: _spread_wider(base[port.name], seen[0][port.name]))
    main = [port for port in floats if port == signal_input(model)] or floats[:1]
    return _drafts(base, main, lambda port: _noises(graph_of(model), base[port.name]))


def _drafts(base: Sample, ports: Sequence[Port], make: Callable[[Port], dict[str, np.ndarray]]) -> list[Draft]:
    made = {port.name: make(port) for port in ports}

    def sample(kind: str) -> Sample:
        chosen = {name: kinds[kind] for name, kinds in made.items() if kind in kinds}
        shaped = {name: np.broadcast_to(values, base[name].shape) for name, values in chosen.items()}
        return base | {name: values.astype(base[name].dtype, order="C") for name, values in shaped.items()}

    return [Draft(kind, [sample(kind)]) for kind in made[ports[0].name]]


def _is_signal(port: Port, base: Sample) -> bool:
    is_numeric = "float" in port.dtype or port.dtype in ("uint8", "uint16", "int16")
    return is_numeric and "mask" not in port.name.lower() and base[port.name].ndim > 0 and base[port.name].size > 0


def _is_image(port: Port, base: Sample) -> bool:
    shape = base[port.name].shape
    return bool(channel_axis(shape)) and (len(shape) == 4 or bool(re.search("pixel|image|img", port.name, re.I)))


def _is_audio(port: Port, base: Sample) -> bool:
    values, is_named = base[port.name], re.search("audio|wav|speech|pcm|input_values", port.name, re.I)
    is_long = values.size >= _LEAST_WAVEFORM and not (port.shape and isinstance(port.shape[-1], int))
    return values.size == values.shape[-1] and bool(is_named or is_long)


def _span(port: Port, seen: Sequence[Sample], usual: Sequence[ValueRange], least_share: float) -> ValueRange | None:
    """The range that the input's type or the user's samples imply. None if neither tells."""
    if not is_float(dtype := numpy_dtype(port)):
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    finite = [values[np.isfinite(values)] for values in (sample[port.name] for sample in seen)]
    if not (finite := [values for values in finite if values.size]):
        return None
    low, high = min(float(values.min()) for values in finite), max(float(values.max()) for values in finite)
    fitting = (span for span in usual if span[0] <= low and high <= span[1])
    return next((span for span in fitting if high - low >= least_share * (span[1] - span[0])), (low, high))


def _pictures(model: Model, port: Port, base: Sample, seen: Sequence[Sample]) -> dict[str, np.ndarray]:
    black, white = _span(port, seen, _PIXEL_SPANS, _LEAST_CONTRAST) or _expected_pixels(model, port)
    shape = base[port.name].shape
    is_planar = channel_axis(shape) == -3
    channels, sides = (shape[-3], shape[-2:]) if is_planar else (shape[-1], shape[-3:-1])
    pixels = scene(*sides).take(np.arange(channels) % 3, -1)
    return pictures(pixels.transpose(2, 0, 1) if is_planar else pixels, black, white)


def _expected_pixels(model: Model, port: Port) -> ValueRange:
    """Guesses the pixel range. A model that first shifts or scales takes raw pixels; the constant shows their unit."""
    graph = graph_of(model)
    extents = facts_of(model, graph).extents
    for op, constant in _first_arithmetic(graph, port.name):
        if size := constant in extents and extents[constant].peak:
            return _BYTES if (1 / size if op == "Mul" else size) > 10 else _UNIT
    return _NORMALISED


def _first_arithmetic(graph: Graph, name: str) -> Iterator[tuple[str, str]]:
    """The op and the second operand of each arithmetic node that reads the value, directly or after it was moved."""
    for node in graph.readers.get(name, ()):
        if node.op in ("Add", "Sub", "Mul", "Div"):
            yield node.op, node.inputs[node.inputs[0] == name]
        elif node.op in MOVES and node.inputs[0] == name:
            yield from _first_arithmetic(graph, node.outputs[0])


def _sounds(port: Port, base: Sample, seen: Sequence[Sample]) -> dict[str, np.ndarray]:
    low, high = _span(port, seen, _AUDIO_SPANS[:1], 0) or _AUDIO_SPANS[0]
    if high > _LEAST_WAVEFORM and low < 0:  # Samples of 16 bits, which may be held as floats.
        low, high = min(low, _AUDIO_SPANS[1][0]), max(high, _AUDIO_SPANS[1][1])
    return {name: low + (high - low) * (wave + 1) / 2 for name, wave in sounds(base[port.name].size).items()}


def _extremes(port: Port, base: Sample, seen: Sequence[Sample]) -> dict[str, np.ndarray]:
    """Every feature at its lowest and at its highest.

    Nothing else is known about such an input, so no feature leaves the range that the user's samples gave it.
    """
    axes = tuple(axis for axis, dim in enumerate(port.shape or ()) if not isinstance(dim, int))
    given = [values for values in (sample[port.name] for sample in seen) if values.size]
    ends = {"each feature at its lowest": np.fmin, "each feature at its highest": np.fmax}
    if any(values.shape != base[port.name].shape for values in given if port.shape is None):
        given = [base[port.name]]
    return {name: end.reduce([end.reduce(one, axes, keepdims=True) for one in given]) for name, end in ends.items()}


def _spread_wider(values: np.ndarray, batch: np.ndarray) -> dict[str, np.ndarray]:
    """Each feature further from its mean in `batch`, if that has enough rows to tell it."""
    rows = batch.reshape(-1, values.shape[-1]).astype(np.float64)
    if len(rows) < _LEAST_ROWS or not np.isfinite(rows).all():
        return {}
    return {"the first sample, with more spread": values + (values - rows.mean(axis=0)) / 2}


def _noises(graph: Graph, uniform: np.ndarray) -> dict[str, np.ndarray]:
    kinds = {"noise from 0 to 1": uniform}
    if not any(node.op == "Loop" and not node.inputs[0] for node in graph.nodes):  # It might never end on the others.
        kinds |= {"signed noise": np.random.default_rng(0).standard_normal(uniform.shape), "zeros": np.zeros(1)}
    return kinds
