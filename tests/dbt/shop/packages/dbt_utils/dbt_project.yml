name: dbt_utils
version: "1.0"
