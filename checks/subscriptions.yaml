# Table-level tests, on a table of subscriptions and the customers that it refers to. Change the sources and the columns.
tables:
  customers:
    source: data/customers.csv
    monitors:
      - {test: schema}
      - {test: unique, column: id, level: critical}
      - {test: compare, to: crm_customers, key: id}

  crm_customers:
    source: data/crm_customers.csv

  subscriptions:
    source: data/subscriptions.parquet
    timestamp: started_at
    schedule: {every: 1d, at: "06:00"}
    key: id
    monitors:
      - {test: freshness, column: started_at, max: 12h, level: critical}
      - {test: values, column: plan, allowed: [free, team, business]}
      - {test: reference, column: customer_id, to: customers.id}
      - {test: rule, name: ends after it starts, sql: ends_at >= started_at}
      - {test: sum, column: price, auto: true}
      - name: overlaps another
        test: custom_sql
        sql: |
          SELECT a.* FROM subscriptions AS a JOIN subscriptions AS b USING (customer_id)
          WHERE a.id > b.id AND a.started_at < b.ends_at AND b.started_at < a.ends_at
      - {test: watch}
