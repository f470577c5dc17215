with refunded as (select order_id from {{ source('raw', 'refunds') }})
select id from {{ ref('orders') }} where status = 'lost' and id not in (select order_id from refunded)
