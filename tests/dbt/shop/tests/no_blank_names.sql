{% for column in ['code', 'name'] %}
select * from {{ ref('countries') }} where {{ column }} = '' {{ 'union all' if not loop.last }}
{% endfor %}
