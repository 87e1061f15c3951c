"""Runs a function of graph values on arrays, for tests of the compiler."""

from assay_engine.compiler.graph import Graph
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import specs_of


def compiled(function, *arrays):
    """The program that applies `function`, which returns a list of values, to one input bundle."""
    graph = Graph(inputs=(specs_of(arrays),))
    return graph.finish([function(*graph.inputs[0])])


def computed(function, *arrays):
    """The interpreter's result for a function that returns one value."""
    ((result,),) = ReferenceBackend().run(compiled(lambda *values: [function(*values)], *arrays), [], [arrays])
    return result
