"""A project: tables and their monitors, from a YAML file."""

from fieldhealth.project.project import Project
from fieldhealth.project.reloading import ReloadingProject
from fieldhealth.project.schema import json_schema
