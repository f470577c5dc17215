groups:
  - {name: finance, owner: {name: finance-team}}

models:
  - name: real_orders
    columns:
      - {name: id, data_tests: [unique, not_null]}

  - name: customers
    description: "One row for each customer.\n\nIt is rebuilt every night."
    config: {meta: {owner: crm}, tags: [pii]}
    columns:
      - {name: id, data_tests: [unique, not_null]}
      - name: email
        data_tests:
          - unique: {config: {severity: warn, tags: [nightly]}}
          - not_null
          - not_null: {name: few_without_email, config: {error_if: ">2"}}
          - not_null: {name: at_most_two_without_email, config: {error_if: ">=3", warn_if: ">2"}}
          - not_null: {name: warned_of_many_only, config: {severity: warn, warn_if: ">5", error_if: ">0"}}
          - not_null: {name: exactly_two_without_email, config: {error_if: "!= 2", warn_if: "!= 2"}}
          - not_null: {name: limited_to_one, config: {limit: 1, error_if: ">1"}}
          - not_null: {name: email_of_the_first, config: {where: "id = 1"}}
          - not_null: {name: email_of_nobody, config: {where: "id = 100"}}
      - name: country
        data_tests:
          - accepted_values: {arguments: {values: [DE, FR]}}
          - relationships: {arguments: {to: "ref('countries')", field: code}}
      - name: Is Active
        quote: true
        data_tests:
          - not_null
          - accepted_values: {arguments: {values: [true, false]}}
    data_tests:
      - relationships: {name: known_in_any_case, arguments: {column_name: upper(country), to: "ref('countries')", field: code}}
      - unique: {name: unique_id_and_email, arguments: {column_name: "id || email"}}

  - name: orders
    config: {group: finance}
    columns:
      - name: id
        data_tests:
          - unique
          - unique: {name: one_id_may_repeat, config: {error_if: ">1"}}
          - unique: {name: repeated_rows, config: {fail_calc: "coalesce(sum(n_records), 0)", error_if: ">2"}}
          - unique: {name: unique_while_paid, config: {where: "status = 'paid'"}}
      - name: status
        data_tests:
          - accepted_values: {arguments: {values: [new, paid]}}
          - accepted_values: {name: one_unknown_status, arguments: {values: [new, paid]}, config: {error_if: ">1"}}
          - accepted_values: {name: any_status, arguments: {values: [new, paid, lost]}}
      - name: day
        data_tests:
          - accepted_values: {arguments: {values: ["2026-03-01", "2026-03-02", "2026-03-03"]}}
      - name: customer_id
        data_tests:
          - relationships: {arguments: {to: "ref('customers')", field: id}}
          - relationships: {name: few_orphans, arguments: {to: "ref('customers')", field: id}, config: {error_if: ">3"}}
          - accepted_values: {arguments: {values: [1, 2, 4], quote: false}}
      - name: follows
        data_tests:
          - relationships: {arguments: {to: "ref('orders')", field: id}}
          - relationships: {name: follows_an_order_outside_the_filter, arguments: {to: "ref('orders')", field: id}, config: {where: "id = 4"}}
      - name: amount
        data_tests:
          - at_most: {arguments: {limit_value: 1000}}
          - at_most: {name: at_most_a_variable, arguments: {limit_value: "{{ var('largest_amount') }}"}}
          - dbt_utils.expression_is_true: {arguments: {expression: "> 0"}}
    data_tests:
      - dbt_utils.equal_rowcount: {name: as_many_as_staged, arguments: {compare_model: "ref('stg_orders')"}}
      - dbt_utils.equal_rowcount: {name: about_as_many_as_customers, arguments: {compare_model: "ref('customers')"}, config: {error_if: ">2"}}

  - name: revenue
    latest_version: 2
    columns:
      - {name: day, data_tests: [unique]}
    versions: [{v: 1}, {v: 2}]
