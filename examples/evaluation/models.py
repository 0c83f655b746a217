"""Models for `medledger evaluate`: scikit-learn's classifiers, and one adapter."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
forest = RandomForestClassifier()
boosting = GradientBoostingClassifier()
tree = DecisionTreeClassifier(min_samples_leaf=3)
small_net = MLPClassifier([12], solver="lbfgs", max_iter=1000)
large_net = MLPClassifier([128], solver="lbfgs", alpha=0.3, tol=1e-3, max_iter=2000)
# It fails on two classes of five labels each, which hold too few neighbours.
neighbours = KNeighborsClassifier(15)


class Centroids:
    """The nearest class mean."""

    def fit(self, x_train, y_train, x_val, y_val, n_classes):
        x = x_train.reshape(len(x_train), -1)
        self.scale = x.var(axis=0) + 1e-3
        self.means = np.stack([x[y_train == one].mean(axis=0) for one in range(n_classes)])
        return self

    def predict_proba(self, x):
        distances = cdist(x.reshape(len(x), -1), self.means, "seuclidean", V=self.scale)
        return softmax(-(distances**2) / 2, axis=1)

    def describe(self):
        return {"family": "nearest centroid", "device": "cpu", "augmentation": False}
