"""A text classifier of transformers as a function of strings."""

from typing import Any

import numpy as np
import torch  # type: ignore[import-not-found,unused-ignore]

#: So many tokens keep a CPU busy, in texts that are alike enough to need little padding.
_TOKENS = 384


class TextFunction:
    """From a list of strings to logits.

    Attributes:
        most: The number of tokens at which a text is cut, if the model has a limit.
    """

    def __init__(self, module: Any, tokenizer: Any) -> None:
        self._module, self._tokenizer, config = module, tokenizer, module.config
        limits = tokenizer.model_max_length, getattr(config, "max_position_embeddings", 0)
        self.most = min((limit for limit in limits if 0 < limit < 2**31), default=None)
        # Otherwise a text's logits could depend on the others in its batch.
        self._pads = module.dtype == torch.float32 and tokenizer.padding_side == "right"
        self._pads &= "attention_mask" in tokenizer.model_input_names
        self._pads &= tokenizer.pad_token_id == getattr(config, "pad_token_id", None) is not None

    def __call__(self, texts: list[str]) -> np.ndarray:
        cut = {"truncation": self.most is not None, "max_length": self.most}
        lengths = [len(ids) for ids in self._tokenizer(texts, **cut)["input_ids"]]
        waiting = np.argsort(lengths)[::-1]
        logits = np.empty((len(texts), self._module.config.num_labels), np.float32)
        while waiting.size:
            count = max(_TOKENS // max(lengths[waiting[0]], 1), 1) if self._pads else 1
            rows, waiting = np.split(waiting, [count])
            some = [texts[row] for row in rows]
            batch = self._tokenizer(some, padding=self._pads, return_tensors="pt", **cut)
            with torch.inference_mode():
                logits[rows] = self._module(**batch).logits.float().numpy()
        return logits
