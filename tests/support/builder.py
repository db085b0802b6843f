"""Builds .tflite models.

    model = Model()
    x = model.input([1, 8, 8, 3])
    y = model.op("CONV_2D", [x, weights, bias], stride=2, padding="SAME", activation="RELU")
    model.output(model.op("QUANTIZE", [y], Type("int8", scale=0.1, zero_point=-3)))
    content = bytes(model)

An operand is a Tensor, None for an absent one, or anything that numpy reads, which becomes a constant.
Options are the schema's fields in snake case, with enumerators by name. Stored shapes of computed tensors are
empty unless given; host.settle_shapes() fills them in as a converter would.
"""

import itertools
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from versions import operator_version


@dataclass(frozen=True)
class Type:
    """An element type. A sequence of scales quantises each index of `axis` separately."""

    name: str = "float32"
    scale: object = None
    zero_point: object = 0
    axis: int = 0

    @property
    def dtype(self):
        stand_ins = {"int2": "int8", "int4": "int8", "resource": "int32", "string": "bytes"}
        return np.dtype(stand_ins.get(self.name, self.name))

    @property
    def per_channel(self):
        return np.size(self.scale) > 1


@dataclass(eq=False)
class Tensor:
    type: Type
    shape: tuple = ()
    data: np.ndarray | None = None
    name: str | None = None
    variable: bool = False
    signature: tuple | None = None  # the shape, with -1 where the user may resize
    sparse_block: tuple | None = None  # store only the blocks of this shape that are not all zero
    block_scales: "Tensor | None" = None  # a scale for each of the equal runs that make up a row
    block_zero_points: "Tensor | None" = None
    block_shape: tuple | None = None


@dataclass(eq=False)
class Operator:
    name: str
    inputs: list
    outputs: list
    options: dict = field(default_factory=dict)
    custom: bytes | None = None
    intermediates: list = field(default_factory=list)
    version: int | None = None


def as_type(kind):
    return Type(kind) if isinstance(kind, str) else kind


class Graph:
    """One subgraph. It gets a signature if it has a `signature` key."""

    def __init__(self, index=0, signature=None):
        self.index, self.signature = index, signature
        self.inputs, self.outputs, self.operators = [], [], []

    def input(self, shape, kind="float32", *, name=None, signature=None):
        self.inputs.append(Tensor(as_type(kind), tuple(shape), name=name, signature=signature))
        return self.inputs[-1]

    def constant(self, values, kind=None, *, sparse_block=None):
        """Without a type, an array keeps its own and Python numbers become int32 or float32."""
        data = np.asarray(values)
        if kind is None:
            typed = isinstance(values, np.ndarray | np.generic)
            narrow = {"int64": "int32", "float64": "float32" if data.size else "int32"}
            kind = data.dtype.name if typed else narrow.get(data.dtype.name, data.dtype.name)
        kind = as_type(kind)
        return Tensor(kind, data.shape, data.astype(kind.dtype), sparse_block=sparse_block)

    def variable(self, shape, kind="float32"):
        return Tensor(as_type(kind), tuple(shape), variable=True)

    def op(self, name, inputs, kind=None, *, shape=(), intermediates=(), version=None, **options):
        """Adds an operator and returns its output, of the first input's type unless `kind` says otherwise.

        A list of types gives a list of outputs."""
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        kinds = kind if isinstance(kind, list) else [kind or inputs[0].type]
        outputs = [Tensor(as_type(k), tuple(shape)) for k in kinds]
        scratch = [Tensor(as_type(k), (0,)) for k in intermediates]
        self.operators.append(Operator(name, inputs, outputs, options, None, scratch, version))
        return outputs if isinstance(kind, list) else outputs[0]

    def custom(self, name, inputs, kind=None, *, shape=(), options=b""):
        """Adds a custom operator. Its options are raw bytes, or a dict to be stored as a flexbuffer."""
        outputs = self.op(name, inputs, kind, shape=shape, version=1)
        self.operators[-1].custom = bytes(
            flexbuffers.Dumps(options) if isinstance(options, dict) else options
        )
        return outputs

    def output(self, *tensors):
        self.outputs += tensors
        return self

    def tensors(self):
        """Every tensor, in the order of its index in the file."""
        used = [x for op in self.operators for x in op.inputs + op.outputs + op.intermediates]
        used += [y for x in used if x is not None for y in (x.block_scales, x.block_zero_points)]
        return [x for x in dict.fromkeys(self.inputs + used + self.outputs) if x is not None]


