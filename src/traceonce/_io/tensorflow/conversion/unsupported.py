"""Finds the ops and dtypes that keep a subgraph from running, without running it."""

from __future__ import annotations

from collections.abc import Iterator

from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.registry import CONVERTERS
from traceonce._io.tensorflow.format.graphs import OpAttributes, Operation, Subgraph

REFUSED = {
    "runs Python code": "EagerPyFunc PyFunc PyFuncStateless",
    "touches files": """CSVDataset CSVDatasetV2 CacheDataset CacheDatasetV2 CreateSummaryFileWriter
        DebugIdentity DebugIdentityV2 DebugIdentityV3 FixedLengthRecordDataset
        FixedLengthRecordDatasetV2 FixedLengthRecordReaderV2 ImmutableConst LoadDataset
        MatchingFiles MergeV2Checkpoints ReadFile Restore RestoreSlice RestoreV2 Save SaveDataset
        SaveDatasetV2 SaveSlices SaveV2 TFRecordDataset TFRecordDatasetV2 TFRecordReaderV2
        TextLineDataset TextLineReaderV2 WholeFileReaderV2 WriteFile""",
}
_REASONS = {op: reason for reason, ops in REFUSED.items() for op in ops.split()}


def reachable_ops(body: Subgraph) -> Iterator[Operation]:
    """The nodes that a body may run, with those of the bodies that it calls."""
    seen, pending = {body}, [body]
    while pending:
        for node in pending.pop().schedule:
            yield node
            callees = [each for each in _callees(node) if each not in seen]
            seen.update(callees)
            pending += callees


def _callees(node: Operation) -> Iterator[Subgraph]:
    for name in ("f", "then_branch", "else_branch", "cond", "body"):
        if isinstance(callee := node.attributes.get(name), Subgraph):
            yield callee
    yield from node.attributes.get("branches", ())


def has_effects(body: Subgraph) -> bool:
    return any(CONVERTERS[node.op].has_effect for node in reachable_ops(body))


def unsupported_in(body: Subgraph) -> list[str]:
    """Each op or dtype in a body that is unsupported or refused, in words."""
    found = set()
    try:
        for node in reachable_ops(body):
            if node.op in _REASONS:
                found.add(f"{node.op} (refused: it {_REASONS[node.op]})")
            elif node.op not in CONVERTERS:
                found.add(node.op)
            elif isinstance(node.attributes, OpAttributes):
                found.update(f"{name} values" for name in node.attributes.foreign_dtypes())
    except LoadError as error:
        found.add(f"a graph that cannot be read ({error})")
    return sorted(found)
