{{ config(alias='fct_orders') }}
select * from {{ ref('real_orders') }}
