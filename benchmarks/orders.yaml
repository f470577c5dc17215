# The 22 monitors of the reference workload. speed.py fills in the substitutions for each case.
tables:
  orders:
    source: ${SOURCE}
    group_by: ${GROUP_BY}
    timestamp: ${TIMESTAMP}
    schedule: ${SCHEDULE}
    monitors:
      - {test: null, column: order_id}
      - {test: unique, column: order_id, max: 1%}
      - {test: null, column: order_uuid}
      - {test: unique, column: order_uuid}
      - {test: uuid, column: order_uuid, max: 1%}
      - {test: null, column: customer_id, max: 1%}
      - {test: cardinality, column: customer_id}
      - {test: null, column: email, max: 5%}
      - {test: email, column: email, max: 5%}
      - {test: regex, column: sku, pattern: 'SKU-\d{5}', max: 1%}
      - {test: string_length, column: sku, min: 2, max: 20}
      - {test: regex, column: status, pattern: new|paid|shipped|returned|cancelled}
      - {test: cardinality, column: status}
      - {test: null, column: city, max: 5%}
      - {test: string_length, column: city, min: 2, max: 20}
      - {test: null, column: amount, max: 1%}
      - {test: average, column: amount, min: 0}
      - {test: min, column: amount, min: 0}
      - {test: max, column: amount, min: 0}
      - {test: average, column: quantity, min: 0}
      - {test: min, column: quantity, min: 0}
      - {test: max, column: quantity, min: 0}
