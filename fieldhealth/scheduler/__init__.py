"""Scan each table when a window is due."""

from fieldhealth.scheduler.service import Scheduler
