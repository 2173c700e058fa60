"""Attention, and the rotary embedding of its positions."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from .base import Operator, Tensor, Unsupported, align, namespace
from .indexing import gather
from .masks import add


def _split_heads(x: Tensor, heads: int) -> Tensor:
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _join_heads(x: Tensor) -> Tensor:
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor = None,
    past_k: Tensor = None,
    past_v: Tensor = None,
    lengths: np.ndarray | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Tensor]:
    """`qk_matmul_output_mode` concerns the fourth output only, which is refused if it is used."""
    if softmax_precision != 1:
        raise Unsupported(f"softmax_precision={softmax_precision} is not supported")
    if is_flat := q.ndim == 3:
        q, k, v = _split_heads(q, q_num_heads), *(_split_heads(t, kv_num_heads) for t in (k, v))
    before: Tensor = 0 if past_k is None else past_k.shape[2]
    if past_k is not None:
        k, v = jnp.concatenate([past_k, k], 2), jnp.concatenate([past_v, v], 2)
    keys, values = (jnp.repeat(t, q.shape[1] // t.shape[1], 1) for t in (k, v))
    root = math.sqrt(q.shape[3] ** -0.5 if scale is None else scale)
    scores = jnp.einsum("bhqd,bhkd->bhqk", q * root, keys * root)
    if softcap > 0:
        scores = jnp.tanh(scores / softcap) * softcap

    _, _, query, key = np.indices((1, 1, *scores.shape[2:]), sparse=True)
    seen = np.ones((1, 1, 1, k.shape[2]), bool)
    if lengths is not None:
        ends = lengths.reshape(-1, 1, 1, 1)
        seen, before = key < ends, ends - q.shape[2]
    if is_causal or right_window_size >= 0:
        seen = seen & (key <= query + before + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        seen = seen & (key >= query + before - left_window_size)
    if mask is not None:
        xp, mask = namespace(mask), align(scores, mask)[1]
        seen = seen & (key < mask.shape[3])
        mask = xp.pad(mask, [(0, 0)] * 3 + [(0, k.shape[2] - mask.shape[3])])
        if mask.dtype == bool:
            seen = seen & mask
        else:
            seen = seen & (mask > -np.inf)
            _refuse_drowned_rows(mask, seen)
            scores = add(scores, xp.where(seen, mask, 0).astype(scores.dtype))
    y = jnp.einsum("bhqk,bhkd->bhqd", _shares(scores, seen), values)
    return [_join_heads(y) if is_flat else y, k, v]


def _refuse_drowned_rows(mask: Tensor, seen: Tensor) -> None:
    """Where a query's keys all get the most negative float, ONNX averages them.

    onnxruntime takes them as masked, and gives zeros. That float is -65,504 in float16.
    """
    if isinstance(mask, jax.Array):
        return
    if (seen.any(-1) & ~(seen & (mask > -65504)).any(-1)).any():
        raise Unsupported(
            "a row that is masked throughout by a finite number is a case on which ONNX and "
            "onnxruntime disagree"
        )


def _shares(scores: Tensor, seen: Tensor) -> Tensor:
    """A query that sees no key gives each a share of 0."""
    if not isinstance(seen, jax.Array) and seen.all():
        return jax.nn.softmax(scores)
    sees_any = seen.any(-1, keepdims=True)
    shares = jax.nn.softmax(jnp.where(seen | ~sees_any, scores, -np.inf))
    is_whole = not isinstance(seen, jax.Array) and sees_any.all()
    return shares if is_whole else jnp.where(sees_any, shares, 0)


def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _split_heads(x, num_heads) if x.ndim == 3 else x
    width = rotary_embedding_dim or heads.shape[3]
    cos, sin = ((t if positions is None else gather(t, positions))[:, None] for t in (cos, sin))
    # Each entry turns with its neighbour, or with the one half the width away.
    axis, pairs = (-1, (width // 2, 2)) if interleaved else (-2, (2, width // 2))
    paired = heads[..., :width].reshape(*heads.shape[:3], *pairs)
    a, b = gather(paired, np.array(0), axis=axis), gather(paired, np.array(1), axis=axis)
    turned = jnp.stack([cos * a - sin * b, sin * a + cos * b], axis)
    y = jnp.concatenate([turned.reshape(*heads.shape[:3], width), heads[..., width:]], -1)
    return _join_heads(y) if x.ndim == 3 else y


OPERATORS = {
    "Attention": Operator(attention, static=(6,), literal=(3,)),
    "RotaryEmbedding": Operator(rotary_embedding, literal=(3,)),
}
