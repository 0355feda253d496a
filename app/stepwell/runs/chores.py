"""Work that no request is waiting for: crons, webhooks and expiry."""

from stepwell.runs.assistants import Assistants
from stepwell.runs.dispatch import Dispatcher, Handler
from stepwell.runs.runs import Runs
from stepwell.runs.services import Services
from stepwell.runs.tasks import Tasks
from stepwell.runs.threads import Threads


class Chores:
    def __init__(
        self, services: Services, dispatcher: Dispatcher, assistants: Assistants, threads: Threads, runs: Runs
    ) -> None:
        self.handlers: dict[str, Handler] = {}
        """By the kind of job."""

    def start(self, tasks: Tasks) -> None:
        pass
