"""Runs an exported mixture in stock PyTorch. Its folder holds no code and no pickle."""

import copy
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch

from assay.models.export import MIXTURE
from assay.models.loading import blank_model
from assay.models.mixtures.files import fill, read_mixture
from assay.util.errors import InputError


class MixtureModel:
    """The model of a `dipaco` or a `dmoe` job. Its members are its paths or its experts, and count from 1.

    Args:
        folder: The job's exported model.
        without: The members to leave out.

    Raises:
        InputError: As for `load_mixture`.
    """

    def __init__(self, folder: str | Path, without: Collection[int] = ()) -> None:
        if not Path(folder, MIXTURE).is_file():
            raise InputError(f"there is no {Path(folder, MIXTURE)}. Name the folder of a dipaco or a dmoe job")
        self._module, self.tokenizer = blank_model(Path(folder))
        self._stored = read_mixture(Path(folder), self._module)
        self._present = self._stored.answered
        self._present[list(map(self._index, without))] = False
        if not self._present.any():
            raise InputError(f"no member of {folder} is left to answer. Leave out fewer, or train it again")

    @property
    def members(self) -> list[int]:
        """The numbers of the members that it mixes."""
        return [int(each) + 1 for each in np.flatnonzero(self._present)]

    def shares(self, tokens: torch.Tensor) -> torch.Tensor:
        """Computes each member's weight in the prediction that follows each token.

        Args:
            tokens: An int64 tensor of [rows, length], padded on the right.

        Returns:
            A tensor of [rows, length, all members], which sums to 1 over its last axis.

        Raises:
            InputError: `tokens` is empty, or has another type or shape.
        """
        return self._log_shares(tokens).exp()

    @torch.no_grad()
    def __call__(self, tokens: torch.Tensor) -> torch.Tensor:
        """Predicts the token that follows each token.

        Args:
            tokens: An int64 tensor of [rows, length], padded on the right.

        Returns:
            Log-probabilities, as [rows, length, vocabulary].

        Raises:
            InputError: `tokens` is empty, or has another type or shape.
        """
        shares, mixed = self._log_shares(tokens), None
        for number in range(shares.shape[-1]):
            if (rows := shares[..., number].isfinite().any(1)).any():
                weights = {name: torch.from_numpy(each) for name, each in self._stored.member(number).items()}
                logits = torch.func.functional_call(self._module, weights, tokens[rows], {"use_cache": False}).logits
                mixed = torch.full((*tokens.shape, logits.shape[-1]), -torch.inf) if mixed is None else mixed
                mixed[rows] = mixed[rows].logaddexp(logits.log_softmax(-1) + shares[rows, :, number, None])
        assert mixed is not None
        return mixed

    def member(self, number: int) -> Any:
        """Copies one path or expert out of the mixture.

        Args:
            number: The member's number, from 1.

        Returns:
            A stock `transformers` model, which has `generate` and `save_pretrained`.

        Raises:
            InputError: There is no such member.
        """
        module = copy.deepcopy(self._module)
        fill(module, self._stored.member(self._index(number)))
        return module

    def _log_shares(self, tokens: torch.Tensor) -> torch.Tensor:
        if not isinstance(tokens, torch.Tensor) or tokens.dtype != torch.int64 or tokens.ndim != 2 or 0 in tokens.shape:
            raise InputError("tokens: it must be an int64 tensor of [rows, length], with one token at least")
        return torch.from_numpy(self._stored.log_shares(tokens.numpy(), self._present)).float()

    def _index(self, number: int) -> int:
        if not 1 <= number <= len(self._present):
            raise InputError(f"there is no member {number}. They count from 1 to {len(self._present)}")
        return number - 1


def load_mixture(folder: str | Path, without: Collection[int] = ()) -> MixtureModel:
    """Loads the model of a `dipaco` or a `dmoe` job into memory.

    Args:
        folder: The folder that `assay job run` or `assay job download` wrote.
        without: The members to leave out, counted from 1. Those that were missing in training always are.

    Returns:
        The mixture, with its `tokenizer`.

    Raises:
        InputError: The folder holds no whole mixture, `without` names an unknown member, or no member is left.
    """
    return MixtureModel(folder, without)
