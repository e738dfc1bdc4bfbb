"""The archive's health in Prometheus's text format."""

from collections import Counter
from typing import get_args

import prometheus_client as prometheus

from cubeloom.archive.health import Health
from cubeloom.archive.monitor_settings import AlertName
from cubeloom.archive.survey import State

METRICS_FILE = "metrics.prom"


def registry_of(health: Health) -> prometheus.CollectorRegistry:
    """Each figure is named after its limit's setting. One that is not known yet is left out."""
    registry, survey = prometheus.CollectorRegistry(), health.survey

    def gauge(name: str, meaning: str, *labels: str) -> prometheus.Gauge:
        return prometheus.Gauge(
            name, meaning, ("archive", *labels), namespace="cubeloom", registry=registry
        )

    archive = survey.archive.location
    gauge("monitor_timestamp_seconds", "When the monitor last ran.").labels(archive).set(
        survey.time.timestamp()
    )
    limits = gauge("limit", "The limit of each alert's figure.", "alert")
    for figure in health.figures:
        limits.labels(archive, figure.check.name).set(figure.limit)
        if figure.value is not None:
            gauge(figure.check.setting, figure.meaning).labels(archive).set(figure.value)
    alerts = gauge("alerts", "Alerts that stand.", "alert")
    raised = Counter(alert.name for alert in health.alerts)
    for name in get_args(AlertName):
        alerts.labels(archive, name).set(raised[name])
    granules = gauge("granules", "Granules in each state.", "state")
    for state in get_args(State):
        granules.labels(archive, state).set(health.states[state])
    return registry
