{{ config(severity='warn') }}
-- Refunds have a table of their own.
select * from {{ ref('orders') }} where amount < 0
