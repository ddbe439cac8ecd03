"""Prediction from tables with missing values, without imputation."""
