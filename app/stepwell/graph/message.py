"""State that holds a conversation."""

from typing import Annotated

from langchain_core.messages import AnyMessage
from typing_extensions import TypedDict  # The kind that LangGraph's users have. The two kinds do not mix.

from stepwell.channels.messages import REMOVE_ALL_MESSAGES, add_messages, input_message_id

__all__ = ["REMOVE_ALL_MESSAGES", "MessagesState", "add_messages", "input_message_id"]


class MessagesState(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]
