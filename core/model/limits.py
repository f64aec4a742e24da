"""Size limits, far above those of real models. A model that exceeds one is refused before any work is done."""

from ..errors import InputError

MAX_NODES = 1_000_000  # Including subgraphs and inlined local functions.
MAX_NESTING = 28  # Subgraphs and function calls inside each other. Protobuf itself stops at about 32.


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(
            f"The model has more than {MAX_NODES:,} nodes, which is Halfwise's limit. Split it, or fold its constants."
        )


def too_deep() -> InputError:
    return InputError(
        f"The model nests subgraphs or function calls more than {MAX_NESTING} deep, which is Halfwise's limit, "
        "or a function calls itself. Export it with less nesting."
    )
