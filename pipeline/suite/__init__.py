"""The suite file: `model` is what it may say, and `load` turns it into self-contained cases."""

from pipeline.suite.load import load_suite
from pipeline.suite.model import Case, Environment, Executor, Suite, seconds

__all__ = ["Case", "Environment", "Executor", "Suite", "load_suite", "seconds"]
