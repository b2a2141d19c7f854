"""Supervised fine-tuning and GRPO for a vision-language model, on any task or with any reward."""

import lazy_loader

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
