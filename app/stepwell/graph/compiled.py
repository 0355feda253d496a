"""A compiled `StateGraph`: a runnable graph that can also describe itself."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.graph import Graph
from pydantic import BaseModel

from stepwell.engine.pregel import Pregel
from stepwell.graph.drawing import draw
from stepwell.graph.jsonschema import as_model, json_schema
lazy from stepwell.graph.state import StateGraph


class CompiledStateGraph[StateT = Any, ContextT = None, InputT = StateT, OutputT = StateT](
    Pregel[StateT, ContextT, InputT, OutputT]
):
    builder: StateGraph[StateT, ContextT, InputT, OutputT]
    shape: StateGraph[StateT, ContextT, InputT, OutputT]
    """The builder as it was when compiled. It may have been added to since."""

    @property
    def context_schema(self) -> type[ContextT] | None:
        return self.builder.context_schema

    @property
    def channels(self) -> dict[str, Any]:
        return self.program.layout.channels

    @property
    def InputType(self) -> Any:
        return self.builder.input_schema

    @property
    def OutputType(self) -> Any:
        return self.builder.output_schema

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return as_model(self.InputType, self.get_name("Input"))

    def get_output_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return as_model(self.OutputType, self.get_name("Output"))

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return json_schema(self.InputType)

    def get_output_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return json_schema(self.OutputType)

    def get_state_jsonschema(self) -> dict[str, Any]:
        return json_schema(self.builder.state_schema)

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        return None if self.context_schema is None else json_schema(self.context_schema)

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        """The nodes and edges, for drawing. `xray` opens subgraphs: all of them, or to that depth."""
        return draw(self, xray)

    async def aget_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        return draw(self, xray)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/markdown": f"```mermaid\n{self.get_graph().draw_mermaid()}```"}
