"""Maps a compiler's layers back to the nodes that they came from."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import onnx

from optimizer.analysis.forecast.deployment import Added, Deployment, Figures
from optimizer.engine.trace import Snapshot
from optimizer.export.schedule import written_order
from optimizer.ir.graph import Node, present
from optimizer.targets.compiled import CPU, Layer

_TAG = re.compile(r"passlens(\d+)node")


class Lineage:
    """Renames each written node to a tag that survives a compiler's prefixes and suffixes."""

    def __init__(self, snapshot: Snapshot, written: onnx.GraphProto) -> None:
        self.inputs = snapshot.nodes
        self.nodes = [node for node in written_order(snapshot) if node.scope.owner is None]
        self.makers: dict[str, Node] = {}
        for place, (node, proto) in enumerate(zip(self.nodes, written.node, strict=True)):
            proto.name = f"passlens{place}node"
            self.makers.update(dict.fromkeys(filter(None, proto.output), node))

    def untagged(self, text: str) -> str:
        return _TAG.sub(lambda tag: self.nodes[int(tag[1])].label, text)

    def _tagged(self, layer: Layer) -> list[Node]:
        return [self.nodes[int(place)] for name in layer.names for place in _TAG.findall(name)]

    def _sources(self, layer: Layer) -> list[Node]:
        """A layer that the compiler made is named after a tensor."""
        prefixes = (name[:end] for name in (*layer.outputs, *layer.names) for end in range(len(name), 0, -1))
        return self._tagged(layer) or [self.makers[each] for each in prefixes if each in self.makers][:1]

    def deployment(self, layers: Sequence[Layer], forecast: Deployment) -> Deployment:
        """Only the reasons come from the forecast, since a compiler often says no more than "failed"."""
        on_cpu = [layer for layer in layers if layer.piece == CPU]
        transposes = [layer for layer in layers if layer.op == "Transpose"]
        pieces = max((layer.piece for layer in layers), default=0)
        moved = sum(layer.written for layer in transposes)
        found = Deployment(Figures(len(on_cpu), pieces, len(transposes), moved))
        found.cancelled = {node for node in self.nodes if node.op == "Transpose"}
        readers = {name: layer for layer in layers if layer.op != "Transpose" for name in layer.inputs}
        writers = {name: layer for layer in layers if layer.op != "Transpose" for name in layer.outputs}
        for layer in layers:
            sources = self._sources(layer)
            if layer.op == "Transpose":
                own = [node for node in sources if node in found.cancelled]
                found.cancelled.difference_update(own)
                if not own:
                    places = [(readers.get(name), True) for name in layer.outputs]
                    places += [(writers.get(name), False) for name in layer.inputs]
                    found.added += self._placed(layer, [*places, (layer, False)])
                    continue
            if layer.piece != CPU:
                found.pieces.update(dict.fromkeys(sources, layer.piece))
            elif sources:
                found.on_cpu.setdefault(sources[0], forecast.on_cpu.get(sources[0]) or self._reason(layer))
        self._spread(found, forecast)
        return found

    def _reason(self, layer: Layer) -> str:
        said = self.untagged(" ".join(layer.reason.split()))[:240].rstrip(".")
        return f'the compiler says "{said}"' if said else f"the compiler leaves its {layer.op} there"

    def _placed(self, transpose: Layer, places: Iterable[tuple[Layer | None, bool]]) -> list[Added]:
        found = ((node, side) for layer, side in places if layer for node in self._sources(layer))
        return [Added(node, is_before, transpose.written) for node, is_before in found][:1]

    def _spread(self, found: Deployment, forecast: Deployment) -> None:
        """Assigns each node that the compiler fused to a neighbour's piece. Folded nodes get none."""
        pieces = found.pieces
        loose = {*forecast.pieces, *forecast.on_cpu, *forecast.failures} - set(found.on_cpu)
        edges = [(v.producer, n) for n in self.nodes for v in present(self.inputs[n]) if v.producer]
        for known, node in (*edges, *((b, a) for a, b in reversed(edges))):
            if known in pieces and node in loose and known not in found.on_cpu:
                pieces.setdefault(node, pieces[known])
        for node in found.on_cpu:
            pieces.pop(node, None)
