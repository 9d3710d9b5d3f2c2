"""Sections as scattered nuclei with a known depth, at the size of human cortex. No image is drawn."""

from dataclasses import dataclass

import numpy as np

from neuroplex.pathology.layers_depth import find_depth
from neuroplex.pathology.layers_grid import Grid, find_glass
from neuroplex.pathology.layers_white import TypedCells, find_white_matter

# Neurons against the cortex's mean, from the top of each layer.
_PROFILE = {0.0: 0.05, 0.10: 1.5, 0.18: 0.85, 0.48: 1.7, 0.56: 0.9, 0.76: 0.8}


@dataclass(frozen=True)
class Cortex:
    seed: int = 0
    side_um: float = 4000.0
    thickness_um: float = 2400.0
    surface_um: float = 400.0  # from the top of the scan; negative where the scan starts inside the cortex
    degrees: float = 0.0
    radius_um: float | None = None  # of the surface: positive for a gyrus, negative for the floor of a sulcus
    trimmed_at: float = 0.0  # the depth above which the tissue was cut away
    right_edge_um: float = np.inf  # where the knife cut across the layers
    neurons_per_mm2: float = 300.0
    glia_per_mm2: float = 600.0
    deep_glia_ratio: float = 2.2  # below the cortex
    rim_glia_ratio: float = 1.0  # in layer I
    deep_neurons_unstained: bool = False  # the cortex goes on below, but the antibody did not reach it
    mistyped_share: float = 0.02
    glows: bool = True

    def place(self, points_um):
        """The true depth, and whether there is tissue."""
        turn = np.radians(self.degrees)
        x, y = ((points_um - self.side_um / 2) @ [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]).T
        below_um = y + self.side_um / 2 - self.surface_um
        if self.radius_um:
            below_um = self.radius_um - np.sign(self.radius_um) * np.hypot(x, below_um - self.radius_um)
        depth = below_um / self.thickness_um
        return depth, (depth > self.trimmed_at) & (x + self.side_um / 2 < self.right_edge_um)

    def cells(self):
        rng = np.random.default_rng(self.seed)

        def scatter(per_mm2, ratio_at):
            points_um = rng.random((rng.poisson(20 * per_mm2 * (self.side_um / 1000) ** 2), 2)) * self.side_um
            depth, tissue = self.place(points_um)
            deep = np.clip((depth - 0.95) / 0.1, 0, 1)
            return points_um[tissue & (20 * rng.random(len(depth)) < ratio_at(depth, deep))]

        def neuron_ratio(depth, deep):
            cortical = np.array([*_PROFILE.values()])[np.digitize(depth, [*_PROFILE][1:])]
            return cortical if self.deep_neurons_unstained else cortical * (1 - deep) + 0.02 * deep

        def glia_ratio(depth, deep):
            return np.where(depth < 0.1, self.rim_glia_ratio, 1 + deep * (self.deep_glia_ratio - 1))

        neurons_um = scatter(self.neurons_per_mm2, neuron_ratio)
        glia_um = scatter(self.glia_per_mm2, glia_ratio)
        points_um = np.vstack([neurons_um, glia_um])
        is_neuron = np.arange(len(points_um)) < len(neurons_um)
        nucleus_um2 = np.where(is_neuron, 80, 32) * rng.lognormal(0, 0.3, len(points_um))
        is_neuron ^= rng.random(len(points_um)) < self.mistyped_share
        if self.deep_neurons_unstained:
            is_neuron &= self.place(points_um)[0] < 1
        return TypedCells(points_um, is_neuron, nucleus_um2)

    def estimate(self):
        """For each square of tissue: the true depth, whether it was called white matter, and the depth found."""
        grid, cells = Grid((int(self.side_um / 10),) * 2, 10.0), self.cells()
        truth, tissue = (each.reshape(grid.shape) for each in self.place(grid.centres_um()))
        glow = np.random.default_rng(self.seed).normal(100 + 30 * tissue * self.glows, 3)
        glass = find_glass(grid, cells.points_um, [glow], np.ones(grid.shape, bool))
        white = find_white_matter(grid, cells, ~glass, glass)
        neurons = grid.counts(cells.points_um[cells.is_neuron])
        depth = find_depth(grid, grey=~glass & ~white, white=white, glass=glass, neurons=neurons)
        return truth[tissue], white[tissue], depth[tissue]


CORTICES = {
    "flat": {},
    "turned": {"degrees": 125, "side_um": 5000, "surface_um": 900},
    "gyrus": {"radius_um": 3500},
    "sulcus": {"radius_um": -500, "surface_um": 700},
    "cut across": {"right_edge_um": 3000},
    "no glow": {"glows": False},
    "gliotic layer I": {"rim_glia_ratio": 2},
    "few neurons": {"neurons_per_mm2": 130, "deep_glia_ratio": 1.6},
    "small": {"side_um": 700, "thickness_um": 470, "surface_um": 50, "neurons_per_mm2": 600, "deep_glia_ratio": 2.8},
}
WITHOUT_SURFACE = {
    "surface not scanned": {"surface_um": -100},
    "trimmed": {"trimmed_at": 0.25},
    "only a cut edge": {"surface_um": -300, "right_edge_um": 3000},
}
WITHOUT_WHITE_MATTER = {
    "grey only": {"side_um": 2400},
    "grey only, gliotic layer I": {"side_um": 2400, "rim_glia_ratio": 2},
    "layer I at the scan's edge": {"side_um": 2000, "surface_um": 0},
    "neuropil, as in the hippocampus": {"thickness_um": 1000, "deep_glia_ratio": 1},
    "antibody missed a patch": {"deep_neurons_unstained": True, "deep_glia_ratio": 1},
    "granule layer": {"side_um": 1500, "thickness_um": 500, "deep_glia_ratio": 18},
    "marker of few neurons": {"neurons_per_mm2": 20},
    "small, grey only": {"side_um": 600, "thickness_um": 900, "surface_um": 50, "neurons_per_mm2": 600},
}
