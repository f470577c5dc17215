# The demo's monitors: the field tests, on a table of orders. Copy it and change the source and the columns.
tables:
  orders:
    source: data/orders.parquet
    timestamp: created_at
    schedule: daily
    key: order_id
    profile: {type: time_series, exclude: [order_id, email, payment_id]}
    monitors:
      - {test: unique, column: order_id, level: critical}
      - {test: uuid, column: payment_id}
      - {test: null, column: email, max: 5%, group_by: region}
      - {test: email, column: email, max: 1%}
      - {test: regex, column: sku, pattern: 'SKU-\d{5}'}
      - {test: string_length, column: city, min: 2, max: 40}
      - {test: average, column: amount, min: 20, max: 80, group_by: region}
      - {test: min, column: amount, min: 0}
      - {test: max, column: quantity, max: 20}
      - {test: cardinality, column: status}
      - {test: volume, auto: true}
