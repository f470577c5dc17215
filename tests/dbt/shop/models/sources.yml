sources:
  - name: raw
    config: {meta: {owner: ingest}}
    tables:
      - name: customers
        columns:
          - {name: id, data_tests: [unique, not_null]}
      - name: orders
        config:
          loaded_at_field: loaded_at
          freshness: {warn_after: {count: 1, period: day}, error_after: {count: 48, period: hour}}
        columns:
          - name: customer_id
            data_tests:
              - relationships: {arguments: {to: "source('raw', 'customers')", field: id}}
      - name: clicks
        config:
          loaded_at_field: seen_at
          freshness: {warn_after: {count: 180, period: minute}, error_after: {count: 1, period: day}}
      - name: app_clicks
        identifier: clicks
        config:
          loaded_at_field: seen_at
          freshness: {error_after: {count: 7, period: day}, filter: "channel = 'app'"}
      - name: cast_clicks
        identifier: clicks
        config:
          loaded_at_field: "seen_at - interval 1 hour"
          freshness: {warn_after: {count: 150, period: minute}, error_after: {count: 4, period: hour}}
      - name: queried_clicks
        identifier: clicks
        config:
          loaded_at_query: "select min(seen_at) from {{ this }}"
          freshness: {error_after: {count: 8, period: day}}
      - name: refunds
        config:
          loaded_at_field: loaded_at
          freshness: {error_after: {count: 1, period: day}}
        columns:
          - {name: order_id, data_tests: [unique, not_null]}
