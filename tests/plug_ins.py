"""What a user might plug into a study."""

import numpy as np
from sklearn.impute import SimpleImputer


def hide_highest(values, columns, rate, rng):
    hidden = np.zeros(values.shape, bool)
    hidden[:, columns] = values[:, columns] > np.nanquantile(values[:, columns], 1 - rate, axis=0)
    return hidden


def hide_wrongly(values, columns, rate, rng):
    return values


def widening_imputer():
    return SimpleImputer(add_indicator=True)
