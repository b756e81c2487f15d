"""PyTorch: tensors indexed on the device with no DataLoader, and fused Adam."""

import functools
import itertools

import numpy as np
import torch
from torch import nn

from benchmarks.contenders.base import Contender
from benchmarks.workloads import LEARNING_RATE


class Eager(Contender):
    def __init__(self, w):
        super().__init__(w)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        if self.device == "cuda":
            torch.set_float32_matmul_precision("high")  # TF32, which is JAX's default
        layers = []
        for a, b in itertools.pairwise(w.sizes):
            if layers:
                layers += [nn.ReLU(True), nn.Dropout(w.dropout)] if w.dropout else [nn.ReLU(True)]
            layers.append(nn.Linear(a, b))
        self.model = nn.Sequential(*layers).to(self.device)
        self.linear = [layer for layer in layers if isinstance(layer, nn.Linear)]
        self.criterion = nn.CrossEntropyLoss() if w.classifies else nn.MSELoss()

    def loss(self, x, y):
        return self.criterion(self.model(x), y)

    def place(self, tree):
        tensors = [torch.from_numpy(array).to(self.device) for array in tree]
        return [t if t.is_floating_point() else t.long() for t in tensors]

    def wait(self, result):
        if self.device == "cuda":
            torch.cuda.synchronize()
        return result

    def fetch(self, tree):
        return tree.cpu().numpy() if torch.is_tensor(tree) else [self.fetch(t) for t in tree]

    def _load(self, weights):
        self.model.eval()
        for layer, (w, b) in zip(self.linear, weights, strict=True):
            layer.weight.data, layer.bias.data = self.place([w.T.copy(), b])

    def forward(self, weights):
        self._load(weights)
        self.model.requires_grad_(False)
        return self.model

    def gradient(self, weights):
        self._load(weights)
        params = list(self.model.parameters())
        return lambda x, y: torch.autograd.grad(self.loss(x, y), params)

    def predict(self, weights):
        model = self.forward(weights)
        return lambda x: model(torch.from_numpy(x).to(self.device)).cpu().numpy()

    def start(self, seed):
        torch.manual_seed(seed)
        for layer in self.linear:
            layer.reset_parameters()
        return torch.optim.Adam(self.model.train().parameters(), LEARNING_RATE, fused=True)

    def step(self, optimizer, x, y):
        optimizer.zero_grad()
        self.loss(x, y).backward()
        optimizer.step()
        return optimizer

    def predictor(self, _):
        weights = [
            (self.fetch(m.weight.data).T.copy(), self.fetch(m.bias.data).copy())
            for m in self.linear
        ]
        return lambda x: Eager(self.w).predict(weights)(x)

    def fit(self, x, y, seed):
        optimizer, (x, y) = self.start(seed), self.place([x, y])
        rates = self.w.peak_rate and iter(self.w.schedule(None)(np.arange(self.w.steps)).tolist())
        for _ in range(self.w.epochs):
            for rows in torch.randperm(self.w.rows, device=self.device).split(self.w.batch):
                if rates:
                    optimizer.param_groups[0]["lr"] = next(rates)
                self.step(optimizer, x.index_select(0, rows), y.index_select(0, rows))
        return self.predictor(self.wait(optimizer))


class Compiled(Eager):
    @functools.cached_property
    def loss(self):
        cuda_graphs = "reduce-overhead" if self.device == "cuda" else None
        return torch.compile(super().loss, mode=cuda_graphs, dynamic=False)
