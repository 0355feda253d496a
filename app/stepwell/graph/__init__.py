"""Build a graph of functions over a shared state, and compile it."""

from stepwell.constants import END, START
from stepwell.graph.message import MessagesState, add_messages
from stepwell.graph.state import StateGraph

__all__ = ["END", "START", "MessagesState", "StateGraph", "add_messages"]
