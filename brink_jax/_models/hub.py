"""A model of transformers or timm as a classifier, with its own preprocessing and class names."""

from typing import Any

import torch  # type: ignore[import-not-found,unused-ignore]

from .._base.errors import InputError
from .._formats.data.dataset import OwnSize
from .._formats.hub.photos import Preprocessing
from .._formats.hub.pretrained import Pretrained
from .._formats.hub.texts import TextFunction
from .adapted import TEXT, Adapted, Choices, count_classes
from .black_box import BlackBox
from .outputs import Reading
from .pytorch import adapt_shaped


class _OnPixels(torch.nn.Module):
    """From a batch of CHW pixels in [0, 1] to logits."""

    def __init__(self, module: Any, steps: Preprocessing) -> None:
        super().__init__()
        # As the first parameters, they make the input float32, whatever the module computes in.
        self.scale, self.offset = (
            torch.nn.Parameter(torch.tensor(each)[:, None, None], requires_grad=False)
            for each in (steps.scale, steps.offset)
        )
        self.module, self.order = module, steps.order.tolist()

    def forward(self, x: Any) -> Any:
        if self.order != sorted(self.order):
            x = torch.stack([x[:, channel] for channel in self.order], 1)
        floats = (x * self.scale + self.offset).to(self.module.dtype)
        return self.module(pixel_values=floats).logits


def adapt_pretrained(pretrained: Pretrained, source: str, choices: Choices) -> Adapted:
    if choices.output is not None or choices.layout is not None:
        raise InputError("it says what it takes and returns, so leave out --layout and --output.")
    config, rule = pretrained.module.config, choices.rule
    if rule is None and config.problem_type == "multi_label_classification":
        choices = choices._replace(outputs="tags", threshold=0.0)
        rule = "tags, each on above 0, as its config.json says"
    elif rule is None and config.problem_type == "regression":
        raise InputError("it is a regressor, so give --tolerance, or --threshold.")
    elif rule is None and config.num_labels > 1:
        choices, rule = choices._replace(outputs="logits"), "logits, as its head gives them"

    is_text = pretrained.tokenizer is not None
    adapted = _of_texts(pretrained, choices) if is_text else _of_images(pretrained, source, choices)
    names = tuple(str(config.id2label[i]) for i in range(config.num_labels))
    has_names = len(names) == adapted.n_classes and names[0] != "LABEL_0"
    rules = {"model": pretrained.origin} | adapted.rules | ({"outputs": rule} if rule else {})
    return adapted._replace(rules=rules, classes=names if has_names else None)


def _of_texts(pretrained: Pretrained, choices: Choices) -> Adapted:
    function = TextFunction(pretrained.module, pretrained.tokenizer)
    cut = "" if function.most is None else f", which cuts a text at {function.most:,} tokens"
    rules = {"runtime": "PyTorch: it takes text", "tokenizer": f"its own{cut}"}
    size = pretrained.module.config.num_labels
    box = BlackBox(function, size, Reading("values"))
    return Adapted(box, TEXT, choices.reading, count_classes((size,), choices.outputs), rules)


def _of_images(pretrained: Pretrained, source: str, choices: Choices) -> Adapted:
    config = pretrained.module.config
    of_timm = getattr(config, "pretrained_cfg", {}).get("input_size", [3])[0]
    steps = Preprocessing(pretrained.processor, getattr(config, "num_channels", of_timm))
    module = _OnPixels(pretrained.module, steps).eval()
    adapted = adapt_shaped(module, steps.shape, choices._replace(layout="chw"))
    mean, std = (
        ", ".join(f"{value:.4g}" for value in each)
        for each in (0 - steps.offset / steps.scale, 1 / steps.scale)
    )
    order = "" if module.order == sorted(module.order) else f"channels {module.order}; then "
    rules = {
        "layout": "CHW, as its processor gives it",
        "normalisation": f"its own: {order}minus {mean}; then divided by {std}",
    }
    size = OwnSize(steps.shape, steps.pixels, source)
    return adapted._replace(rules=adapted.rules | rules, own_size=size, rescaling=None)
