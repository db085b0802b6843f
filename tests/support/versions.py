"""The version that the converter gives an operator, from the features that it uses."""

# For each operator, features (see _features) and the version that each implies. "+" joins features that must
# all be present. The first rule that applies wins, and version 1 if none does.
_RULES = {
    "ABS": "int32:5 int16+plain:4 int16:3 int8:2 uint8:2",
    "ADD": "float16:6 int16+plain:5 int64:4 int16+rescaled:3 int8:2",
    "ARG_MAX ARG_MIN": "bool:3 int8:2",
    "AVERAGE_POOL_2D MAX_POOL_2D TANH LOGISTIC SOFTMAX MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU6 RSQRT "
    "LESS GREATER_EQUAL CONCATENATION PACK": "int16:3 int8:2",
    "BATCH_MATMUL": "int16:3 int8:2 hybrid+asymmetric_quantize_inputs:4",
    "BROADCAST_TO": "int8:3 int16:3 any:2",
    "CONV_2D": "quantized_bias_type:8 grouped:6 int8+then_int4:7 int8:3 hybrid+per_channel:5 hybrid:2",
    "DEPTHWISE_CONV_2D": "hybrid+per_channel:6 hybrid:4 int8+then_int4:7 int8:3 dilated:2",
    "DEQUANTIZE": "int4:6 int16:3 float16:3 int8+per_channel:5 int8:2",
    "DIV": "rank5:2",
    "DYNAMIC_UPDATE_SLICE": "int16:4 with_int64:2",
    "EMBEDDING_LOOKUP": "then_int4:4 per_channel:4",
    "EQUAL": "int16:5 int8:2",
    "EXP LOG SQRT REDUCE_PROD": "int8:2 int16:2",
    "FILL": "then_int8:3 then_int16:3 then_bool:2",
    "FLOOR_DIV": "int8:3 int16:3 float32:2",
    "FLOOR_MOD": "int8:2 int16:2",
    "FULLY_CONNECTED": "int16+then_int4:13 hybrid+per_channel:12 quantized_bias_type:11 sparse:8 "
    "two_inputs:6 keep_num_dims:5 int8+then_int4:10 int8:4 hybrid+asymmetric_quantize_inputs:9 hybrid:3",
    "GATHER": "int4:7 then_int16:6 batch_dims:5 int16:4 bool:3 int8:2",
    "GATHER_ND": "bool:5 then_int16:4 int16:3",
    "GELU": "int16:3 int8:2 uint8:2",
    "LEAKY_RELU": "int16:2",
    "LSTM": "int16:5 hybrid+asymmetric_quantize_inputs:4 hybrid:3",
    "MAXIMUM MINIMUM": "int16:4 rank5:3 int8:2",
    "MUL": "float16:8 int16+plain:7 int64:5 int16:4 int8:2",
    "NOT_EQUAL": "int16:4 int8:2",
    "PAD PADV2": "bool:5 rank5:4 int16:3 int8:2",
    "QUANTIZE": "per_channel:3 to_int16:2",
    "RANGE": "int64:2",
    "RELU": "int16:3 int8:2 uint8:2",
    "RESIZE_BILINEAR": "int16:4 half_pixel_centers:3 int8:2",
    "RESIZE_NEAREST_NEIGHBOR": "int16:4 half_pixel_centers:3 align_corners:3 int8:2",
    "REVERSE_V2": "int8:3 bool:2",
    "SELECT": "rank5:3",
    "SIGN": "int32:2",
    "SLICE": "rank5:5 int16:4 int8:2",
    "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": "int16:4 rank3:3 int8:2",
    "SPACE_TO_DEPTH DEPTH_TO_SPACE SUM LOG_SOFTMAX GREATER LESS_EQUAL SQUARED_DIFFERENCE SPLIT_V "
    "L2_NORMALIZATION": "int8:2",
    "SPLIT": "then_int16:4 then_int32:3 then_int8:2",
    "STRIDED_SLICE": "offset:8 ellipsis_mask:6 new_axis_mask:6 rank5:4 bool:3 int8:2",
    "SUB": "int16+rescaled:5 int64:4 rank5:3 int8:2",
    "TILE": "int8:3",
    "TOPK_V2": "int16:3 then_int16:3 int8:2",
    "TRANSPOSE": "rank7:8 rank6:6 int16:5 rank5:4 bool:3 int8:2",
    "TRANSPOSE_CONV": "quantized_bias_type:5 activation:4 fourth_input:3 then_int8:2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "int16:5 diagonal_recurrent_tensors:4 "
    "hybrid+asymmetric_quantize_inputs:3 hybrid:2",
    "UNPACK": "int8:2 uint8:2 bool:3 int16:4",
}
_RULES_BY_NAME = {name: rules.split() for names, rules in _RULES.items() for name in names.split()}


def _features(op):
    operands = [x for x in op.inputs if x is not None]
    first, second = operands[0], operands[1:2]
    rank = max(len(x.shape) for x in operands)
    has = {
        "plain": first.type.scale is None,
        "rescaled": not op.options.get("pot_scale_int16", True),
        "hybrid": first.type.name == "float32" and any(x.type.name in ("int8", "uint8") for x in second),
        "per_channel": any(x.type.per_channel for x in operands + op.outputs),
        "sparse": any(x.sparse_block for x in operands),
        "grouped": bool(first.shape) and any(x.shape[-1:] != first.shape[-1:] for x in second),
        "dilated": op.options.get("dilation", 1) not in (1, (1, 1)),
        "two_inputs": len(op.inputs) == 2,
        "fourth_input": len(operands) == 4,
        "rank3": rank == 3,
    }
    return (
        {"any", first.type.name, "to_" + op.outputs[0].type.name}
        | {"then_" + x.type.name for x in second}
        | {"with_" + x.type.name for x in operands}
        | {f"rank{n}" for n in range(5, rank + 1)}
        | {name for name, value in (has | op.options).items() if value and value != "NONE"}
    )


def operator_version(op):
    rules = [rule.split(":") for rule in _RULES_BY_NAME.get(op.name, [])]
    features = _features(op) if rules else set()
    return next((int(version) for needs, version in rules if set(needs.split("+")) <= features), 1)
