import re

import jax
import numpy as np
import pytest
from jax import lax

import mimicry_jax
from mimicry_jax._search.layout import call_channels_last
from tests.mimicry_jax import toy

pytestmark = [
    pytest.mark.versions,
    pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU needs the layout"),
]


def layouts(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    return set(re.findall(r"dim_numbers = (\[.*?->\[.*?\])", text))


@pytest.mark.parametrize("numbers", [("NCHW", "OIHW", "NCHW"), ("HCWN", "WOHI", "CNWH")])
def test_a_reordered_convolution_gives_the_same(numbers):
    source = np.random.default_rng(0)
    x, kernel = (
        source.standard_normal([sizes[axis] for axis in order], np.float32)
        for order, sizes in (
            (numbers[0], {"N": 3, "C": 4, "H": 7, "W": 9}),
            (numbers[1], {"O": 6, "I": 2, "H": 3, "W": 2}),
        )
    )

    @jax.jit
    def network(x):
        options = {"rhs_dilation": (1, 2), "dimension_numbers": numbers, "feature_group_count": 2}
        return jax.nn.relu(lax.conv_general_dilated(x, kernel, (2, 1), [(1, 0), (0, 2)], **options))

    def reordered(x):
        return call_channels_last(network, x)

    np.testing.assert_allclose(jax.jit(reordered)(x), network(x), atol=1e-5)
    assert layouts(reordered, x) == {"[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]"}


def test_a_search_has_no_convolution_with_channels_first():
    def classifier(image):
        kernel = np.ones((image.shape[2], image.shape[2], 1, 1), np.float32)
        first = lax.conv(image.transpose(2, 0, 1)[None], kernel, (1, 1), "SAME")
        return toy.classifier(first[0].transpose(1, 2, 0))

    def search(key):
        return mimicry_jax.search(key, toy.Generator(), classifier, 0)

    assert layouts(search, jax.random.key(0)) == {"[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]"}
