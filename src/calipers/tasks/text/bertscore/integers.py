"""Linear layers in 8-bit integers, for x86 processors without bfloat16.

A few channels of an encoder are far larger than the rest, and would determine the whole quantization range. So each
layer's input is centred, rescaled against the weights (SmoothQuant) and rotated, and the weights invert all three.
"""

import math

import torch
from scipy.linalg import hadamard

# The model types whose scores are known to stay accurate under quantization.
QUANTIZABLE_MODEL_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta")
# The input that reveals the large channels. It is fixed, so that a row's score does not depend on the other rows.
CALIBRATION_TEXT = (
    "When the storm had passed, 12 of the town's boats were missing. Nobody knew why! "
    "Dr. Alvarez (a chemist) said that prices would rise by 3% in March, and she was right."
)
_ROTATION_BLOCK_SIZE = 32  # channels that are rotated together
_INT8_MAX = 127


def quantize_model(model: torch.nn.Module, calibration_ids: torch.Tensor) -> None:
    """Replace the linear layers of `model` in place, calibrated on their inputs for `calibration_ids`."""
    layer_names = {layer: name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)}
    inputs: dict[torch.nn.Linear, tuple[torch.Tensor]] = {}
    hooks = [layer.register_forward_pre_hook(inputs.__setitem__) for layer in layer_names]
    with torch.inference_mode():
        model(input_ids=calibration_ids)
        for hook in hooks:
            hook.remove()
        for layer, (activations,) in inputs.items():
            if layer.in_features % _ROTATION_BLOCK_SIZE == 0:
                model.set_submodule(layer_names[layer], _QuantizedLinear(layer, activations.flatten(0, -2)))


class _QuantizedLinear(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, layer: torch.nn.Linear, activations: torch.Tensor) -> None:
        super().__init__()
        mean, deviation = activations.mean(0), activations.std(0, correction=0)
        # The wide layer's channels are rarely active, so their estimates from a short text get more shrinkage.
        deviation += deviation.mean() * (1 if layer.in_features > layer.out_features else 0.1)
        self.gain = (layer.weight.square().mean(0).sqrt().clamp_min(1e-6) / deviation.clamp_min(1e-6)).sqrt()
        self.shift, self.bias = -mean * self.gain, layer(mean)
        self.rotation = torch.from_numpy(hadamard(_ROTATION_BLOCK_SIZE) / math.sqrt(_ROTATION_BLOCK_SIZE)).float()
        weight = self._rotate_channels(layer.weight / self.gain)
        # AVX2 adds the products of two neighbours in 16 bits, so their sum must be in range too.
        self.steps = torch.maximum(
            _compute_quantization_step(weight), _compute_quantization_step(weight[:, ::2] + weight[:, 1::2])
        )
        self.packed = torch.ops.onednn.qlinear_prepack(weight.div_(self.steps).round_().to(torch.int8), None)
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)

    def _rotate_channels(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows.reshape(-1, _ROTATION_BLOCK_SIZE) @ self.rotation).view(rows.shape)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        states = self._rotate_channels(torch.addcmul(self.shift, states, self.gain))
        steps = _compute_quantization_step(states)
        codes = states.div_(steps).add_(128.5).to(torch.uint8)  # adding 0.5 turns truncation into rounding
        product = torch.ops.onednn.qlinear_pointwise(
            codes, 1.0, 128, self.packed, self.steps.view(-1), self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, product, steps, out=product)


def _compute_quantization_step(rows: torch.Tensor) -> torch.Tensor:
    """Return the quantization step of each of `rows`."""
    return torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)).clamp_min(1e-12) / _INT8_MAX
