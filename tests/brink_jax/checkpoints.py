"""Writes small checkpoints in NVIDIA's formats, with neither PyTorch nor NVIDIA's code."""

import io
import itertools
import pickle
import sys
import types
import zipfile
from collections import OrderedDict
from unittest import mock

import numpy as np

_MODULES = {}


def named(module, name):
    """A class that pickles as the global `module.name`."""
    parts = module.split(".")
    for end in range(1, len(parts) + 1):
        _MODULES.setdefault(".".join(parts[:end]), types.ModuleType(".".join(parts[:end])))
    return vars(_MODULES[module]).setdefault(name, type(name, (), {"__module__": module}))


class Reduced:
    def __init__(self, module, name, *args, state=None):
        self.parts = (named(module, name), args, state)

    def __reduce__(self):
        return self.parts


class Storage:
    def __init__(self, array):
        self.array = array


def dumps(value, protocol=4, storages=None):
    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            if not isinstance(item, Storage):
                return None
            storages[key := str(len(storages))] = item.array
            kind = {"float32": "Float", "float16": "Half"}[item.array.dtype.name]
            return "storage", kinds[kind], key, "cpu", item.array.size

    kinds = {kind: named("torch", f"{kind}Storage") for kind in ("Float", "Half")}
    file = io.BytesIO()
    with mock.patch.dict(sys.modules, _MODULES):
        Pickler(file, protocol).dump(value)
    return file.getvalue()


def legacy_save(value):
    storages = {}
    parts = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, value]
    head = b"".join(dumps(part, 2, storages) for part in parts) + dumps(list(storages), 2)
    return head + b"".join(a.size.to_bytes(8, "little") + a.tobytes() for a in storages.values())


def zip_save(value):
    storages, file = {}, io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", dumps(value, 2, storages))
        for key, array in storages.items():
            archive.writestr(f"archive/data/{key}", array.tobytes())
    return file.getvalue()


def tensor(array, *, embedded=False):
    """Stored column-major behind one spare element, so that strides and the offset matter."""
    storage = Storage(np.concatenate([np.ones(1, array.dtype), array.ravel("F")]))
    if embedded:
        storage = Reduced("torch.storage", "_load_from_bytes", legacy_save(storage))
    strides = tuple(int(np.prod(array.shape[:i])) for i in range(array.ndim))
    arguments = (storage, 1, array.shape, strides, False, OrderedDict())
    return Reduced("torch._utils", "_rebuild_tensor_v2", *arguments)


def state_dict(arrays):
    return OrderedDict((name, tensor(array)) for name, array in arrays.items())


def module(arrays, **attributes):
    """Every submodule gets all the attributes, where a real one has only its own."""
    children = {}
    for name, array in arrays.items():
        if "." in name:
            children.setdefault(name.split(".")[0], {})[name.split(".", 1)[1]] = array
    state = {"activation": "lrelu", "conv_clamp": 256, "bias_gain": 0.01} | attributes
    state["_parameters"] = {n: tensor(a, embedded=True) for n, a in arrays.items() if "." not in n}
    state["_buffers"] = {}
    state["_modules"] = {name: module(own, **attributes) for name, own in children.items()}
    meta = {"type": "class", "module_src": "raise SystemExit('the source ran')", "state": state}
    return Reduced("torch_utils.persistence", "_reconstruct_persistent_obj", meta)


def persistent(arrays=(), children=(), **attributes):
    """A module with only its own attributes."""
    tensors = {n: None if a is None else tensor(a, embedded=True) for n, a in dict(arrays).items()}
    state = attributes | {"_parameters": tensors, "_buffers": {}, "_modules": dict(children)}
    return Reduced("torch_utils.persistence", "_reconstruct_persistent_obj", {"state": state})


def network(variables, components=None, **options):
    state = {"variables": variables, "components": components or {}, "static_kwargs": options}
    return Reduced("dnnlib.tflib.network", "Network", state=state)


def random_arrays(channels=(3, 2), *, width=4, n_classes=2, colours=3, seed=0, mapping=None):
    """A skip generator's state dict. `mapping` has the widths of z, the label and hidden layers."""
    shapes = {"mapping.w_avg": (width,), "synthesis.b4.const": (channels[0], 4, 4)}

    def layer(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    z_dim, embed_dim, *hidden = mapping or (width, width, width)
    layer("mapping.embed", embed_dim, n_classes)
    for i, (inputs, outputs) in enumerate(itertools.pairwise([z_dim + embed_dim, *hidden, width])):
        layer(f"mapping.fc{i}", outputs, inputs)
    for level, outputs in enumerate(channels):
        block = f"synthesis.b{4 << level}"
        convs = {"conv0": channels[level - 1]} if level else {}
        for name, inputs in (convs | {"conv1": outputs}).items():
            layer(f"{block}.{name}", outputs, inputs, 3, 3)
            layer(f"{block}.{name}.affine", inputs, width)
            shapes[f"{block}.{name}.noise_const"] = (4 << level, 4 << level)
            shapes[f"{block}.{name}.noise_strength"] = ()
        layer(f"{block}.torgb", colours, outputs, 1, 1)
        layer(f"{block}.torgb.affine", outputs, width)
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
