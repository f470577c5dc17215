name: shop
version: "1.0"
profile: shop
packages-install-path: packages
flags:
  send_anonymous_usage_stats: false
vars:
  largest_amount: 500
models:
  shop:
    staging: {+materialized: view, +tags: staging}
    marts: {+materialized: table, +schema: marts}
