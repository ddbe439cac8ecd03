"""Fitted models: blending and calibration, scikit-learn estimators, saving, evaluation and explanation."""
