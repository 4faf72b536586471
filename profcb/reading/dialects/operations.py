"""What kind of work an op or a library's function does, in any framework."""

import re
from collections.abc import Sequence

_OF_LAYERS = {"keras", "tf_keras", "flax", "haiku", "equinox"}
_PACKAGES = {"tensorflow", "jax", "jaxlib", "optax", "optree", *_OF_LAYERS}
_PRODUCT = re.compile(r"MatMul|Conv(?!ert)|Einsum|RNN|^(dot|conv)(_general\w*|olution)?\b")
_PRODUCT_KERNEL = re.compile(r"gemm|matmul|cutlass|xmma|cudnn-conv|^Cijk_", re.IGNORECASE)
_OPAQUE = ("fusion", "custom-call")
_COPY = re.compile(
    r"Tile|Transpose|Concat|Gather|Slice|Pad|BroadcastTo|Fill|ZerosLike|Pack|Scatter|OneHot|Diag"
    r"|Roll|Reverse|^(copy|transpose|concatenate|pad|broadcast|gather|scatter|dynamic.\w+)"
)
_RANDOM = re.compile(r"Random|Multinomial|TruncatedNormal|Rng|threefry|rng.bit|_uniform|_bernoulli")


def is_of_framework(call: str | None) -> bool:
    return (call or "").partition(".")[0] in _PACKAGES


def builds_layers(call: str | None) -> bool:
    return (call or "").partition(".")[0] in _OF_LAYERS


def is_single_op(call: str | None) -> bool:
    return re.fullmatch(r"jax\.(numpy\.\w+|\w*split)", call or "") is not None


def is_layers_code(function: str) -> bool:
    return function.rpartition(".")[2] in ("call", "__call__")


def is_product(op_type: str, kernel: str = "", sources: Sequence[str] = ()) -> bool:
    """A matrix product or a convolution. A fusion is one by its kernel, or by all of its ops."""
    if op_type not in _OPAQUE:
        return _PRODUCT.search(op_type) is not None
    names = [source.rpartition("/")[2] for source in sources]
    return bool(_PRODUCT_KERNEL.search(kernel) or (names and all(map(_PRODUCT.search, names))))


def may_be_product(op_type: str) -> bool:
    return op_type in _OPAQUE or is_product(op_type)


def is_copy(op_type: str) -> bool:
    return _COPY.search(op_type) is not None


def is_random(op: str) -> bool:
    """By its type, or under XLA by its name."""
    return _RANDOM.search(op) is not None


def may_use_cpu_extensions(op_type: str) -> bool:
    return op_type.startswith("_Mkl") or op_type.islower()  # XLA's own ops are in lower case


def stores(call: str | None) -> bool:
    """Whether the ops of this call write or read files."""
    return re.search(r"save|write|restore|\.(io|data|summary)\.", call or "") is not None
