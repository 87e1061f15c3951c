"""Each method's published rule in plain f32 PyTorch. It shares batches and a schedule with a plan, and no code."""

import math

import torch

from helpers.toy_problem import DATA, Toy, loss

NEWTON_SCHULZ = [
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
]


class Worker:
    def __init__(self, training):
        self.module, self.training = Toy(), training
        self.weights = list(self.module.parameters())
        hidden = [x for x in self.module.layers if x.ndim == 2] if training.optimiser == "muon" else []
        self.momenta = {x: torch.zeros_like(x) for x in hidden}
        decay = training.weight_decay
        groups = [{"params": [x], "weight_decay": decay * (x.ndim > 1)} for x in self.weights if x not in self.momenta]
        is_sgd = training.optimiser == "sgd"
        self.optimiser = torch.optim.SGD(groups) if is_sgd else torch.optim.AdamW(groups, betas=(0.9, 0.95))

    def gradients(self, places):
        return torch.autograd.grad(loss(self.module, DATA[0][places.ravel()]), self.weights)

    @torch.no_grad()
    def step(self, gradients, rate):
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient.clone()
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.optimiser.step()
        for weight, momentum in self.momenta.items():
            momentum.mul_(0.95).add_(weight.grad)
            size = rate * self.training.muon_rate_factor * math.sqrt(weight.shape[0] / weight.shape[1])
            weight.mul_(1 - 0.1 * rate).sub_(orthogonalised(0.95 * momentum + weight.grad) * size)

    def load(self, weights):
        for own, given in zip(self.weights, weights, strict=True):
            own.data = given.detach().clone()

    def values(self):
        return [each.detach().clone() for each in self.weights]


def orthogonalised(matrix):
    x = matrix / (matrix.norm() + 1e-8)
    x = x.T if matrix.shape[0] > matrix.shape[1] else x
    for a, b, c in NEWTON_SCHULZ:
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x.T if matrix.shape[0] > matrix.shape[1] else x


def quantised(x, bits):
    if bits == 32:
        return x
    steps = [(block, block.abs().max() / (2 ** (bits - 1) - 1)) for block in x.flatten().split(256)]
    return torch.cat([(block / step).round() * step for block, step in steps]).reshape(x.shape)


def as_matrix(x):
    return x.reshape(len(x) if x.ndim > 1 else 1, -1)


def sides(x):
    return [max(each for each in range(1, 65) if size % each == 0) for size in as_matrix(x).shape]


def tiled(x):
    height, width = sides(x)
    return as_matrix(x).unfold(0, height, height).unfold(1, width, width)


def untiled(tiles, like):
    return tiles.transpose(1, 2).reshape(like.shape)


def dct(side):
    basis = torch.cos(torch.arange(side)[:, None] * (torch.arange(side) + 0.5) * math.pi / side) * math.sqrt(2 / side)
    basis[0] /= math.sqrt(2)
    return basis


def largest(tiles, count):
    flat = tiles.flatten(2)
    return torch.zeros_like(flat).scatter(2, flat.abs().topk(count).indices, 1.0).bool().reshape(tiles.shape)


def over_senders(sent):
    return sum(values for values, _ in sent) / sum(mask.float() for _, mask in sent).clamp(min=1)


def two_bits(values):
    centre = values.mean()
    width = 6 * values.std().nan_to_num() / 4 if len(values) > 1 else 0
    codes = ((values - centre) / (width or 1) + 2).round().clamp(0, 3)
    return torch.stack([values[codes == code].mean() for code in codes])


