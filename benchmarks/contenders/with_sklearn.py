"""scikit-learn's MLP. It has no dropout, so it does less work where a workload has some."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

from benchmarks.contenders.base import Contender
from benchmarks.workloads import LEARNING_RATE


class Sklearn(Contender):
    def _fit(self, x, y, seed, epochs):
        estimator = (MLPClassifier if self.w.classifies else MLPRegressor)(
            hidden_layer_sizes=self.w.sizes[1:-1],
            alpha=0,
            batch_size=min(len(x), self.w.batch),
            learning_rate_init=LEARNING_RATE,
            max_iter=epochs,
            n_iter_no_change=epochs,
            random_state=seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return estimator.fit(x, y.squeeze())

    def fit(self, x, y, seed):
        estimator = self._fit(x, y, seed, self.w.epochs)
        return estimator.predict_proba if self.w.classifies else estimator.predict

    def predict(self, weights):
        estimator = self._fit(*self.w._replace(rows=8).data(), seed=0, epochs=1)
        estimator.coefs_ = [np.copy(w) for w, _ in weights]
        estimator.intercepts_ = [np.copy(b) for _, b in weights]
        return estimator.predict
