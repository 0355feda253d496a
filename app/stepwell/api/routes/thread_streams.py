"""Streams."""

from stepwell.api.routing import router

routes = router("Streams")