class Run:
    def __init__(self, training, lanes):
        self.training, self.lanes = training, range(training.lanes)
        self.places = lanes.places.reshape(-1, training.accumulation, training.lanes, training.batch_size)
        self.rates = lanes.rates.ravel().tolist()
        self.workers, self.server = [Worker(training) for _ in self.lanes], Worker(training)
        self.shared = self.server.values()
        self.rounds = [range(n * training.steps, (n + 1) * training.steps) for n in range(training.rounds)]

    def zeros(self):
        return [torch.zeros_like(each) for each in self.shared]

    def train(self, lane, steps, rates=None):
        worker = self.workers[lane]
        for step, rate in zip(steps, rates or [self.rates[each] for each in steps], strict=False):
            worker.step(worker.gradients(self.places[step, :, lane]), rate)

    def moved(self, lane, steps, rates=None):
        self.workers[lane].load(self.shared)
        self.train(lane, steps, rates)
        return [old - new for old, new in zip(self.shared, self.workers[lane].values(), strict=True)]

    def mean(self, updates):
        return [sum(quantised(x, self.training.bits) for x in each) / len(each) for each in zip(*updates, strict=True)]

    def gradients(self, step):
        return [self.server.gradients(self.places[step, :, lane]) for lane in self.lanes]

    def nesterov(self, index, momenta, mean):
        momenta[index] = self.training.outer_momentum * momenta[index] + mean
        step = mean + self.training.outer_momentum * momenta[index]
        self.shared[index] = self.shared[index] - self.training.outer_learning_rate * step

    def ddp(self):
        for step, rate in enumerate(self.rates):
            self.server.step(self.mean(self.gradients(step)), rate)
        return self.server.values()

    def fedavg(self):
        for steps in self.rounds:
            mean = self.mean([self.moved(lane, steps) for lane in self.lanes])
            self.shared = [weight - each for weight, each in zip(self.shared, mean, strict=True)]
        return self.shared

    def lofi(self):
        self.rounds = [range(len(self.rates))]
        return self.fedavg()

    def diloco(self):
        momenta = self.zeros()
        for steps in self.rounds:
            for index, mean in enumerate(self.mean([self.moved(lane, steps) for lane in self.lanes])):
                self.nesterov(index, momenta, mean)
        return self.shared

    def streaming_diloco(self):
        """The toy's seven tensors are each a layer. A fragment is in flight until the next one is sent."""
        count, share, momenta, in_flight = self.training.fragments, self.training.mixing, self.zeros(), []
        length = self.training.steps // count
        for number, first in enumerate(range(0, len(self.rates), length)):
            for lane in self.lanes:
                self.train(lane, range(first, first + length))
            for index in in_flight:
                for worker in self.workers:
                    worker.weights[index].data.lerp_(self.shared[index], 1 - share)
            in_flight = range(number % count, len(self.shared), count)
            for index in in_flight:
                (mean,) = self.mean([[self.shared[index] - worker.values()[index]] for worker in self.workers])
                self.nesterov(index, momenta, mean)
        return self.shared

    def async_diloco(self, late=()):
        """Algorithm 3, one arrival at a time. The (round, lane) pairs that are `late` come after the next round's."""
        training, momenta, buffers, arrived, waiting = self.training, self.zeros(), self.zeros(), 0, []
        speeds, rate, count = training.speeds or [1] * training.lanes, training.outer_learning_rate, training.lanes
        for number, steps in enumerate(self.rounds):
            made = []
            for lane in self.lanes:
                length = math.floor(training.steps * speeds[lane] / max(speeds))
                made.append(
                    self.moved(lane, steps, [self.rates[steps[n * len(steps) // length]] for n in range(length)])
                )
            arrivals = [x for lane, x in enumerate(made) if (number, lane) not in late] + waiting
            waiting = [x for lane, x in enumerate(made) if (number, lane) in late]
            for update in arrivals:
                arrived += 1
                for index, delta in enumerate(update):
                    buffers[index] += delta
                    self.shared[index] = self.shared[index] - rate * delta / count
                    if arrived % count == 0:
                        momenta[index] = training.outer_momentum * momenta[index] + buffers[index] / count
                        self.shared[index] = self.shared[index] - rate * training.outer_momentum * momenta[index]
                        buffers[index].zero_()
        return self.shared

    def powersgd(self, directions):
        """`directions` is the first Q of each tensor that is compressed, by its index."""
        errors = [self.zeros() for _ in self.lanes]
        for step, rate in enumerate(self.rates):
            gradients = self.gradients(step)
            applied = self.mean(gradients)
            for index, q in directions.items():
                sums = [as_matrix(gradients[lane][index] + errors[lane][index]) for lane in self.lanes]
                p = torch.linalg.qr(sum(each @ q for each in sums)).Q
                directions[index] = sum(each.T @ p for each in sums) / len(sums)
                applied[index] = (p @ directions[index].T).reshape(applied[index].shape)
                for lane in self.lanes:
                    errors[lane][index] = sums[lane].reshape(applied[index].shape) - applied[index]
            self.server.step(applied, rate)
        return self.server.values()

    def demo(self):
        training, errors = self.training, [self.zeros() for _ in self.lanes]
        for step, rate in enumerate(self.rates):
            gradients = self.gradients(step)
            for index, weight in enumerate(self.server.weights):
                (down, across), sent = map(dct, sides(weight)), []
                for lane in self.lanes:
                    error = errors[lane][index].mul_(training.error_decay).add_(rate * gradients[lane][index])
                    spectrum = down @ tiled(error) @ across.T
                    mask = largest(spectrum, min(training.top_k, len(down) * len(across)))
                    error -= untiled(down.T @ (spectrum * mask) @ across, error)
                    sent.append(((spectrum.sign() if training.bits == 1 else spectrum) * mask, mask))
                direction = untiled(down.T @ over_senders(sent) @ across, weight).sign()
                weight.data = weight.data * (1 - 0.1 * rate * (weight.ndim > 1)) - rate * direction
        return self.server.values()

    def sparseloco(self):
        training, errors = self.training, [self.zeros() for _ in self.lanes]
        for steps in self.rounds:
            moved = [self.moved(lane, steps) for lane in self.lanes]
            for index, weight in enumerate(self.shared):
                sent = []
                for lane in self.lanes:
                    error = errors[lane][index].mul_(training.error_decay)
                    tiles = tiled(error.add_(training.outer_learning_rate * moved[lane][index]))
                    mask = largest(tiles, max(1, round(math.prod(sides(weight)) * training.top_k / 4096)))
                    values = torch.zeros(tiles.shape).masked_scatter(mask, two_bits(tiles[mask]))
                    error -= untiled(values, error)
                    sent.append((values, mask))
                self.shared[index] = weight - untiled(over_senders(sent), weight)
        return self.shared
