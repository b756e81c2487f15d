"""Draw a digit with the mouse, and watch 784-300-100-10 light up. The right button clears."""

import argparse

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backend_bases import MouseButton

import jmlp
from jmlp import heads, plot

MODEL = jmlp.mlp(784, [300, 100], heads.Categorical(10), dropout=0.1)
PIXELS = np.stack(np.meshgrid(np.arange(28), np.arange(28)), axis=-1)


class Pad:
    def __init__(self, params, ink):
        self.params, self.ink, self.pen, self.lit = params, ink, None, 3
        layout = {"figsize": (11, 4), "width_ratios": [1, 3], "layout": "constrained"}
        self.figure, (self.paper, self.network) = plt.subplots(1, 2, **layout)
        self.image = self.paper.imshow(ink, "gray", vmin=0, vmax=255)
        self.paper.set(xticks=[], yticks=[], title="left: draw, right: clear")
        self.timer = self.figure.canvas.new_timer(250, [(self.light_next, (), {})])
        self.figure.canvas.mpl_connect("button_press_event", self.draw)
        self.figure.canvas.mpl_connect("motion_notify_event", self.draw)
        self.figure.canvas.mpl_connect("button_release_event", self.lift)
        self.light_next()

    def draw(self, event):
        if event.inaxes is not self.paper or event.button is None:
            return
        here = np.array([event.xdata, event.ydata])
        for point in np.linspace(here if self.pen is None else self.pen, here, 20):
            distance = np.linalg.norm(PIXELS - point, axis=-1)
            self.ink = np.maximum(self.ink, 255 * np.clip(1.9 - distance, 0, 1))
        self.ink *= event.button != MouseButton.RIGHT
        self.pen = here
        self.image.set_data(self.ink)
        self.figure.canvas.draw_idle()

    def lift(self, _):
        self.pen, self.lit = None, 0
        self.timer.start()

    def centred(self):
        """MNIST's digits have their centre of mass in the middle."""
        centre = np.tensordot(self.ink, PIXELS, 2) / max(1, self.ink.sum())
        return np.roll(self.ink, np.round(14 - centre).astype(int), axis=(1, 0)).ravel()

    def light_next(self):
        self.network.clear()
        plot.network(self.params, MODEL, self.centred(), layers=self.lit, ax=self.network)
        self.lit += 1
        if self.lit > 3:
            self.timer.stop()
            chances = jmlp.predict_proba(self.params, MODEL, self.centred())
            self.network.set_title(f"{chances.argmax()}, with probability {chances.max():.0%}")
        self.figure.canvas.draw_idle()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="mnist.npz, in Keras's layout")
    data = np.load(parser.parse_args().path)
    x, y = data["x_train"].reshape(-1, 784), data["y_train"]
    pad = Pad(jmlp.fit(jax.random.key(0), MODEL, x, y, epochs=5).params, data["x_test"][0] * 1.0)
    plt.savefig("draw_digit.png")
    plt.show()
