"""The operators of ai.onnx.ml that scikit-learn's transformers and linear models become."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from .base import Operator, Tensor, Unsupported, align, is_float
from .elementwise import is_nan
from .indexing import gather
from .layers import gemm

TRANSFORMS = {"NONE": lambda x: x, "LOGISTIC": jax.nn.sigmoid, "SOFTMAX": jax.nn.softmax}


def _floats(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else x.astype(np.float32)


def scaler(x: Tensor, offset: Tensor, scale: Tensor) -> Tensor:
    x, offset, scale = align(_floats(x), offset, scale)
    return (x - offset) * scale


def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    """A row whose norm is zero stays as it is."""
    x = _floats(x)
    if norm == "MAX":
        size = jnp.max(x, -1, keepdims=True)
    elif norm == "L1":
        size = jnp.sum(jnp.abs(x), -1, keepdims=True)
    elif norm == "L2":
        size = jnp.sqrt(jnp.sum(jnp.square(x), -1, keepdims=True))
    else:
        raise Unsupported(f"norm={norm} is not supported")
    return x / jnp.where(size == 0, 1, size)


def imputer(
    x: Tensor, imputed_value_floats: Tensor, *, replaced_value_float: float | None = 0.0
) -> Tensor:
    """None stands for NaN."""
    is_missing = is_nan(x) if replaced_value_float is None else x == replaced_value_float
    return jnp.where(*align(is_missing, imputed_value_floats, x))


def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return (x > threshold).astype(x.dtype)


def one_hot_encoder(x: Tensor, *, cats_int64s: Sequence[int], zeros: int = 1) -> Tensor:
    """An unknown category gives zeros, also where `zeros` asks for an error."""
    categories = np.array(cats_int64s, np.int32)
    return jnp.equal(*align(x.astype(np.int32)[..., None], categories)).astype(np.float32)


def feature_vectorizer(*xs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    rows = [_floats(x).reshape(len(x) if x.ndim > 1 else 1, -1) for x in xs]
    if [row.shape[1] for row in rows] != list(inputdimensions):
        raise Unsupported("inputs of other sizes than inputdimensions are not supported")
    return jnp.concatenate(rows, 1)


def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    return gather(x if x.ndim > 1 else x[None], indices.reshape(-1), axis=-1)


def _scores(x: Tensor, coefficients: Tensor, intercepts: Tensor) -> Tensor:
    x = _floats(x if x.ndim > 1 else x[None])
    return gemm(x, coefficients.reshape(-1, x.shape[1]), intercepts, transB=1)


def linear_regressor(
    x: Tensor,
    coefficients: Tensor,
    intercepts: Tensor = None,
    *,
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    if post_transform != "NONE":
        raise Unsupported(f"post_transform={post_transform} is not supported")
    return _scores(x, coefficients, intercepts).reshape(len(x) if x.ndim > 1 else 1, targets)


def linear_classifier(
    x: Tensor,
    coefficients: Tensor,
    intercepts: Tensor = None,
    *,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor | None]:
    """The label, unless it is text, and the scores. `multi_class` tells only how it was trained."""
    if post_transform not in TRANSFORMS:
        raise Unsupported(f"post_transform={post_transform} is not supported")
    scores = _scores(x, coefficients, intercepts)
    if scores.shape[1] != len(classlabels_ints or classlabels_strings):
        raise Unsupported("it needs one row of coefficients for each class")
    labels = np.array(classlabels_ints, np.int32)
    label = jnp.take(labels, jnp.argmax(scores, 1)) if labels.size else None
    return [label, TRANSFORMS[post_transform](scores)]


def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Tensor:
    """The scores stay a tensor, in the order of the labels."""
    return x


_classical = functools.partial(Operator, domain=onnx.defs.ONNX_ML_DOMAIN)
_LINEAR = ("coefficients", "intercepts")

OPERATORS = {
    "ArrayFeatureExtractor": _classical(array_feature_extractor, exact=True, literal=(1,)),
    "Binarizer": _classical(binarizer),
    "FeatureVectorizer": _classical(feature_vectorizer),
    "Imputer": _classical(imputer, arrays=("imputed_value_floats",)),
    "LinearClassifier": _classical(linear_classifier, arrays=_LINEAR),
    "LinearRegressor": _classical(linear_regressor, arrays=_LINEAR),
    "Normalizer": _classical(normalizer),
    "OneHotEncoder": _classical(one_hot_encoder),
    "Scaler": _classical(scaler, arrays=("offset", "scale")),
    "ZipMap": _classical(zip_map, exact=True),
}
