"""Neural-network layers with random weights, for building float models whose shapes are known throughout."""

import numpy as np

from builder import Model


class Network(Model):
    def __init__(self, seed):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def weights(self, *shape, fan_in):
        """Scaled so that a layer keeps the size of its activations."""
        return self.constant(self.rng.standard_normal(shape) * np.sqrt(1.5 / fan_in), "float32")

    def vector(self, size, centre=0.0):
        return self.constant(centre + self.rng.uniform(-0.3, 0.3, size), "float32")

    def unary(self, name, x, **options):
        return self.op(name, [x], shape=x.shape, **options)

    def binary(self, name, a, b, **options):
        a, b = (self.constant(x) if isinstance(x, float) else x for x in (a, b))
        return self.op(name, [a, b], shape=np.broadcast_shapes(a.shape, b.shape), **options)

    def _windowed(self, name, inputs, channels, size, **options):
        batch, *image, _ = inputs[0].shape
        overhang = (np.array(size) - 1) * options.get("dilation", 1) * (options.get("padding") == "VALID")
        image = (-((overhang - image) // options.get("stride", 1))).tolist()
        return self.op(name, inputs, shape=(batch, *image, channels), **options)

    def conv(self, x, out, size=1, **options):
        window = (*np.broadcast_to(size, 2), x.shape[3])
        w = self.weights(out, *window, fan_in=np.prod(window))
        return self._windowed("CONV_2D", [x, w, self.vector(out)], out, size, **options)

    def depthwise(self, x, size=3, multiplier=1, **options):
        out = x.shape[3] * multiplier
        window = np.broadcast_to(size, 2)
        inputs = [x, self.weights(1, *window, out, fan_in=window.prod()), self.vector(out)]
        return self._windowed("DEPTHWISE_CONV_2D", inputs, out, size, depth_multiplier=multiplier, **options)

    def pool(self, name, x, size, **options):
        return self._windowed(name, [x], x.shape[3], size, filter=size, **options)

    def upsample(self, x, out, size):
        shape = (x.shape[0], 2 * x.shape[1], 2 * x.shape[2], out)
        w = self.weights(out, size, size, x.shape[3], fan_in=x.shape[3] * size * size / 4)
        return self.op("TRANSPOSE_CONV", [shape, w, x, self.vector(out)], x.type, shape=shape, stride=2)

    def dense(self, x, out, **options):
        inputs = [x, self.weights(out, x.shape[-1], fan_in=x.shape[-1]), self.vector(out)]
        return self.op("FULLY_CONNECTED", inputs, shape=(*x.shape[:-1], out), keep_num_dims=True, **options)

    def matmul(self, a, b):
        return self.op("BATCH_MATMUL", [a, b], shape=(*a.shape[:-1], b.shape[-1]))

    def activate(self, x, name):
        if name == "SILU":
            return self.binary("MUL", x, self.unary("LOGISTIC", x))
        if name == "PRELU":
            return self.binary("PRELU", x, self.vector(x.shape[-1], 0.2))
        return self.unary(name, x, **({"alpha": 0.1} if name == "LEAKY_RELU" else {}))

    def activated(self, layer, activation, *arguments, **options):
        """A layer and its activation, fused where the format allows."""
        if activation in ("NONE", "RELU", "RELU6"):
            return layer(*arguments, activation=activation, **options)
        return self.activate(layer(*arguments, **options), activation)

    def mean(self, x, axes):
        shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
        return self.op("MEAN", [x, axes], shape=shape, keep_dims=True)

    def pad(self, x, edges):
        return self.op("PAD", [x, edges], shape=np.add(x.shape, np.sum(edges, 1)).tolist())

    def reshape(self, x, *shape):
        return self.op("RESHAPE", [x, shape], shape=shape)

    def transpose(self, x, *order):
        return self.op("TRANSPOSE", [x, order], shape=[x.shape[axis] for axis in order])

    def concatenate(self, parts, axis):
        shape = [sum(x.shape[i] for x in parts) if i == axis else n for i, n in enumerate(parts[0].shape)]
        return self.op("CONCATENATION", parts, shape=shape, axis=axis)

    def squeeze_excite(self, x):
        squeezed = self.conv(self.mean(x, [1, 2]), max(x.shape[3] // 4, 1), activation="RELU")
        return self.binary("MUL", x, self.unary("LOGISTIC", self.conv(squeezed, x.shape[3])))

    def inverted_residual(
        self, x, wide, out, size=3, stride=1, activation="RELU6", *, pad=False, excite=False
    ):
        """With `pad` the depthwise layer follows a PAD, as Keras and PyTorch export it."""
        y = self.activated(self.conv, activation, x, wide)
        if pad:
            y = self.pad(y, [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]])
        padding = "VALID" if pad else "SAME"
        y = self.activated(self.depthwise, activation, y, size, stride=stride, padding=padding)
        y = self.conv(self.squeeze_excite(y) if excite else y, out)
        return self.binary("ADD", x, y) if y.shape == x.shape else y

    def layer_norm(self, x):
        """As TensorFlow's converter spells it."""
        last = [len(x.shape) - 1]
        mean = self.mean(x, last)
        variance = self.mean(self.binary("SQUARED_DIFFERENCE", x, mean), last)
        inverse = self.unary("RSQRT", self.binary("ADD", variance, 1e-3))
        scale = self.binary("MUL", inverse, self.vector(x.shape[-1], 1.0))
        shift = self.binary("SUB", self.vector(x.shape[-1]), self.binary("MUL", mean, scale))
        return self.binary("ADD", self.binary("MUL", x, scale), shift)

    def attention(self, x, heads):
        batch, length, width = x.shape

        def project(*order):
            return self.transpose(
                self.reshape(self.dense(x, width), batch, length, heads, width // heads), *order
            )

        scores = self.matmul(project(0, 2, 1, 3), project(0, 2, 3, 1))
        shares = self.unary("SOFTMAX", self.binary("MUL", scores, (heads / width) ** 0.5), beta=1.0)
        mixed = self.transpose(self.matmul(shares, project(0, 2, 1, 3)), 0, 2, 1, 3)
        return self.dense(self.reshape(mixed, *x.shape), width)
