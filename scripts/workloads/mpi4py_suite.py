"""Runs mpi4py's tests in one rank, and writes each one's outcome to outcomes.RANK as it comes.

Usage: mpi4py_suite.py TEST_FOLDER [ARGUMENTS OF ITS main.py]
"""

import importlib
import sys
import unittest

from mpi4py import MPI


class Result(unittest.TextTestResult):
    def startTest(self, test: unittest.TestCase) -> None:
        self._before = self._counts()
        super().startTest(test)

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        outcome = next(
            (name for name, count in self._counts().items() if count > self._before[name]), "passed"
        )
        with open(f"outcomes.{MPI.COMM_WORLD.rank}", "a", encoding="utf-8") as file:
            print(test.id(), outcome, file=file)

    def _counts(self) -> dict[str, int]:
        return {"error": len(self.errors), "failed": len(self.failures), "skipped": len(self.skipped)}


sys.path.insert(0, sys.argv.pop(1))
runner = unittest.TextTestRunner(resultclass=Result)
importlib.import_module("main").main(module=None, testRunner=runner)
