"""Seeded image networks, made of the patterns that the passes and fused kernels look for, and of near misses:
any tensor inside a pattern may gain another reader or become an output."""

import numpy as np

import host
from layers import Network
from quantiser import FORMS, quantise

CHANNELS = (3, 7, 8, 16, 17, 24, 32, 40)
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU6", "HARD_SWISH", "SILU", "PRELU", "LEAKY_RELU", "GELU")
MOST_ELEMENTS = 100_000  # in a tensor that is built upon, which bounds the reference kernels' time


class RandomGraph(Network):
    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def images(self):
        made = self.inputs + [x for op in self.operators for x in op.outputs]
        return [x for x in made if len(x.shape) == 4 and np.prod(x.shape) <= MOST_ELEMENTS]

    def partner(self, x, axes):
        """A tensor, possibly x itself, that has x's size on its first `axes` axes."""
        return self.pick(*[y for y in self.images() if y.shape[:axes] == x.shape[:axes]], x)

    def window(self, x):
        size, stride = self.pick(3, 3, 3, 5, 2), self.pick(1, 1, 2)
        dilation = self.pick(1, 1, 1, 2) if stride == 1 else 1
        valid = min(x.shape[1:3]) > size * dilation and self.chance(0.3)
        return {"size": size, "stride": stride, "dilation": dilation, "padding": "VALID" if valid else "SAME"}

    def add_convolution(self, x):
        return self.activated(self.conv, self.pick(*ACTIVATIONS), x, self.pick(*CHANNELS), **self.window(x))

    def add_pointwise(self, x):
        return self.activated(self.conv, self.pick(*ACTIVATIONS), x, self.pick(*CHANNELS))

    def add_depthwise(self, x):
        multiplier = self.pick(1, 1, 1, 2)
        return self.activated(
            self.depthwise, self.pick(*ACTIVATIONS), x, multiplier=multiplier, **self.window(x)
        )

    def add_block(self, x):
        wide, out = self.pick(24, 33, 48, 96), self.pick(x.shape[3], self.pick(*CHANNELS))
        window = self.pick(3, 3, 5), self.pick(1, 1, 2)
        extras = {"pad": self.chance(0.3), "excite": self.chance(0.15)}
        return self.inverted_residual(x, wide, out, *window, self.pick(*ACTIVATIONS), **extras)

    def add_residual(self, x):
        y = self.conv(self.conv(x, self.pick(16, 24, 32), 3, activation="RELU"), x.shape[3], self.pick(1, 3))
        return self.activated(self.binary, self.pick(*ACTIVATIONS), "ADD", *self.pick((x, y), (y, x)))

    def add_padded_layer(self, x):
        edges = [[0, 0], *self.rng.integers(0, 3, (2, 2)).tolist(), [0, self.pick(0, 0, 0, 5)]]
        y = self.pad(x, edges)
        return self.pick(self.add_convolution, self.add_depthwise, self.add_pool)(y)

    def add_padded_shortcut(self, x):
        """MediaPipe's: the shortcut is widened with zeros."""
        more = self.pick(4, 8)
        y = self.conv(self.depthwise(x), x.shape[3] + more)
        return self.binary("ADD", self.pad(x, [[0, 0]] * 3 + [[0, more]]), y, activation="RELU")

    def add_arithmetic(self, x):
        for _ in range(self.pick(1, 2, 3)):
            operands = x, self.pick(self.partner(x, 4), self.vector(x.shape[3], 0.8), 0.7)
            name = self.pick("ADD", "MUL", "SUB" if operands[1] is not x else "ADD")
            x = self.binary(name, *self.pick(operands, operands[::-1]))
        return self.activate(x, self.pick("TANH", "RELU6", "HARD_SWISH"))

    def add_concatenation(self, x):
        axis = self.pick(3, 3, 3, 1)
        other = self.partner(x, 3 if axis == 3 else 4)
        return self.concatenate([x, self.conv(x, x.shape[3]), other][: self.pick(2, 3)], axis)

    def add_split(self, x):
        x, half = self.conv(x, self.pick(14, 32)), [x.type] * 2
        kept, changed = self.op("SPLIT", [3, x], half, shape=(*x.shape[:3], x.shape[3] // 2), num_splits=2)
        return self.concatenate([kept, self.conv(changed, self.pick(*CHANNELS), self.pick(1, 3))], 3)

    def add_slice(self, x):
        begin = [0, *(int(self.rng.integers(n // 3 + 1)) * self.pick(0, 1) for n in x.shape[1:])]
        size = np.subtract(x.shape, begin).tolist()
        return self.op("SLICE", [x, begin, size], shape=size)

    def add_pool(self, x):
        name = self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D")
        return self.pool(name, x, self.pick(2, 3), stride=self.pick(1, 2))

    def add_resize(self, x):
        if max(x.shape[1:3]) > 24:
            return self.add_pool(x)
        if self.chance(0.3):
            return self.upsample(x, self.pick(*CHANNELS), self.pick(2, 3))
        name, size = self.pick("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), [2 * n for n in x.shape[1:3]]
        mode = {self.pick("half_pixel_centers", "align_corners"): self.chance(0.7)}
        return self.op(name, [x, size], shape=(x.shape[0], *size, x.shape[3]), **mode)

    def add_transposes(self, x):
        if self.chance(0.4):
            return self.transpose(x, 0, 2, 1, 3)
        return self.transpose(self.unary("HARD_SWISH", self.transpose(x, 0, 3, 1, 2)), 0, 2, 3, 1)

    def add_tokens(self, x):
        batch, height, width, channels = x.shape
        y = self.dense(self.reshape(x, batch, height * width, channels), self.pick(*CHANNELS))
        return self.reshape(y, batch, width, height, y.shape[2])

    def grow(self):
        layers = [getattr(self, name) for name in vars(RandomGraph) if name.startswith("add_")]
        layers += [self.squeeze_excite, self.add_convolution] + [self.add_block] * 3
        image = self.pick((1, 47, 61), (1, 64, 40), (1, 20, 23), (2, 11, 14), (1, 14, 14), (3, 5, 4))
        self.input((*image, self.pick(3, 8, 16, 24)))
        for _ in range(self.pick(3, 5, 7)):
            self.pick(*layers)(self.pick(*self.images()) if self.chance(0.2) else self.images()[-1])
        read = {x for op in self.operators for x in op.inputs}
        return self.output(
            *[x for op in self.operators for x in op.outputs if x not in read or self.chance(0.05)]
        )


class ExtremeGraph(RandomGraph):
    def weights(self, *shape, fan_in):
        """All of one size, and in some rows nearly all of one sign, which gives the largest sums."""
        share = self.rng.choice([0.02, 0.5, 0.98], (shape[0], *[1] * (len(shape) - 1)))
        return self.constant(np.where(self.rng.random(shape) < share, 1, -1) / fan_in**0.75, "float32")


def random_graph(seed, form, extreme=False):
    """Returns a builder.Model, in f32 or one of the quantiser's forms, and inputs for it.

    If `extreme`, its weights and inputs lie at the ends of their types, and many other tensors saturate."""
    net = (ExtremeGraph if extreme else RandomGraph)(seed).grow()
    inputs = host.seeded_inputs(net, seed)
    for op in net.operators:
        if form == "i16" and op.name == "HARD_SWISH":  # which TFLite lacks in int16
            op.name = "LOGISTIC"
    if form in FORMS:
        inputs = quantise(net, form, inputs, margin=net.pick(0, 0, 0.1))
    if extreme:
        ends = np.iinfo(inputs[0].dtype)
        upper = net.rng.random(inputs[0].shape) < net.rng.choice(
            [0.02, 0.5, 0.98], (inputs[0].shape[1], 1, 1)
        )
        inputs = [np.where(upper, ends.max, ends.min).astype(ends.dtype)]
    return net, inputs
