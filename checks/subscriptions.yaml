# Table-level tests, on a table of subscriptions and the customers that it refers to. Change the sources and the columns.
tables:
  customers:
    source: data/customers.csv
    monitors:
      - {test: schema}
      - {test: unique, column: id, level: critical}

  subscriptions:
    source: data/subscriptions.parquet
    timestamp: started_at
    schedule: {every: 1d, at: "06:00"}
    key: id
    monitors:
      - {test: freshness, column: started_at, max: 12h, level: critical}
      - {test: values, column: plan, allowed: [free, team, business]}
      - {test: reference, column: customer_id, to: customers.id}
      - name: ends before it starts
        test: custom_sql
        sql: SELECT * FROM subscriptions WHERE ends_at < started_at
