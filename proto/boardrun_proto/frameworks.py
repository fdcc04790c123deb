"""The runtimes in which an agent can run a model's own file, as a yardstick for its module."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Framework:
    package: str  # as Python imports it, which is also its name in the protocol
    distribution: str  # as pip installs it, which is also its name among a result's versions
    oldest: str  # of the releases that will do
    title: str


FRAMEWORKS = {
    each.package: each
    for each in (
        Framework("onnxruntime", "onnxruntime", "1.20", "onnxruntime"),
        Framework("ai_edge_litert", "ai-edge-litert", "2", "LiteRT"),
    )
}
