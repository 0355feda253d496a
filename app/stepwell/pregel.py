"""The type that every compiled graph has."""

from stepwell.engine.pregel import Pregel

__all__ = ["Pregel"]
