"""The class of a loaded SavedModel. It lies apart so that a pickle of one needs no protobuf."""

from __future__ import annotations

from traceonce._io.tonce.restored import RestoredModule
from traceonce._state.variable import Variable


class TensorFlowModule(RestoredModule):
    """The root of a SavedModel, or an object in it that is no container."""

    @property
    def variables(self) -> list[Variable]:
        """Keras's own list if there is one, which leaves out the optimiser's and the metrics'."""
        saved = vars(self).get("variables")
        return list(saved) if isinstance(saved, list) else super().variables