class Model(Graph):
    """The main subgraph, which also owns the others."""

    def __init__(self, signature=None):
        super().__init__(0, signature)
        self.graphs = [self]

    def subgraph(self, signature=None):
        self.graphs.append(Graph(len(self.graphs), signature))
        return self.graphs[-1]

    def __bytes__(self):
        model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        model.signatureDefs = [_signature(graph) for graph in self.graphs if graph.signature]
        codes = {}
        model.subgraphs = [_subgraph(graph, model.buffers, codes) for graph in self.graphs]
        model.operatorCodes = [_operator_code(*code) for code in codes]
        builder = flatbuffers.Builder(1024)
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


# Options tables whose name does not follow from the operator's.
_TABLES = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "MaximumMinimum": "MAXIMUM MINIMUM",
    "L2Norm": "L2_NORMALIZATION",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
}
_UNIONS = {"builtinOptions": schema.BuiltinOptions, "builtinOptions2": schema.BuiltinOptions2}
_UNION_OF = {n: key for key, union in _UNIONS.items() for n in vars(union) if n.endswith("Options")}
_TABLE_NAMES = {n[:-7].upper(): n for n in _UNION_OF} | {
    op.replace("_", ""): table + "Options" for table, ops in _TABLES.items() for op in ops.split()
}
# One number for every spatial axis, or one each in the order (depth,) height, width.
_SPATIAL = {
    "stride": ("strideD", "strideH", "strideW"),
    "dilation": ("dilationDFactor", "dilationHFactor", "dilationWFactor"),
    "filter": ("filterDepth", "filterHeight", "filterWidth"),
}
_ENUMS = (
    schema.Padding,
    schema.ActivationFunctionType,
    schema.MirrorPadMode,
    schema.TensorType,
    schema.LSTMKernelType,
    schema.RngAlgorithm,
    schema.ReduceWindowFunction,
    schema.FullyConnectedOptionsWeightsFormat,
)


def _set_option(table, key, value):
    if key in _SPATIAL:
        names = [name for name in _SPATIAL[key] if hasattr(table, name)]
        for name, number in zip(names, np.broadcast_to(value, len(names)), strict=True):
            setattr(table, name, int(number))
        return
    first, *rest = {"activation": "fused_activation_function"}.get(key, key).split("_")
    name = first + "".join(word.title() for word in rest)
    if not hasattr(table, name):
        raise TypeError(f"{type(table).__name__} has no field {name}")
    if isinstance(value, Graph):
        value = value.index
    elif isinstance(value, str):
        value = next((n for e in _ENUMS for key, n in vars(e).items() if key.upper() == value.upper()), value)
    setattr(table, name, value)


def _operator(op, index, codes):
    code = (op.name, op.custom is not None, op.version or operator_version(op))
    result = schema.OperatorT(opcodeIndex=codes.setdefault(code, len(codes)))
    result.inputs = [index.get(x, -1) for x in op.inputs]
    result.outputs = [index[x] for x in op.outputs]
    result.intermediates = [index[x] for x in op.intermediates] or None
    table_name = _TABLE_NAMES.get(op.name.replace("_", ""))
    if op.custom is not None:
        result.customOptions = list(op.custom)
    elif op.options or (table_name and op.name != "RESHAPE"):
        union, table = _UNION_OF[table_name], getattr(schema, table_name + "T")()
        setattr(result, union, table)
        setattr(result, union + "Type", getattr(_UNIONS[union], table_name))
        defaults = {"stride": 1} if hasattr(table, "strideW") else {}
        for key, value in (defaults | op.options).items():
            _set_option(table, key, value)
    return result


def _operator_code(name, custom, version):
    code = getattr(schema.BuiltinOperator, "CUSTOM" if custom else name)
    return schema.OperatorCodeT(min(code, 127), name if custom else None, version, code)


