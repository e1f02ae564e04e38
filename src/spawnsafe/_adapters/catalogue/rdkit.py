"""RDKit: a molecule's own pickle drops its name and properties, and rounds its coordinates."""

from __future__ import annotations

import sys
from typing import Any

from ..._pickling.recipes import Recipe, attempt, reducer


@reducer("rdkit.Chem.rdchem.Mol", "rdkit.Chem.rdchem.RWMol")
def _reduce_molecule(molecule: Any, _attachments: object) -> Recipe:
    chem = sys.modules["rdkit.Chem.rdchem"]
    base = chem.RWMol if isinstance(molecule, chem.RWMol) else chem.Mol
    options = chem.PropertyPickleOptions.AllProps | chem.PropertyPickleOptions.CoordsAsDouble
    arguments = (type(molecule), base, chem.Mol.ToBinary(molecule, options))
    return Recipe(attempt, ("a molecule", _make_molecule, arguments))


def _make_molecule(cls: type, base: Any, contents: bytes) -> object:
    molecule = base.__new__(cls)
    base.__init__(molecule, contents)
    return molecule
