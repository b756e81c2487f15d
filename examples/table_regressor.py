"""Two ReLU layers with He weights, Adam and dropout: batch 1024 and 5 epochs on a real table."""

import argparse

import jax
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

import jmlp
from jmlp import heads, plot


def main(path):
    table = pd.read_csv(path).dropna()
    x, y = pd.get_dummies(table.iloc[:, :-1]), table.iloc[:, -1]
    x, x_test, y, y_test = train_test_split(x, y, random_state=0)

    model = jmlp.mlp(x.shape[1], [256, 128], heads.Mean(), dropout=0.2, init="he_normal")
    options = {"optimizer": "adam", "batch_size": 1024, "epochs": 5, "validation": 0.1}
    result = jmlp.fit(jax.random.key(0), model, x, y, **options)
    print(f"Test R² {r2_score(y_test, jmlp.predict(result.params, model, x_test)):.3f}")

    _, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    plot.learning_curves(result, ax=left)
    plot.predictions(result.params, model, x_test[:1000], y_test[:1000], ax=right)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="a CSV file whose last column is the target")
    main(parser.parse_args().path)
    plt.savefig("table_regressor.png")
