"""Random chains of ONNX operators, with odd attributes, on inputs that tie and change sign."""

import numpy as np
from onnx import TensorProto, defs

from tests.brink_jax import graphs
from tests.brink_jax.graphs import node

SHAPE = (1, 2, 3, 4)
ODD = [-2.0, -0.5, 0.25, 1.0, 3.0]
PLAIN = "Abs Atan Ceil Cos Erf Floor HardSwish Mish Neg Relu Round Sigmoid Sign Sin Softplus"
PLAIN += " Softsign Tanh"
FACTORS = {
    **dict.fromkeys(["Celu", "Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    **{"HardSigmoid": ("alpha", "beta"), "Selu": ("alpha", "gamma")},
}
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


class Chain:
    """Each link maps a tensor of `SHAPE` to another, and may read earlier ones."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.opset = (
            rng,
            dtype,
            rng.choice([13, 17, 18, 21, 22] if dtype != "bfloat16" else [22]),
        )
        self.kind = graphs.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes, self.weights, self.links = [], {}, ["x"]

    def add(self, operator, *inputs, outputs=1, **attributes):
        names = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        results = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(node(operator, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def weight(self, value):
        array, name = np.asarray(value), f"w{len(self.weights)}"
        self.weights[name] = array.astype(self.dtype) if array.dtype.kind == "f" else array
        return name

    def values(self, *shape):
        draws = [
            self.rng.choice([*ODD, self.rng.gauss(0, 1)]) for _ in range(np.prod(shape, dtype=int))
        ]
        return np.reshape(draws, shape)

    def other(self):
        shapes = [(), (4,), (3, 1), (2, 1, 1)]
        return self.rng.choice([self.rng.choice(self.links), self.values(*self.rng.choice(shapes))])

    def has(self, operator):
        """Whether the opset has it for this type."""
        if not defs.has(operator, self.opset):
            return False
        types = defs.get_schema(operator, self.opset).type_constraints[0].allowed_type_strs
        return f"tensor({TensorProto.DataType.Name(self.kind).lower()})" in types

    def axis(self):
        return self.rng.choice([1, 2, 3, -1, -2])

    def flag(self):
        return self.rng.randint(0, 1)

    def activation(self, x):
        names = [*PLAIN.split(), *FACTORS, *FACTORS]
        operator = self.rng.choice([name for name in names if self.has(name)])
        return self.add(operator, x, **{k: self.rng.choice(ODD) for k in FACTORS.get(operator, ())})

    def arithmetic(self, x):
        operator = self.rng.choice(["Add", "Sub", "Mul", "Max", "Min", "Mean", "Sum", "PRelu"])
        return self.add(operator, x, self.other())

    def division(self, x):
        if self.flag():
            return self.add("Mod", x, self.values(4), fmod=1)
        return self.add("Div", x, self.values(4))

    def power(self, x):
        if self.flag():
            return self.add("Pow", x, self.rng.choice([0.0, 1.0, 2.0, 3.0]))
        positive = self.add("Add", self.add("Abs", x), 0.5)
        return self.add("Pow", positive, self.rng.choice([-2.0, -0.5, 0.3]))

    def clip(self, x):
        return self.add("Clip", x, *(self.rng.choice(["", *ODD]) for _ in range(2)))

    def choice(self, x):
        test = self.rng.choice(["Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"])
        return self.add("Where", self.add(test, x, self.other()), self.other(), x)

    def integers(self, x):
        to = self.rng.choice([TensorProto.INT32, TensorProto.INT64])
        whole = self.add("Cast", self.add("Clip", x, -99.0, 99.0), to=to)
        other = np.array(self.rng.choice([-3, -2, 2, 3]), "i4" if to == TensorProto.INT32 else "i8")
        operator = self.rng.choice(["Div", "Mod", "Mul", "Max", "Sub"])
        attributes = {"fmod": self.flag()} if operator == "Mod" else {}
        return self.add("Cast", self.add(operator, whole, other, **attributes), to=self.kind)

    def cast(self, x):
        to = self.rng.choice([TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BOOL])
        return self.add("Cast", self.add("Cast", x, to=to), to=self.kind)

    def reduction(self, x):
        operator, axes = f"Reduce{self.rng.choice(REDUCTIONS)}", [self.axis()]
        if self.opset >= 18 or operator == "ReduceSum":
            return self.add("Sub", x, self.add(operator, x, axes))
        return self.add("Sub", x, self.add(operator, x, axes=axes))

    def winner(self, x):
        operator, axis = self.rng.choice(["ArgMax", "ArgMin"]), self.axis()
        place = self.add(operator, x, axis=axis, select_last_index=self.flag())
        return self.add("Add", x, self.add("GatherElements", "x", place, axis=axis))

    def order(self, x):
        axis = self.axis()
        values, places = self.add(
            "TopK", x, [SHAPE[axis]], axis=axis, largest=self.flag(), outputs=2
        )
        return self.rng.choice([values, self.add("Cast", places, to=self.kind)])

    def softmax(self, x):
        return self.add(self.rng.choice(["Softmax", "LogSoftmax"]), x, axis=self.axis())

    def running_sum(self, x):
        if not self.has("CumSum"):
            return x
        return self.add("CumSum", x, self.axis(), exclusive=self.flag(), reverse=self.flag())

    def product(self, x):
        if self.flag():
            return self.add("MatMul", x, self.values(4, 4))
        flags = {"transB": self.flag(), "alpha": self.rng.choice(ODD), "beta": self.rng.choice(ODD)}
        rows = self.add("Flatten", x, axis=-1)
        y = self.add("Gemm", rows, self.values(4, 4), self.values(4), **flags)
        return self.add("Reshape", y, SHAPE)

    def window(self, x):
        top, left = self.flag(), self.flag()
        window = {"kernel_shape": [2, 2], "pads": [top, left, 1 - top, 1 - left]}
        # ONNX's reference code, which judges the other types, misplaces a MaxPool's padding.
        match self.rng.randrange(3 if self.dtype in ("float32", "float16") else 2):
            case 0:
                return self.add("Conv", x, self.values(2, 2, 2, 2), self.values(2), **window)
            case 1:
                return self.add("AveragePool", x, count_include_pad=self.flag(), **window)
        return self.add("MaxPool", x, **window)

    def normalisation(self, x):
        match self.rng.randrange(4 if self.opset >= 17 else 3):
            case 0:
                statistics = *self.values(3, 2), abs(self.values(2))
                return self.add("BatchNormalization", x, *statistics, epsilon=0.1)
            case 1:
                return self.add("InstanceNormalization", x, *self.values(2, 2), epsilon=0.1)
            case 2:
                return self.add("LpNormalization", x, axis=self.axis(), p=1 + self.flag())
        return self.add("LayerNormalization", x, self.values(3, 4), axis=-2, epsilon=0.1)

    def movement(self, x):
        match self.rng.randrange(4 if self.opset >= 14 else 3):
            case 0:
                return self.add("Gather", x, [self.rng.randrange(-4, 4) for _ in range(4)], axis=3)
            case 1:
                mode = self.rng.choice(["constant", "edge", "reflect"])
                wide = self.add("Pad", x, [0, 0, 0, 2, 0, 0, 0, 2], 0.5, mode=mode)
                return self.add("Slice", wide, [-1], [-99], [3], [-2])
            case 2:
                sizes = [1, 2, self.rng.randint(4, 20), self.rng.randint(5, 20)]
                mode = self.rng.choice(["nearest", "linear"])
                wide = self.add("Resize", x, "", "", sizes, mode=mode)
                return self.add("Resize", wide, "", "", SHAPE)
        return self.add("Trilu", x, self.rng.randint(-2, 2), upper=self.flag())


LINKS = [
    *[Chain.activation] * 4,
    *(Chain.arithmetic, Chain.division, Chain.power, Chain.clip, Chain.choice, Chain.integers),
    *(Chain.cast, Chain.reduction, Chain.winner, Chain.order, Chain.softmax, Chain.running_sum),
    *(Chain.product, Chain.window, Chain.normalisation, Chain.movement),
]


def random_graph(rng, dtype="float32", links=3):
    chain = Chain(rng, dtype)
    for _ in range(links):
        chain.links.append(rng.choice(LINKS)(chain, chain.links[-1]))
    nodes = [*chain.nodes, node("Identity", chain.links[-1:], "y")]
    model = graphs.typed(nodes, SHAPE, dtype, opset=chain.opset)
    for name, array in chain.weights.items():
        model.graph.initializer.append(graphs.numpy_helper.from_array(array, name))
    return model


def points(seed, count=8):
    """Every other one is made of halves, which tie with each other and with the weights."""
    xs = 2 * np.random.default_rng(seed).standard_normal((count, *SHAPE[1:]), np.float32)
    xs[::2] = np.round(2 * xs[::2]) / 2
    return xs
