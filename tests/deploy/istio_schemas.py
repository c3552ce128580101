"""Checks a JSON list of manifests against the models generated from Istio's own CRDs."""

import json
import sys
from pathlib import Path

from cloudcoil.models.istio.extensions.v1alpha1 import WasmPlugin
from cloudcoil.models.istio.networking.v1alpha3 import EnvoyFilter

MODELS = {"WasmPlugin": WasmPlugin, "EnvoyFilter": EnvoyFilter}

for manifest in json.loads(Path(sys.argv[1]).read_text()):
    MODELS[manifest["kind"]].model_validate(manifest, extra="forbid")
