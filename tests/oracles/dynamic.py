"""Dynamic networks by enumeration of the unrolled network, and random ones to check."""

import itertools

import numpy as np
import pandas as pd
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DynamicBayesianNetwork


def build(states, within, across, draw, cls=DynamicBayesianNetwork):
    """Return a network whose CPDs are ``draw(node, parents, shape)``, the node's axis first."""
    model = cls()
    model.add_nodes_from(states)
    model.add_edges_from([((u, 0), (v, 0)) for u, v in within])
    model.add_edges_from([((u, 0), (v, 1)) for u, v in across])
    for node in [(name, time) for time in (0, 1) for name in states if (name, time) in model]:
        parents = [parent.to_tuple() for parent in model.predecessors(node)]
        names = {member: list(states[member[0]]) for member in [node, *parents]}
        size, *sizes = shape = [len(listed) for listed in names.values()]
        values = np.reshape(draw(node, parents, shape), (size, -1))
        model.add_cpds(TabularCPD(node, size, values / values.sum(axis=0), parents, sizes, names))
    return model


def random_network(rng, n_variables, zeros=0.2, most_states=3, cls=DynamicBayesianNetwork):
    names = rng.permutation(list("abcdefgh"[:n_variables])).tolist()
    states = {
        v: [f"{v}{k}" for k in range(rng.integers(1, most_states + 1))] for v in sorted(names)
    }
    within = [pair for pair in itertools.combinations(names, 2) if rng.random() < 0.4]
    across = [pair for pair in itertools.product(names, names) if rng.random() < 0.35]

    def draw(node, parents, shape):
        values = rng.random(shape) + 0.05
        return values * ((rng.random(shape) > zeros) | (values == values.max(axis=0)))

    return build(states, within, across, draw, cls)


def coupled_chains(rng, n_chains, n_states, n_symbols, cls=DynamicBayesianNetwork, ring=False):
    """Sticky chains x0, x1, ..., each with a sensor y0, y1, ... and led by the chain before."""
    states = {f"x{i}": range(n_states) for i in range(n_chains)}
    states |= {f"y{i}": range(n_symbols) for i in range(n_chains)}
    within = [(f"x{i}", f"y{i}") for i in range(n_chains)]
    across = [(f"x{i}", f"x{i}") for i in range(n_chains)]
    across += [(f"x{(i - 1) % n_chains}", f"x{i}") for i in range(not ring, n_chains)]
    sensors = {f"y{i}": rng.gamma(0.5, size=(n_symbols, n_states)) + 0.02 for i in range(n_chains)}

    def draw(node, parents, shape):
        if node[0] in sensors:
            return sensors[node[0]] + 2 * np.eye(*shape)
        values = rng.gamma(1, size=shape)
        if parents:
            np.moveaxis(values, [0, 1 + parents.index((node[0], 0))], [-2, -1])[...] += (
                3 * n_states * np.eye(n_states)
            )
        return values

    return build(states, within, across, draw, cls)


class Enumeration:
    """The joint table of all the cells of a frame, with zeros where the frame rules a state out."""

    def __init__(self, model, frame):
        cpds = {(cpd.variable[0], cpd.variable[1]): cpd for cpd in model.cpds}
        self.states = {
            v: cpd.state_names[cpd.variable] for (v, time), cpd in cpds.items() if not time
        }
        self.cells = [(v, t) for t in range(len(frame)) for v in self.states]
        operands = []
        for axis, (v, t) in enumerate(self.cells):
            cpd = cpds.get((v, min(t, 1)), cpds[v, 0])
            shift = t - cpd.variable[1]
            operands += [
                cpd.values,
                [self.cells.index((u[0], u[1] + shift)) for u in cpd.variables],
            ]
            if v in frame and not pd.isna(frame[v].iloc[t]):
                operands += [np.array([s == frame[v].iloc[t] for s in self.states[v]]), [axis]]
        self.joint = np.einsum(*operands, list(range(len(self.cells))))
        self.likelihood = self.joint.sum()

    def marginal(self, *cells):
        axes = [self.cells.index(cell) for cell in cells]
        return np.einsum(self.joint, list(range(len(self.cells))), axes) / self.likelihood

    def row(self, t):
        return np.concatenate([self.marginal((v, t)) for v in self.states])

    def weight(self, path):
        return self.joint[tuple(self.states[v].index(path[v].iloc[t]) for v, t in self.cells)]


def product_chain(model, n_chains):
    """Return the start and the transitions of the joint state of `coupled_chains`."""
    tables = []
    for time in (0, 1):
        operands = []
        for i in range(n_chains):
            cpd = model.get_cpds((f"x{i}", time))
            operands += [cpd.values, [int(u[0][1:]) + n_chains * u[1] for u in cpd.variables]]
        tables.append(np.einsum(*operands, list(range(n_chains * (time + 1)))))
    return tables[0].ravel(), tables[1].reshape(tables[0].size, -1)
