"""ONNX's `.pb` files, as arrays, lists, dicts and None.

Nothing in a file says which message it holds, so the type that the model declares does.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper


def load(path: Path, declared: onnx.TypeProto) -> Any:
    data = path.read_bytes()
    match declared.WhichOneof("value"):
        case "sequence_type":
            return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
        case "optional_type":
            return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
        case "map_type":
            return numpy_helper.to_dict(onnx.MapProto.FromString(data))
    return numpy_helper.to_array(onnx.TensorProto.FromString(data))


def save(path: Path, value: Any, info: onnx.ValueInfoProto) -> None:
    message = _message(value, info.type)
    message.name = info.name
    path.write_bytes(message.SerializeToString())


def _message(value: Any, declared: onnx.TypeProto) -> Any:
    match declared.WhichOneof("value"):
        case "optional_type":
            return numpy_helper.from_optional(value)
        case "map_type":
            return _map(value, declared.map_type)
        case "sequence_type":
            inner = declared.sequence_type.elem_type
            items = [_message(item, inner) for item in value]
            if inner.HasField("map_type"):
                return onnx.SequenceProto(
                    elem_type=onnx.SequenceProto.MAP, map_values=items
                )
            return onnx.SequenceProto(
                elem_type=onnx.SequenceProto.TENSOR, tensor_values=items
            )
    if isinstance(value, onnx.TensorProto):
        return value
    return numpy_helper.from_array(np.asarray(value))


def _map(entries: dict[Any, Any], declared: onnx.TypeProto.Map) -> onnx.MapProto:
    """`numpy_helper.from_dict` takes no keys of `str`, and no empty dict."""
    element = declared.value_type.tensor_type.elem_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
    values = numpy_helper.from_list([np.array(one, dtype) for one in entries.values()])
    message = onnx.MapProto(key_type=declared.key_type, values=values)
    if declared.key_type == onnx.TensorProto.STRING:
        message.string_keys.extend(key.encode() for key in entries)
    else:
        message.keys.extend(entries)
    return message
