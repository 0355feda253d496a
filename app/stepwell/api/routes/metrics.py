"""Metrics. Unlike the other system routes, these need credentials when auth is on."""

from fastapi import Response
from fastapi.responses import PlainTextResponse

from stepwell.api.routing import Call, router
from stepwell.runs import metrics

routes = router("System")


@routes.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(call: Call) -> Response:
    """In Prometheus's text format."""
    await call.server.database.read(metrics.measure_queue)
    metrics.STREAMS.set(call.server.hub.open_streams)
    return PlainTextResponse(metrics.render())
