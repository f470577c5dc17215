"""The local web page: a thin layer over `Project`."""

from fieldhealth.web.server import Server
