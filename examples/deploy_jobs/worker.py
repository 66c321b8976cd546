"""The Celery worker. It shares only the store with the web process, and imports none of its tools."""

import os
import time

from celery import Celery
from redis import Redis

from toolwire import ANY_OWNER, Answer, Fail, ToolRegistry

STAGES = ("Building", "Testing", "Rolling out")
STAGE_SECONDS = float(os.environ.get("STAGE_SECONDS", "5"))

app = Celery("worker", broker=os.environ["REDIS_URL"])
redis = Redis.from_url(os.environ["REDIS_URL"])
jobs = ToolRegistry(store=os.environ["DATABASE_URL"])


class DeployError(Exception):
    """A failure whose message the model may read."""


def release_service(service: str, pending_id: str) -> int:
    """Simulate a deploy, one at a time for each service, and return its release number."""
    jobs.report_progress(pending_id, 0, len(STAGES), "Acquiring the deploy lock", owner=ANY_OWNER)
    with redis.lock(f"lock:{service}", timeout=600):
        for index, stage in enumerate(STAGES):
            jobs.report_progress(pending_id, index, len(STAGES), stage, owner=ANY_OWNER)
            time.sleep(STAGE_SECONDS)
            if (service, stage) == ("billing", "Testing"):
                raise DeployError("The tests of billing failed. Nothing was rolled out.")
        return redis.incr(f"release:{service}")


@app.task
def run_deploy(service: str, pending_id: str) -> None:
    # After any other exception, or if this process dies, the call stays pending and expires as "unknown".
    try:
        decision = Answer(f"Deployed release {release_service(service, pending_id)} of {service}.")
    except DeployError as error:
        decision = Fail(str(error))
    # With resume=False, the web process resumes the turn.
    jobs.settle(pending_id, decision, owner=ANY_OWNER, resume=False)
