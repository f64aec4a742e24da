"""Finds the elements of an output that no user reads: padded positions, and a mask's fill value.

Leaving out an element that is real would hide an error. So whatever is in doubt counts as real.
"""

import re
from dataclasses import dataclass

import numpy as np

from ..data.fit import Sample, is_float
from ..data.roles import batch_size, decoder_input, is_cache_output, is_cross_attention, token_input
from ..model.model import Model, Port

_FILL = -9e3  # Masks are filled with -1e4 or less, to which a score may be added.
_FILL_GAP = 10  # A fill is at least this many times as large as any real element.
# A "padding mask" is not among these: it marks the padding in PyTorch, and the real tokens in onnxruntime.
_ATTENTION_MASK = re.compile(r"att(entio)?n.?mask|input.?mask", re.IGNORECASE)


@dataclass(frozen=True)
class _AttentionMask:
    real: np.ndarray  # [batch, positions]: True where a position is not padding.
    declared: int | str | None  # The model's own length or name for the axis of positions.


def _read_mask(port: Port, values: np.ndarray) -> _AttentionMask | None:
    """From ones and zeros, or from an additive mask, with or without axes for heads and queries."""
    if not values.size or values.dtype.kind == "O" or values.ndim < 2:
        return None
    values = values.astype(np.float32)
    is_additive = values.min() <= _FILL
    real = values == (0 if is_additive else 1)
    if not (real | (values <= _FILL if is_additive else values == 0)).all() or not real.any():
        return None
    by_position = real.reshape(len(real), -1, real.shape[-1]).any(axis=1)
    return _AttentionMask(by_position, port.shape[-1] if port.shape else None)


class Padding:
    """The padding of one sample, as its attention masks mark it."""

    def __init__(self, model: Model, sample: Sample) -> None:
        self.batch = batch_size(model, sample)  # With the copies that fill a fixed batch size.
        tokens, decoder_ids = token_input(model), decoder_input(model, optional=True)
        has_both = bool(tokens and decoder_ids)  # An encoder and its decoder in one model.
        fed = sample.get(port.name) if (port := decoder_ids or tokens) else None
        self._new_tokens = fed.shape[-1] if fed is not None and fed.ndim else 0
        # The key is True for the encoder's mask in a model that also has a decoder's.
        self._masks: dict[bool, _AttentionMask | None] = {}
        for port in model.inputs:
            if port.name in sample and (_ATTENTION_MASK.search(port.name) or (tokens and port.name == "mask")):
                is_encoders = is_cross_attention(port.name) or (has_both and "decoder" not in port.name)
                self._masks.setdefault(is_encoders, _read_mask(port, sample[port.name]))

    def real(self, port: Port, values: np.ndarray) -> np.ndarray | None:
        """True at the real positions of an output, and broadcastable to it. None if it has no padded position."""
        is_encoders = is_cross_attention(port.name) and True in self._masks
        mask, shape = self._masks.get(is_encoders), values.shape
        if mask is None or len(mask.real) not in shape[:2]:
            return None
        is_cache = is_cache_output(port.name)
        batch_axis = int(is_cache and len(shape) == 5)  # Keys and values may be stacked on the first axis.
        if shape[batch_axis] != len(mask.real):
            return None
        declared = port.shape if port.shape and len(port.shape) == len(shape) else (None,) * len(shape)

        def holds_positions(axis: int) -> bool:
            """Whether it is the sequence axis. That of the classes, heads or features may be as long by chance."""
            if isinstance(declared[axis], int) and declared[axis] != mask.declared:
                return False
            if axis < len(shape) - 1 or (isinstance(mask.declared, str) and declared[axis] == mask.declared):
                return True
            return len(shape) == 2 and (not is_float(values.dtype) or bool(re.search("start|end_", port.name)))

        # With a KV cache the mask covers the past tokens too, and most outputs only the new ones. Those are the mask's
        # last positions, unless it ends in the unused part of a fixed-length cache.
        may_be_new = not is_cache and not is_encoders and bool(mask.real[:, -1].any())
        for length in (mask.real.shape[1], *[self._new_tokens] * may_be_new):
            axes = [axis for axis in range(batch_axis + 1, len(shape)) if shape[axis] == length]
            if 0 < length <= mask.real.shape[1] and (axes := list(filter(holds_positions, axes))):
                # Heads come before positions, in a cache and in attention weights.
                axis = len(shape) - 2 if len(shape) > 3 and len(shape) - 2 in axes else axes[0]
                real = mask.real[:, -length:]
                lengths = {batch_axis: len(real), axis: length}
                return None if real.all() else real.reshape([lengths.get(at, 1) for at in range(len(shape))])
        return None


def mask_fills(fp32: np.ndarray, mixed: np.ndarray, *, are_logits: bool) -> np.ndarray | None:
    """True where both outputs hold a mask's fill, such as -1e9 or -inf. None if there is no such element."""
    if not is_float(fp32.dtype) or not (filled := fp32 <= _FILL).any():
        return None
    finite = np.isfinite(fp32)
    fills, rest = fp32[filled & finite], fp32[~filled & finite]
    if not rest.size or (fills.size and fills.max() > -_FILL_GAP * float(np.abs(rest).max())):
        return None
    # A logit that low has no probability. In any other output it may be a real value, unless it is repeated.
    if not are_logits and (fills.size == 1 or (fills.size and fills.max() > 0.99 * fills.min())):
        return None
    return filled & (mixed <= _FILL)


def counted_elements(
    fp32: np.ndarray, mixed: np.ndarray, real: np.ndarray | None, *, are_logits: bool
) -> np.ndarray | None:
    """True at the elements that every figure covers. None means all. The two outputs have one shape.

    A new NaN or Inf counts at a padded position too, since it spreads to the real ones in the next step.
    """
    counted = None if real is None or real.all() else np.broadcast_to(real, fp32.shape)
    if counted is not None and is_float(fp32.dtype):
        counted = counted | (np.isfinite(fp32) & ~np.isfinite(mixed))
    if (fills := mask_fills(fp32, mixed, are_logits=are_logits)) is not None:
        counted = ~fills if counted is None else counted & ~fills
    return counted
