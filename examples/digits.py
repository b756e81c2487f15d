"""The demo: handwritten digits that ship with scikit-learn, from raw pixels to test accuracy."""

import time

import jax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jmlp
from jmlp import heads


def main():
    x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    model = jmlp.mlp(64, [128, 64], heads.Categorical(10), dropout=0.1)
    print(model)

    began = time.perf_counter()
    result = jmlp.fit(jax.random.key(0), model, x, y)
    seconds = time.perf_counter() - began

    accuracy = (jmlp.predict(result.params, model, x_test) == y_test).mean()
    print(f"Test accuracy {accuracy:.1%}, trained in {seconds:.1f} s with compilation")
    return accuracy


if __name__ == "__main__":
    main()
