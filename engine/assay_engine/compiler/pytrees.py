"""Maps over and flattens nested lists, tuples and dicts, such as an operator's arguments."""

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], kind: type, tree: Any) -> Any:
    """The same tree, with `function` applied to each leaf of type `kind`."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, kind, each) for each in tree]
        return items if isinstance(tree, list) else tuple(items)
    return {key: map_leaves(function, kind, each) for key, each in tree.items()} if isinstance(tree, dict) else tree


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, list | tuple | dict):
        return [leaf for each in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(each)]
    return [tree]
