import re

import pytest

from jobs import GuestJob


@pytest.fixture
def job(machines, request):
    """On the `machines` of the test's own module."""
    job = GuestJob(machines, re.sub(r"\W+", "-", request.node.name)[-60:].strip("-"))
    yield job
    job.close()


@pytest.fixture
def two_hosts(hosts):
    """It must come before `guest`, who would not see them otherwise."""
    return hosts.add(2)
