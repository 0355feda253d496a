"""The HTTP API. The only package that knows statuses and headers."""

from stepwell.api.app import create_app

__all__ = ["create_app"]
