{# The first query has the name of a model that the second one reads. #}
with orders as (select sum(total) as total from {{ ref('revenue', v=1) }}),
expected as (select sum(fct_orders.amount) as total from {{ ref('orders') }})
select * from orders, expected where orders.total <> expected.total
