"""What a run computes: its spec, its task, its optimiser and the one loop. Private.

Start with `spec.py`, then `loop.py`. Only building a task or a model imports PyTorch.
"""
