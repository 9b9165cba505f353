"""A topology for people to read: in the layout of Java's `Topology.describe()`, or as a Mermaid flowchart."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tailrace.processors.sink import Sink
from tailrace.processors.source import Source
from tailrace.topology.graph import Graph, Node, reach
from tailrace.topology.structure import Structure


def as_text(graph: Graph) -> str:
    structure = Structure(graph)
    groups = structure.groups()
    lines = []
    for number, group in enumerate(groups):
        lines.append(f"  Sub-topology: {number}")
        # Java lists first the nodes that have the most after them.
        sizes = {node: _size(node, structure) for node in group}
        for node in sorted(group, key=lambda node: (-sizes[node], node.name)):
            lines += _node_lines(node, structure.children[node])
        lines.append("")
    for number, (store, topic) in enumerate(graph.global_topics.items(), start=len(groups)):
        lines += [
            f"  Sub-topology: {number} for global store (will not generate tasks)",
            f"    Source: {store}-source (topics: [{topic}])",
            f"      --> {store}",
            f"    Processor: {store} (stores: [{store}])",
            "      --> none",
            f"      <-- {store}-source",
        ]
    return "Topologies:\n " + "".join(f"{line}\n" for line in lines)


def _size(node: Node, structure: Structure) -> int:
    return len(reach([node], structure.children.__getitem__))


def _node_lines(node: Node, children: list[Node]) -> Iterator[str]:
    operator = node.operator
    if isinstance(operator, Source):
        topics = operator.pattern.pattern if operator.pattern else f"[{', '.join(operator.topics)}]"
        yield f"    Source: {node.name} (topics: {topics})"
    elif isinstance(operator, Sink):
        target = (
            f"topic: {operator.topic}" if isinstance(operator.topic, str) else f"extractor class: {_router(operator)}"
        )
        yield f"    Sink: {node.name} ({target})"
    else:
        yield f"    Processor: {node.name} (stores: [{', '.join(node.stores)}])"
    if not isinstance(operator, Sink):
        yield f"      --> {_names(children)}"
    if not isinstance(operator, Source):
        yield f"      <-- {_names(node.parents)}"


def _names(nodes: Iterable[Node]) -> str:
    return ", ".join(node.name for node in nodes) or "none"


def _router(sink: Sink) -> str:
    return str(getattr(sink.topic, "__qualname__", type(sink.topic).__name__))


def as_mermaid(graph: Graph) -> str:
    ids: dict[tuple[str, str], str] = {}
    lines = ["flowchart TD"]

    def box(kind: str, name: str, indent: str = "  ") -> str:
        if (kind, name) not in ids:
            ids[kind, name] = f"{kind}{len(ids)}"
            label = '"' + "".join(c if c.isalnum() or c in " ._-" else f"#{ord(c)};" for c in name) + '"'
            shape = {"topic": f"[/{label}/]", "store": f"[({label})]", "step": f"({label})"}[kind]
            lines.append(f"{indent}{ids[kind, name]}{shape}")
        return ids[kind, name]

    structure = Structure(graph)
    for number, group in enumerate(structure.groups()):
        lines.append(f'  subgraph sub{number}["Sub-topology {number}"]')
        for node in group:
            box("step", node.name, "    ")
            for store in structure.local_stores(node):
                box("store", store, "    ")
        lines.append("  end")
    edges = [f"{box('topic', topic)} --> {box('store', store)}" for store, topic in graph.global_topics.items()]
    for node in graph.nodes.values():
        step, operator = box("step", node.name), node.operator
        edges += [f"{box('step', parent.name)} --> {step}" for parent in node.parents]
        edges += [f"{step} -.- {box('store', store)}" for store in node.stores]
        edges += [f"{step} --> {box('topic', str(sink.topic))}" for sink in node.side_sinks]
        if isinstance(operator, Source):
            topics = [operator.pattern.pattern] if operator.pattern else operator.topics
            edges += [f"{box('topic', topic)} --> {step}" for topic in topics]
        elif isinstance(operator, Sink):
            target = operator.topic if isinstance(operator.topic, str) else f"chosen by {_router(operator)}"
            edges.append(f"{step} --> {box('topic', target)}")
    return "".join(f"{line}\n" for line in [*lines, *(f"  {edge}" for edge in edges)])
