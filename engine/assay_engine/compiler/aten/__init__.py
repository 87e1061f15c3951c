"""Rules that write ATen operators in primitives. Importing a module here registers its rules."""

from assay_engine.compiler.aten import elementwise, indexing, random, reducing, views, windows
from assay_engine.compiler.aten.rules import RULES, OperatorCall, Rule

__all__ = ["RULES", "OperatorCall", "Rule", "elementwise", "indexing", "random", "reducing", "views", "windows"]
