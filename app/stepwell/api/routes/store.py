"""Store."""

from stepwell.api.routing import router

routes = router("Store")
