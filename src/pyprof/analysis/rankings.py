"""A bundle's profiles, with what ranks their functions and lines. Each part is built when first needed."""

from functools import cached_property

from pyprof.analysis.functions import FunctionTree
from pyprof.analysis.lines import Lines
from pyprof.analysis.profile import Profiles


class Rankings(Profiles):
    @cached_property
    def functions(self) -> FunctionTree:
        return FunctionTree(self.call_tree())

    @cached_property
    def lines(self) -> Lines:
        return Lines(self.call_tree(), self._bundle.sources)
