"""Tool-calling agents, built as ordinary graphs."""

from stepwell.agents.factory import create_agent
from stepwell.agents.state import AgentState

__all__ = ["AgentState", "create_agent"]
