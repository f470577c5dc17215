"""`fieldhealth init`: look at some tables, and write a first project file for them."""

from fieldhealth.onboarding.writing import init
