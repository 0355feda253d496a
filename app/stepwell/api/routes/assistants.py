"""Assistants."""

from stepwell.api.routing import router

routes = router("Assistants")
