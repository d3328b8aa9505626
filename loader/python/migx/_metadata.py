"""What a model says about itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metadata:
    """What a model says about itself. Whatever it leaves out is empty or zero."""

    producer_name: str
    """The tool that wrote the model."""
    producer_version: str
    domain: str
    version: int
    """The model's own version."""
    description: str
    graph_name: str
    graph_description: str
    properties: dict[str, str]
    """Such as a classifier's labels."""
