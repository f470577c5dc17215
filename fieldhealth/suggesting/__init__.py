"""`fieldhealth init`: look at some tables, and write a first project file for them."""

from fieldhealth.suggesting.writing import init
