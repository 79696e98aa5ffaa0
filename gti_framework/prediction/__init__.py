"""Application of a fitted graph to new rows: imputation, forecasts, anomalies, samples and effects."""
