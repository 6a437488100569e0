"""Models of trees as text for people, and in the formats of other runtimes."""

import lazy_loader

# Names are imported on first use, so only `to_onnx` needs the onnx package.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