def _compress(data, block):
    """Returns the kept values and their index: dense outer axes, a CSR last axis, then the block's axes."""
    blocked = [axis for axis, size in enumerate(block) if size > 1]
    outer = [n // size for n, size in zip(data.shape, block, strict=True)]
    tiles = data.reshape(list(itertools.chain(*zip(outer, block, strict=True))))
    tiles = tiles.transpose([*range(0, tiles.ndim, 2), *range(1, tiles.ndim, 2)])
    tiles = tiles.reshape(-1, outer[-1], int(np.prod(block)))
    kept = tiles.any(axis=2)
    csr = schema.DimensionMetadataT(format=schema.DimensionType.SPARSE_CSR)
    csr.arraySegmentsType = csr.arrayIndicesType = schema.SparseIndexVector.Int32Vector
    csr.arraySegments = schema.Int32VectorT([0, *np.cumsum(kept.sum(axis=1)).tolist()])
    csr.arrayIndices = schema.Int32VectorT(np.nonzero(kept)[1].tolist())
    levels = [schema.DimensionMetadataT(denseSize=n) for n in outer[:-1]]
    levels += [csr] + [schema.DimensionMetadataT(denseSize=block[axis]) for axis in blocked]
    return tiles[kept], schema.SparsityParametersT(list(range(len(levels))), blocked, levels)


def _pack_bits(data, bits):
    """Several values to a byte, the first in its lowest bits."""
    each = np.unpackbits(data.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
    return np.packbits(each, bitorder="little")


class _Buffer(schema.BufferT):
    """Aligned no better than its elements need, which is all that a model promises."""

    def Pack(self, builder):
        builder.Prep(max(self.data.itemsize, 4), self.data.nbytes)
        return schema.BufferT(np.frombuffer(self.data.tobytes(), np.uint8)).Pack(builder)


def _name(tensor, index):
    return tensor.name or f"t{index}"


def _tensor(tensor, indices, buffers):
    kind, index = tensor.type, indices[tensor]
    result = schema.TensorT([int(n) for n in tensor.shape], getattr(schema.TensorType, kind.name.upper()))
    result.name, result.isVariable = _name(tensor, index), tensor.variable
    result.shapeSignature = tensor.signature and list(tensor.signature)
    if kind.scale is not None:
        scale = np.ravel(kind.scale).astype(np.float32)
        zero_point = np.broadcast_to(kind.zero_point, scale.shape).astype(np.int64)
        result.quantization = schema.QuantizationParametersT(
            scale=scale, zeroPoint=zero_point, quantizedDimension=kind.axis
        )
    if scales := tensor.block_scales:
        block = int(np.prod(tensor.shape)) // scales.data.size
        result.quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(
                indices[scales], indices.get(tensor.block_zero_points, -1), block, tensor.block_shape
            ),
        )
    if tensor.data is not None:
        data = tensor.data
        if tensor.sparse_block:
            data, result.sparsity = _compress(data, tensor.sparse_block)
        if bits := {"int2": 2, "int4": 4}.get(kind.name):
            data = _pack_bits(data, bits)
        result.buffer = len(buffers)
        buffers.append(_Buffer(data))
    return result


def _subgraph(graph, buffers, codes):
    index = {tensor: i for i, tensor in enumerate(graph.tensors())}
    return schema.SubGraphT(
        tensors=[_tensor(tensor, index, buffers) for tensor in index],
        inputs=[index[x] for x in graph.inputs],
        outputs=[index[x] for x in graph.outputs],
        operators=[_operator(op, index, codes) for op in graph.operators],
        name=graph.signature or f"graph{graph.index}",
    )


def _signature(graph):
    index = {tensor: i for i, tensor in enumerate(graph.tensors())}
    inputs, outputs = (
        [schema.TensorMapT(x.name or f"{role}{i}", index[x]) for i, x in enumerate(tensors)]
        for role, tensors in (("input", graph.inputs), ("output", graph.outputs))
    )
    return schema.SignatureDefT(inputs, outputs, graph.signature, graph.index)
