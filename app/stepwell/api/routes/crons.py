"""Crons."""

from stepwell.api.routing import router

routes = router("Crons")
