select day, sum(amount) as total from {{ ref('orders') }} group by day
