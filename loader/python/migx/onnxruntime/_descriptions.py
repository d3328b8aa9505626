"""A model's inputs, outputs and metadata, as ONNX Runtime describes them."""

import re
from dataclasses import dataclass

from .._metadata import Metadata
from .._session import TensorInfo

# The compiler calls axis 0 of `x` "x[0]" if the model gives it no name.
_INVENTED_NAME = re.compile(r"\[\d+\]")


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def node_arg(info: TensorInfo) -> NodeArg:
    shape = [
        None if isinstance(size, str) and _INVENTED_NAME.search(size) else size
        for size in info.shape
    ]
    return NodeArg(info.name, info.type, shape)


def model_metadata(metadata: Metadata) -> ModelMetadata:
    return ModelMetadata(
        producer_name=metadata.producer_name,
        graph_name=metadata.graph_name,
        domain=metadata.domain,
        description=metadata.description,
        graph_description=metadata.graph_description,
        version=metadata.version,
        custom_metadata_map=metadata.properties,
    )
