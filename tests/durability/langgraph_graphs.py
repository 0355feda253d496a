"""The same graphs, built with LangGraph."""

from graphs import build

steps, slow, approval, one_node, nested, flood = build("langgraph")
