"""Property tests give the same verdict at every run, however busy the machine is."""

from hypothesis import HealthCheck, settings

seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
