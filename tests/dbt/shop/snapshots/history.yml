snapshots:
  - name: customer_history
    relation: ref('customers')
    config: {schema: history, unique_key: id, strategy: check, check_cols: all}
    columns:
      - {name: dbt_scd_id, data_tests: [unique]}
      - {name: email, data_tests: [not_null]}
