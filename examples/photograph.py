"""A photograph as a function from position to colour, fitted by sines (Sitzmann et al. 2020)."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

import jmlp
from jmlp import heads, layers

MODEL = jmlp.Model(2, [layers.Sine(128)] * 4, heads.Mean(3))


def main(shrink=2):
    photo = load_sample_image("flower.jpg")[:424, 108:532] / 255
    side = 424 // shrink
    photo = photo.reshape(side, shrink, side, shrink, 3).mean(axis=(1, 3))
    positions = np.moveaxis(np.indices((side, side)), 0, -1)

    x, y = positions.reshape(-1, 2), photo.reshape(-1, 3)
    params = jmlp.fit(jax.random.key(0), MODEL, x, y, epochs=100, batch_size=512).params
    fitted = np.clip(jmlp.predict(params, MODEL, positions), 0, 1)
    decibels = -10 * np.log10(np.mean((fitted - photo) ** 2))
    print(f"Peak signal-to-noise ratio: {decibels:.1f} dB")

    _, axes = plt.subplots(1, 2, figsize=(7, 3.7), layout="constrained")
    for ax, image, title in zip(
        axes, (photo, fitted), ("Photograph", f"{decibels:.1f} dB"), strict=True
    ):
        ax.imshow(image)
        ax.set(title=title, xticks=[], yticks=[])
    return decibels


if __name__ == "__main__":
    main()
    plt.savefig("photograph.png")
