select day, status, sum(amount) as total from {{ ref('orders') }} group by all
