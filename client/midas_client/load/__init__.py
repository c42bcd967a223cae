"""The load harness behind `midas-load`. It starts processes, so call it under `if __name__ == "__main__"`."""

from midas_client.load.builtin import builtin_conversations
from midas_client.load.plan import Load, Targets
from midas_client.load.report import Report
from midas_client.load.runs import Search, measure, search

__all__ = ["Load", "Report", "Search", "Targets", "builtin_conversations", "measure", "search"]
