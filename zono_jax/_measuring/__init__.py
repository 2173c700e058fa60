"""Tries what the proofs assume on the device, against float64 on the host."""

import numpy as np

from zono_jax._measuring import arithmetic, narrow, proofs


def measure_allowances(seed: int = 0) -> dict[str, float]:
    """For each assumption, the default device's worst error as a share of what proofs allow.

    A share above 1, or NaN, means that proofs cannot be relied on there. Where no error is allowed,
    the share is 0 or inf. The operands are samples, so a pass is evidence and no proof.

    Example:
        >>> assert all(share <= 1 for share in measure_allowances().values())
    """
    parts = arithmetic.operations, arithmetic.functions, arithmetic.contractions
    return dict(
        share
        for part in (*parts, narrow.precisions, proofs.networks)
        for share in part(np.random.default_rng(seed))
    )
