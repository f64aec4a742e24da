"""A next-character transformer in T5's style (pre-norm, RMSNorm, no biases) that overflows fp16.

Large models grow activations past fp16's range over a long training. A model this small does not, so the last
feed-forward projection is trained with a fixed gain. The gain is part of that projection's exported weights, and
the final norm divides it out again.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from .datasets import ALPHABET_SIZE, CONTEXT

WIDTH = 64
HEADS = 4
HEAD_WIDTH = WIDTH // HEADS
BLOCKS = 3
LAST_PROJECTION_GAIN = 24_000.0
MASKED = -1e4


class RmsNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        return x / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + 1e-4) * self.weight


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q = nn.Linear(WIDTH, WIDTH, bias=False)
        self.k = nn.Linear(WIDTH, WIDTH, bias=False)
        self.v = nn.Linear(WIDTH, WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor, position_bias: Tensor) -> Tensor:
        q, k, v = (project(x).reshape(-1, CONTEXT, HEADS, HEAD_WIDTH) for project in (self.q, self.k, self.v))
        scores = q.transpose(1, 2) @ k.permute(0, 2, 3, 1) * HEAD_WIDTH**-0.5 + position_bias
        mixed = scores.softmax(-1) @ v.transpose(1, 2)
        return self.out(mixed.transpose(1, 2).reshape(-1, CONTEXT, WIDTH))


class FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.relu(self.up(x)))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attn_norm = RmsNorm()
        self.attn = Attention()
        self.ffn_norm = RmsNorm()
        self.ffn = FeedForward()

    def forward(self, x: Tensor, position_bias: Tensor) -> Tensor:
        x = x + self.attn(self.attn_norm(x), position_bias)
        return x + self.ffn(self.ffn_norm(x))


class Gain(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight * LAST_PROJECTION_GAIN


def causal_position_bias() -> Tensor:
    """Each head discounts earlier characters at its own rate (ALiBi), and none sees later ones."""
    distance = torch.arange(CONTEXT)[:, None] - torch.arange(CONTEXT)
    slopes = 2.0 * 3.0 ** -torch.arange(HEADS)
    return (-slopes[:, None, None] * distance).masked_fill(distance < 0, MASKED)


class OverflowTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        blocks = [Block() for _ in range(BLOCKS)]
        parametrize.register_parametrization(blocks[-1].ffn.down, "weight", Gain())
        self.embed = nn.Embedding(ALPHABET_SIZE, WIDTH)
        self.blocks = nn.ModuleList(blocks)
        self.final_norm = RmsNorm()
        self.head = nn.Linear(WIDTH, ALPHABET_SIZE, bias=False)
        self.register_buffer("position_bias", causal_position_bias())

    def forward(self, input_ids: Tensor) -> Tensor:
        x = self.embed(input_ids)
        for block in self.blocks:
            x = block(x, self.position_bias)
        return self.head(self.final_norm(x))

    def loss(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self(input_ids).flatten(0, 1), labels.flatten())
