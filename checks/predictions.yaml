# A model's log, with labels that come within two days: its quality by version, and the drift of its inputs.
tables:
  predictions:
    source: data/predictions.parquet
    timestamp: predicted_at
    schedule: daily
    profile:
      type: inference
      problem: classification
      prediction: will_churn
      probability: churn_chance
      label: churned
      model_id: model_version
      slices: ["age >= 65"]
      exclude: [customer_id]
    monitors:
      - {test: metric, metric: roc_auc_score, min: 0.7, group_by: model_version, delay: 2d}
      - {test: drift, column: churn_chance, metric: population_stability_index, max: 0.2}
      - {test: drift, column: plan, auto: true}
