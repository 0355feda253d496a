"""Values as bytes, in the shape that savers written for LangGraph expect."""
