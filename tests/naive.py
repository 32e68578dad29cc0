"""The papers' equations with loops, in float64, sharing no code with the package."""

import math

import torch


def normalised(values):
    total = sum(values)
    return [value / total if total else 0.0 for value in values]


def translator(target, source, kind, rows):
    """p(y_t | y_s) as (h, d), from section 2.4 of Dai et al."""
    joint = [[0.0] * target.shape[1] for _ in range(source.shape[1])]
    for row in rows:
        y_t, y_s = target[row].tolist(), source[row].tolist()
        y_t = normalised(y_t) if kind in ("tagged_targets", "paired") else y_t
        y_s = normalised(y_s) if kind in ("tagged_sources", "paired") else y_s
        for s, p_s in enumerate(y_s):
            for t, p_t in enumerate(y_t):
                joint[s][t] += p_s * p_t
    return torch.tensor([normalised(row) for row in joint], dtype=torch.float64)


def class_model(table, documents, labelled, weight):
    """Eq. 6, from a class's source documents and labelled target instances."""
    words = normalised(
        [float(documents[:, s].sum()) * bool(table[s].any()) for s in range(len(table))]
    )
    instances = [normalised(instance.tolist()) for instance in labelled]  # Eq. 7
    model = []
    for t in range(table.shape[1]):
        translated = sum(float(table[s, t]) * p for s, p in enumerate(words))
        direct = sum(instance[t] for instance in instances) / max(1, len(instances))
        model.append(translated + weight * direct)
    return normalised(model)


def kl(model, instance, background):
    smoothed = normalised([0.9 * x + 0.1 * b for x, b in zip(instance, background, strict=True)])
    return sum(p * math.log(p / q) for p, q in zip(model, smoothed, strict=True) if p)


def ncos(model, instance, background=None):
    lengths = math.hypot(*model) * math.hypot(*instance)
    return (
        -sum(p * q for p, q in zip(model, instance, strict=True)) / lengths
        if lengths > 1e-12
        else 0.0
    )


def npcc(model, instance, background=None):
    return ncos(*([value - sum(row) / len(row) for value in row] for row in (model, instance)))


def cooccurrence(images, tags, rows):
    """HTLIC's G, from square roots of normalised counts and binary tags."""
    g = torch.zeros(images.shape[1], tags.shape[1], dtype=torch.float64)
    for k in rows:
        for i, share in enumerate(normalised(images[k].tolist())):
            for j in range(tags.shape[1]):
                g[i, j] += math.sqrt(share) * bool(tags[k, j])
    return g


def cmf_terms(g, f, u, v, w, tradeoff, penalty):
    """The terms of Eq. 1 of Zhu et al."""

    def error(matrix, left):
        cells = ((i, j) for i in range(matrix.shape[0]) for j in range(matrix.shape[1]))
        return sum(float(matrix[i, j] - left[i] @ v[j]) ** 2 for i, j in cells)

    terms = {"loss_G": tradeoff * error(g, u), "loss_F": (1 - tradeoff) * error(f, w)}
    for name, factor in zip("UVW", (u, v, w), strict=True):
        terms[f"penalty_{name}"] = penalty * sum(x**2 for x in factor.flatten().tolist())
    return terms
