"""Tiny models, saved as transformers and timm save them."""

import importlib.util

import numpy as np
import pytest
from PIL import Image

from brink_jax._formats.hub.libraries import import_torchvision

torch = pytest.importorskip("torch")
if importlib.util.find_spec("torchvision"):
    import_torchvision()
transformers = pytest.importorskip("transformers")

CLASSES = ["tabby, tabby cat", "crane", "fire screen", "crane"]
WORDS = ["a", "the", "film", "plot", "is", "very", "funny", "dull", "good", "bad", "."]


def resnet(folder, processor=None, **settings):
    torch.manual_seed(0)
    names = {"id2label": dict(enumerate(CLASSES))} | settings
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], **names)
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained(folder)
    processor = processor or transformers.ConvNextImageProcessorPil(
        size={"shortest_edge": 16}, image_mean=[0.4, 0.5, 0.6], image_std=[0.2, 0.3, 0.25]
    )
    processor.save_pretrained(folder)
    return folder


def bert(folder):
    torch.manual_seed(0)
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters[1:]]
    tokens += [f"##{letter}" for letter in letters]
    config = transformers.DistilBertConfig(
        vocab_size=len(tokens),
        dim=8,
        n_layers=1,
        n_heads=2,
        hidden_dim=8,
        max_position_embeddings=24,
        initializer_range=1.0,
        id2label={0: "NEGATIVE", 1: "POSITIVE"},
    )
    transformers.DistilBertForSequenceClassification(config).save_pretrained(folder)
    vocabulary = {token: i for i, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


def photos(folder, sizes=((30, 41), (52, 25), (16, 16))):
    """Smooth pictures of several sizes, of which the last is grey."""
    folder.mkdir(parents=True)
    for i, size in enumerate(sizes):
        coarse = np.random.default_rng(i).integers(0, 256, (3, 3, 3), np.uint8)
        image = Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)
        image.convert("L" if i == len(sizes) - 1 else "RGB").save(folder / f"{i}.png")
    return folder


def own_logits(source, files, mode="RGB"):
    """By transformers alone."""
    model = transformers.AutoModelForImageClassification.from_pretrained(source)
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    images = [Image.open(file).convert(mode) for file in files]
    with torch.no_grad():
        return model(**processor(images, return_tensors="pt")).logits.numpy()
