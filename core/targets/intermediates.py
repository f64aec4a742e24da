"""Intermediate values of fused ops. They are not tensors of the graph, but a kernel may store them in the low type."""

from typing import Literal

Intermediate = Literal["projections", "scores", "logits", "sum", "squares", "state"]

# For messages: "… inside it".
WORDS: dict[Intermediate, str] = {
    "projections": "queries, keys and values",
    "scores": "unscaled scores",
    "logits": "scaled scores",
    "sum": "sums",
    "squares": "mean squares",
    "state": "states",
}

ATTENTION, PROJECTING_ATTENTION = "Attention", "com.microsoft.Attention"
MULTI_HEAD, GROUP_QUERY = "com.microsoft.MultiHeadAttention", "com.microsoft.GroupQueryAttention"
ATTENTIONS = (ATTENTION, PROJECTING_ATTENTION, MULTI_HEAD, GROUP_QUERY)
SKIP_NORMS = ("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
EMBEDDING_NORM = "com.microsoft.EmbedLayerNormalization"
RECURRENCES = ("LSTM", "GRU", "RNN")
