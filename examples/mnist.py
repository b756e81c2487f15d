"""784-300-100-10 on MNIST's raw pixels, with nothing set but the number of epochs."""

import argparse
import time

import jax
import numpy as np

import jmlp
from jmlp import heads


def main(path, epochs=2):
    data = np.load(path)
    x, x_test = data["x_train"].reshape(-1, 784), data["x_test"].reshape(-1, 784)
    model = jmlp.mlp(784, [300, 100], heads.Categorical(10))

    began = time.perf_counter()
    result = jmlp.fit(jax.random.key(0), model, x, data["y_train"], epochs=epochs)
    seconds = time.perf_counter() - began

    accuracy = (jmlp.predict(result.params, model, x_test) == data["y_test"]).mean()
    print(f"Test accuracy {accuracy:.2%}, trained in {seconds:.1f} s with compilation")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="mnist.npz, in Keras's layout")
    parser.add_argument("--epochs", type=int, default=2)
    main(**vars(parser.parse_args()))
