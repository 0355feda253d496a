"""Work that no request is waiting for: crons, webhooks and expiry. Every process does it, and any one is enough."""

from functools import partial

from stepwell.runs.assistants import Assistants
from stepwell.runs.crons import Crons
from stepwell.runs.dispatch import Dispatcher, Handler
from stepwell.runs.expiry import Sweeper
from stepwell.runs.runs import Runs
from stepwell.runs.services import Services
from stepwell.runs.tasks import Tasks
from stepwell.runs.threads import Threads
from stepwell.runs.webhooks import Webhooks

ROUND_SECONDS = 15
"""Well within how far ahead crons and webhooks look, so that each has its timer before it is due."""


class Chores:
    def __init__(
        self, services: Services, dispatcher: Dispatcher, assistants: Assistants, threads: Threads, runs: Runs
    ) -> None:
        self._services = services
        self.crons = Crons(services, dispatcher, assistants, runs)
        self.webhooks, self.sweeper = Webhooks(services, dispatcher), Sweeper(services)
        self.handlers: dict[str, Handler] = {"cron": self.crons.fire, "webhook": self.webhooks.deliver}
        """By the kind of job."""

    def start(self, tasks: Tasks) -> None:
        ttl = self._services.project.checkpointer.ttl
        tasks.repeat(self.crons.remind, ROUND_SECONDS)
        tasks.repeat(self.webhooks.remind, ROUND_SECONDS)
        tasks.repeat(partial(self.sweeper.threads, temporary=True), ROUND_SECONDS)
        tasks.repeat(partial(self.sweeper.threads, temporary=False), ttl.sweep_interval_minutes * 60)
        tasks.repeat(self.sweeper.events, min(ROUND_SECONDS, self._services.settings.event_ttl_seconds))
