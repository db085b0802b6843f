"""What the tests of passes spell their graphs with."""

import host
from layers import Network
from quantiser import quantise

IMAGE = (2, 9, 8, 6)


def start(*shape):
    net = Network(0)
    return net, net.input(shape or IMAGE)


def in_form(net, form):
    """The model and its inputs."""
    inputs = host.seeded_inputs(net)
    return net, inputs if form == "f32" else quantise(net, form, inputs)


class Value:
    """A tensor with arithmetic, to spell formulas as they read."""

    def __init__(self, net, tensor):
        self.net, self.tensor = net, tensor

    def apply(self, name, other=None, swap=False, **options):
        if other is None:
            return Value(self.net, self.net.unary(name, self.tensor, **options))
        operands = [self.tensor, other.tensor if isinstance(other, Value) else other]
        return Value(self.net, self.net.binary(name, *operands[:: -1 if swap else 1], **options))

    def __add__(self, other):
        return self.apply("ADD", other)

    def __sub__(self, other):
        return self.apply("SUB", other)

    def __rsub__(self, other):
        return self.apply("SUB", other, swap=True)

    def __mul__(self, other):
        return self.apply("MUL", other)

    def __rmul__(self, other):
        return self.apply("MUL", other, swap=True)

    def __truediv__(self, other):
        return self.apply("DIV", other)

    def __pow__(self, other):
        return self.apply("POW", float(other))

    def mean(self, axis=-1):
        return Value(self.net, self.net.mean(self.tensor, [axis % len(self.tensor.shape)]))

    def dropped(self, name):
        """Reduces the last axis and leaves it out of the shape."""
        return Value(self.net, self.net.op(name, [self.tensor, [-1]], shape=self.tensor.shape[:-1]))

    def reshape(self, *shape):
        return Value(self.net, self.net.reshape(self.tensor, *shape))

    def transpose(self, *order):
        return Value(self.net, self.net.transpose(self.tensor, *order))

    def reduce(self, *axes, name="MEAN", keep=True):
        shape = [1 if d in axes else n for d, n in enumerate(self.tensor.shape) if keep or d not in axes]
        return Value(self.net, self.net.op(name, [self.tensor, list(axes)], shape=shape, keep_dims=keep))

    def constant(self, *shape, centre=0.0):
        return self.net.vector(shape, centre)

    def vector(self, centre=0.0):
        return self.net.vector(self.tensor.shape[-1], centre)


def formula(spelling, shape=(2, 5, 12)):
    net, x = start(*shape)
    return net.output(spelling(Value(net, x)).tensor)
