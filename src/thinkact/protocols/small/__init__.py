"""`small`: the lines of `react`, with a grammar that leads a small model through each step.

Left to write freely, such a model calls whichever tool it has, on values that it makes up, and
goes on after it has finished. So the grammar begins each line, and what the model writes there
decides which moves are left. No rule here names a particular tool or parameter.
"""

from thinkact.protocols.small.dialect import SmallProtocol

__all__ = ["SmallProtocol"]
