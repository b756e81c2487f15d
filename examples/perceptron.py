"""Logic from threshold units, Rosenblatt's algorithm, Novikoff's bound, and the limit at XOR."""

import matplotlib.pyplot as plt
import numpy as np

from jmlp import perceptron, plot

BITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def main():
    gates = {
        "AND": perceptron.threshold_unit(BITS, [1, 1], 2),
        "OR": perceptron.threshold_unit(BITS, [1, 1], 1),
        "NOT": perceptron.threshold_unit([[0], [1]], [-1], 0),
    }
    for name, outputs in gates.items():
        print(name, outputs)

    x, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
    primal, dual = perceptron.fit(x, y), perceptron.fit_dual(x, y)
    print(f"w = {primal.w}, b = {primal.b} after {primal.updates} updates; alpha = {dual.alpha}")

    rng, counts = np.random.default_rng(0), []
    for _ in range(60):
        rows, w = rng.normal(size=(30, 2)), rng.normal(size=2)
        signs = np.sign(rows @ w)
        rows += rng.uniform(0.05, 1) * signs[:, None] * w  # opens a margin
        bound = perceptron.mistake_bound(w, 0, rows, signs)
        counts.append((float(bound), perceptron.fit(rows, signs).updates))

    xor = [0, 1, 1, 0]
    linear = perceptron.fit(BITS, xor)
    curved = perceptron.fit_dual(BITS, xor, kernel=lambda a, b: (a @ b.T + 1) ** 2)
    print(f"XOR converged: {linear.converged}; with a quadratic kernel: {curved.converged}")

    _, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    plot.regions(lambda grid: perceptron.predict(primal, grid), x, y, ax=left)
    left.set_title("Three rows, seven updates")
    middle.loglog(*np.transpose(counts), ".")
    middle.axline((1, 1), (10, 10), color="0.4")
    middle.set(xlabel="Novikoff's bound", ylabel="updates", title="Never above the bound")
    plot.regions(lambda grid: perceptron.predict(curved, grid), BITS, xor, ax=right)
    right.set_title("XOR needs a kernel")
    return gates, counts


if __name__ == "__main__":
    main()
    plt.savefig("perceptron.png")
