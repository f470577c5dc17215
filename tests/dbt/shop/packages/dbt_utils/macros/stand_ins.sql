{# These stand in for two of the package's tests, to show how dbt writes a package's tests into the manifest. #}

{% test expression_is_true(model, expression, column_name='') %}
select * from {{ model }} where ({{ column_name }} {{ expression }}) is false
{% endtest %}

{% test equal_rowcount(model, compare_model) %}
{{ config(fail_calc='sum(diff_count)') }}
select abs(count(*) - (select count(*) from {{ compare_model }})) as diff_count from {{ model }}
{% endtest %}
