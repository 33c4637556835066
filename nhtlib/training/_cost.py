"""What a run costs, from its arithmetic. For plans, progress bars and the benchmark."""

from nhtlib.training._spec import ModularSpec, Spec

# What one AVX2 core sustains on these models, evaluation included.
CORE_FLOPS = 50e9


def step_flops(spec: Spec) -> float:
    """Floating-point operations in the matrix products of one step, forward and backward."""
    width = spec.width
    if isinstance(spec, ModularSpec):
        per_example = (1 + 2 * spec.hidden_multiple) * width**2 + width * spec.p
        return 6.0 * (spec.batch_size * per_example + (spec.p + 2) * 3 * width**2)
    if spec.model == "simple_cnn":
        # Each stride quarters the pixels as the channels double, so conv2 to conv6 cost 1, 1/2,
        # 1, 1/2 and 1 times conv2. The images need no gradient, which saves a third of conv1.
        per_pixel = 6 * 4 * 9 * width**2 + 4 * 27 * width
    else:  # likewise, 14.5 convolutions of the first stage's cost, and three skips
        per_pixel = 6 * (522 + 6) * width**2 + 4 * 27 * 2 * width
    return float(spec.batch_size * spec.image_size**2 * per_pixel)


def core_seconds(spec: Spec, steps: int) -> float:
    return steps * step_flops(spec) / CORE_FLOPS
