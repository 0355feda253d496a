"""Finding a chat model by name, and what it can do."""

from langchain_core.language_models import BaseChatModel


def resolve_model(model: str | BaseChatModel) -> BaseChatModel:
    """Turn `"provider:model"` into a chat model. A model is returned as it is."""
    if not isinstance(model, str):
        return model
    try:
        from langchain.chat_models import init_chat_model
    except ImportError as error:
        raise ImportError(
            f"To name a model by a string such as {model!r}, install `langchain` and the provider's package, "
            "for example `pip install langchain langchain-openai`. Or pass a chat model object."
        ) from error
    return init_chat_model(model)


def has_native_structured_output(model: BaseChatModel, *, with_tools: bool) -> bool:
    if not (getattr(model, "profile", None) or {}).get("structured_output"):
        return False
    name = str(getattr(model, "model_name", None) or getattr(model, "model", ""))
    # Before version 3, Gemini can follow a schema or call tools, but not both in one request.
    return not (with_tools and ("gemini-1" in name or "gemini-2" in name))


def needs_strict_tools(model: BaseChatModel) -> bool:
    """OpenAI's chat completions client refuses a response schema beside tools that are not strict."""
    is_openai = any(base.__name__ == "BaseChatOpenAI" for base in type(model).__mro__)
    return is_openai and not getattr(model, "use_responses_api", False)
