"""Ready-made parts for graphs that call tools."""

from stepwell.prebuilt.injection import InjectedState, InjectedStore, ToolRuntime
from stepwell.prebuilt.tool_node import ToolNode, tools_condition

__all__ = ["InjectedState", "InjectedStore", "ToolNode", "ToolRuntime", "tools_condition"]
