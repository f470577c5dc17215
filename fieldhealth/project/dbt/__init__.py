"""Make tables and monitors of a dbt project's manifest. dbt itself is not needed."""
