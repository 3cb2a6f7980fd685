"""Layers that exporters write as several nodes, some of which cnnrs has no layer for.

Each pattern is shown every node in turn. It notes what part of it the node's output could be, and
returns a variable at the node that completes it. The layers made for the parts are then never read.
"""

from __future__ import annotations

from typing import Any, Protocol

from cnnrs.interop.operators.call import Call
from cnnrs.interop.symbolic import Variable


class Pattern(Protocol):
    def match(self, node: Any, call: Call) -> Variable | None:
        """Take note of a node, whose inputs may have been refused."""
