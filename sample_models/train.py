"""Train the sample models and write each one's folder: python -m sample_models.train [NAME ...]"""

import argparse
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from torch.nn.utils import parametrize

from . import datasets
from .digit_networks import DigitsCnn, MultiHead
from .transformer import OverflowTransformer

OPSET = 17
BATCH_SIZE = 32
PEAK_LEARNING_RATE = 6e-3

Network = DigitsCnn | MultiHead | OverflowTransformer


@dataclass(frozen=True)
class Recipe:
    title: str
    description: str
    order: int
    network: Callable[[], Network]
    dataset: Callable[[], datasets.Dataset]
    steps: int
    input_name: str
    output_names: tuple[str, ...]
    classes: str = ""  # One character per class, where the class index is not a useful label.


RECIPES = {
    "overflow_transformer": Recipe(
        title="Transformer that overflows",
        description="Predicts the next character of English text. One feed-forward layer exceeds fp16's range, "
        "as in T5, so converting every node gives NaN.",
        order=1,
        network=OverflowTransformer,
        dataset=datasets.language_reference,
        steps=1200,
        input_name="input_ids",
        output_names=("logits",),
        classes="".join(chr(datasets.FIRST_CHARACTER + at) for at in range(datasets.ALPHABET_SIZE)),
    ),
    "digits_cnn": Recipe(
        title="Digit classifier",
        description="A small residual CNN that reads handwritten digits. The easy case: all of it is safe in fp16.",
        order=2,
        network=DigitsCnn,
        dataset=datasets.digits,
        steps=900,
        input_name="image",
        output_names=("logits",),
    ),
    "multi_head": Recipe(
        title="Model with four outputs",
        description="One encoder gives class logits, a reconstructed image, an embedding and an integer label. "
        "Each output has its own error.",
        order=3,
        network=MultiHead,
        dataset=datasets.digits,
        steps=1800,
        input_name="image",
        output_names=("logits", "reconstruction", "embedding", "digit"),
    ),
}


def fit(network: Network, examples: datasets.Examples, steps: int) -> None:
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, PEAK_LEARNING_RATE, total_steps=steps, pct_start=0.1)
    for batch in np.random.default_rng(0).integers(len(examples.inputs), size=(steps, BATCH_SIZE)):
        optimiser.zero_grad()
        network.loss(torch.from_numpy(examples.inputs[batch]), torch.from_numpy(examples.labels[batch])).backward()
        optimiser.step()
        schedule.step()
    network.eval()


@torch.no_grad()
def predict(network: Network, inputs: np.ndarray) -> list[np.ndarray]:
    """The network's outputs; the first is always the logits."""
    outputs = network(torch.tensor(inputs))
    return [output.numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]


def export(network: Network, recipe: Recipe, example: np.ndarray) -> onnx.ModelProto:
    """Export with the TorchScript exporter, which names each node after its module."""
    for module in list(network.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
    file = io.BytesIO()
    torch.onnx.export(
        network,
        (torch.tensor(example),),
        file,
        input_names=[recipe.input_name],
        output_names=list(recipe.output_names),
        dynamic_axes={name: {0: "batch"} for name in (recipe.input_name, *recipe.output_names)},
        opset_version=OPSET,
        dynamo=False,
    )
    model = onnx.load_from_string(file.getvalue())
    name_folded_weights(model.graph)
    for output, value in zip(model.graph.output, predict(network, example)):
        for dimension, size in zip(output.type.tensor_type.shape.dim[1:], value.shape[1:]):
            dimension.dim_value = size  # The exporter leaves some fixed sizes symbolic.
    return model


def name_folded_weights(graph: onnx.GraphProto) -> None:
    """Rename weights like `onnx::MatMul_271`, which the exporter folded, after the module that reads them."""
    folded = {tensor.name: tensor for tensor in graph.initializer if tensor.name.startswith("onnx::")}
    for node in graph.node:
        for index, name in enumerate(node.input):
            if name in folded:
                path = [*node.name.split("/")[1:-1], "weight" if index == 1 else "bias"]
                folded[name].name = node.input[index] = ".".join(path)


def build(recipe: Recipe, folder: Path) -> float:
    """Write one sample's folder, and return the accuracy on its held-out examples."""
    torch.manual_seed(0)
    network, dataset = recipe.network(), recipe.dataset()
    fit(network, dataset.train, recipe.steps)
    first, second = dataset.held_out.halves()

    folder.mkdir(exist_ok=True)
    onnx.save(export(network, recipe, first.inputs), folder / "model.onnx")
    for stem, examples in (("inputs", first), ("inputs_holdout", second)):
        np.savez_compressed(folder / f"{stem}.npz", allow_pickle=False, **{recipe.input_name: examples.inputs})
    np.savez_compressed(folder / "labels.npz", inputs=first.labels, inputs_holdout=second.labels)
    card = {"title": recipe.title, "description": recipe.description, "order": recipe.order}
    (folder / "sample.json").write_text(json.dumps(card, indent=2) + "\n", encoding="utf-8")
    if recipe.classes:
        config = {"id2label": dict(enumerate(recipe.classes))}
        (folder / "config.json").write_text(json.dumps(config) + "\n", encoding="utf-8")

    logits = predict(network, dataset.held_out.inputs)[0]
    return float(np.mean(logits.argmax(-1) == dataset.held_out.labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(RECIPES)} (default: all)")
    names = parser.parse_args().names or list(RECIPES)
    if unknown := set(names) - set(RECIPES):
        parser.error(f"unknown sample: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)  # The order of a sum, and so the trained weights, would depend on the core count.
    for name in names:
        accuracy = build(RECIPES[name], Path(__file__).parent / name)
        print(f"{name}: held-out accuracy {accuracy:.1%}", flush=True)


if __name__ == "__main__":
    main()
