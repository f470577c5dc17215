"""`fieldhealth init` and `fieldhealth watch`: look at some tables, and write a first project file for them."""

from fieldhealth.onboarding.dbt_folder import init_dbt, is_dbt_folder
from fieldhealth.onboarding.watching import Watched, watch
from fieldhealth.onboarding.writing import Request, command_for, init
