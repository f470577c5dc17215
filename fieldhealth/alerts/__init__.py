"""Channels, and the delivery of the alerts that scans have queued."""

from fieldhealth.alerts.channels import Channel, Channels
from fieldhealth.alerts.dispatcher import AlertDispatcher
